//! The tests against the real parts of Kubernetes, which are kept in the cache and never installed as daemons.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use crate::artifacts::Artifacts;
use crate::cable::Cable;
use crate::guest::{self, Guest};
use crate::host;
use crate::kernel::{Kernel, Series};
use crate::tally::Tally;
use crate::{conda, packages, root};

pub const TEST: &str = "kubernetes";
const IN_GUEST: &str = "proxy::ipvs";
const VERSION: &str = "1.34";

/// `cargo xtask kubernetes`
pub fn alone(filter: Option<&str>) -> Result<bool> {
    packages::install(packages::LAB)?;
    let mut tally = Tally::default();
    let (artifacts, filter) = (Artifacts::build(&["--bin", "lasthop", "--test", TEST])?, filter.unwrap_or_default());
    native(&mut tally, &artifacts, filter);
    if IN_GUEST.contains(filter) {
        in_guest(&mut tally, &artifacts);
    }
    Ok(tally.conclude())
}

pub fn native(tally: &mut Tally, artifacts: &Artifacts, filter: &str) {
    tally.suite("Kubernetes on this kernel", |tally| run(tally, artifacts, filter));
}

pub fn in_guest(tally: &mut Tally, artifacts: &Artifacts) {
    tally.suite("kube-proxy's IPVS mode on Linux 6.12", |tally| run_in_guest(tally, artifacts));
}

fn run(tally: &mut Tally, artifacts: &Artifacts, filter: &str) -> Result<()> {
    let fetched = packages::install(&[packages::LAB, &["libseccomp2"]].concat())
        .and_then(|()| Ok((from_conda()?, packages::unpack("containerd")?, packages::unpack("runc")?)));
    let (parts, containerd, runc) = tally.need(fetched, Command::new(artifacts.root_test(TEST)?).arg(filter))?;
    let variables = [
        ("LASTHOP", artifacts.program("lasthop")?.as_os_str()),
        ("LASTHOP_KUBERNETES", parts.as_os_str()),
        ("LASTHOP_CONTAINERD", containerd.as_os_str()),
        ("LASTHOP_RUNC", runc.as_os_str()),
    ];
    tally.watch(root::isolated(&variables, artifacts.root_test(TEST)?).arg(filter))
}

/// An emulated processor is too slow for the API server, so that runs here, at the other end of the guest's cable.
fn run_in_guest(tally: &mut Tally, artifacts: &Artifacts) -> Result<()> {
    let (parts, shared, test) = (from_conda()?, host::scratch()?, artifacts.root_test(TEST)?);
    let (parts, cable) = (("LASTHOP_KUBERNETES", parts.as_os_str()), Cable::lay(shared.path().join("cut"))?);
    let [near, far] = &cable.plugs;
    let command = guest::command(&[parts, ("LASTHOP", artifacts.program("lasthop")?.as_os_str())], test, &[IN_GUEST]);
    let mut guest = Guest::new(&Kernel::fetch(Series::V6_12)?, Some(near), Some(shared.path()), &command)?;
    let variables = [
        parts,
        ("LASTHOP_SERVE_GUEST", shared.path().as_os_str()),
        ("LASTHOP_CARD", far.card.as_os_str()),
        ("LASTHOP_CABLE", far.cable.as_os_str()),
    ];
    let mut plane = root::isolated(&variables, test).stdin(Stdio::piped()).spawn()?;
    let ran = tally.watch(&mut guest.qemu);
    // This closes its standard input, at which it ends.
    ensure!(plane.wait()?.success(), "the control plane failed");
    guest.result().and(ran)
}

pub fn from_conda() -> Result<PathBuf> {
    let parts = ["bin/etcd", "bin/kube-apiserver", "bin/kube-proxy", "bin/kubectl", "lib/cni/portmap"];
    let mut packages = ["server", "node", "client"].map(|part| format!("kubernetes-{part}={VERSION}")).to_vec();
    packages.extend(["etcd", "cni-plugins"].map(str::to_owned));
    conda::install(&format!("kubernetes-{VERSION}"), "Kubernetes, etcd and the CNI plugins", &packages, &parts)
}
