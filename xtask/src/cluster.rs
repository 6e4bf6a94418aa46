//! `cargo xtask cluster`: two real Kubernetes nodes, on which the packages and `kubectl lasthop` are tested.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::artifacts::Artifacts;
use crate::dist::{self, Profile};
use crate::host::Run;
use crate::tally::Tally;
use crate::{kubernetes, packages, root};

pub const TEST: &str = "cluster";

#[derive(clap::Args)]
pub struct Args {
    /// Only the tests whose names contain this
    filter: Option<String>,
    /// Run no test, but a shell that has kubectl and the plugin; the cluster ends with it
    #[arg(long, conflicts_with = "filter")]
    shell: bool,
}

pub fn alone(Args { filter, shell }: Args) -> Result<bool> {
    let artifacts = Artifacts::build(&["--bin", "lasthop", "--test", TEST])?;
    if shell {
        return Ok(test(&artifacts)?.arg("--shell").status()?.success());
    }
    let mut tally = Tally::default();
    suite(&mut tally, &artifacts, test(&artifacts), filter.as_deref());
    Ok(tally.conclude())
}

pub fn suite(tally: &mut Tally, artifacts: &Artifacts, test: Result<Command>, filter: Option<&str>) {
    tally.suite("packages, and kubectl lasthop on two nodes", |tally| {
        let mut test = tally.need(test, Command::new(artifacts.root_test(TEST)?).args(filter))?;
        tally.watch(test.args(filter))
    });
}

/// Builds the packages, during which no other test may use lasthop.
pub fn test(artifacts: &Artifacts) -> Result<Command> {
    isolated(artifacts.program("lasthop")?, Profile::Dev, artifacts.root_test(TEST)?)
}

/// Runs `program` with all that it needs to start the cluster: the parts, and packages that are built for it.
pub fn isolated(lasthop: &Path, profile: Profile, program: &Path) -> Result<Command> {
    packages::install(&[packages::LAB, &["groff-base", "libseccomp2", "tmux"]].concat())?;
    let (parts, containerd, runc) =
        (kubernetes::from_conda()?, packages::unpack("containerd")?, packages::unpack("runc")?);
    let built = dist::build(profile)?;
    let checked_out = |_| Command::new("git").args(["rev-parse", "--short=12", "HEAD"]).read().unwrap_or_default();
    let commit = env::var("LASTHOP_COMMIT").unwrap_or_else(checked_out);
    let variables = [
        ("LASTHOP", lasthop.as_os_str()),
        ("LASTHOP_COMMIT", commit.trim().as_ref()),
        ("LASTHOP_DIST", built.as_os_str()),
        ("LASTHOP_KUBERNETES", parts.as_os_str()),
        ("LASTHOP_CONTAINERD", containerd.as_os_str()),
        ("LASTHOP_RUNC", runc.as_os_str()),
    ];
    Ok(root::isolated(&variables, program))
}
