//! The tests against the real parts of Kubernetes, which are kept in the cache and never installed as daemons.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::artifacts::Artifacts;
use crate::host::{self, Run};
use crate::root;
use crate::tally::Tally;

pub const TEST: &str = "kubernetes";
const VERSION: &str = "1.34";

/// `cargo xtask kubernetes`
pub fn alone() -> Result<bool> {
    root::install(root::LAB_PACKAGES)?;
    let mut tally = Tally::default();
    suite(&mut tally, &Artifacts::build(&["--bin", "lasthop", "--test", TEST])?);
    Ok(tally.conclude())
}

pub fn suite(tally: &mut Tally, artifacts: &Artifacts) {
    tally.suite("Kubernetes on this kernel", |tally| run(tally, artifacts));
}

fn run(tally: &mut Tally, artifacts: &Artifacts) -> Result<()> {
    root::install(&["libseccomp2", "openssl"])?;
    let (parts, containerd, runc) = (from_conda()?, root::unpack("containerd")?, root::unpack("runc")?);
    let variables = [
        ("LASTHOP", artifacts.program("lasthop")?.as_os_str()),
        ("LASTHOP_KUBERNETES", parts.as_os_str()),
        ("LASTHOP_CONTAINERD", containerd.as_os_str()),
        ("LASTHOP_RUNC", runc.as_os_str()),
    ];
    let test = &artifacts.root_tests().find(|test| test.name == TEST).context("cargo built no such test")?.path;
    tally.watch(&mut root::isolated(&variables, test))
}

fn from_conda() -> Result<PathBuf> {
    let prefix = host::cache()?.join(format!("kubernetes-{VERSION}"));
    let parts = ["bin/etcd", "bin/kube-apiserver", "bin/kube-proxy", "lib/cni/portmap"];
    if !parts.iter().all(|part| prefix.join(part).exists()) {
        eprintln!("Installing Kubernetes {VERSION}, etcd and the CNI plugins");
        Command::new("micromamba")
            .args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"])
            .arg(&prefix)
            .args(["kubernetes-server", "kubernetes-node"].map(|package| format!("{package}={VERSION}")))
            .args(["etcd", "cni-plugins"])
            .run()
            .context("cannot install Kubernetes from conda-forge; this needs micromamba")?;
    }
    Ok(prefix)
}
