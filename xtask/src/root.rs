//! Runs what needs root, such as the tests on this machine's own kernel. Nothing is built as root.

use std::ffi::OsStr;
use std::process::Command;
use std::sync::Once;

use anyhow::{Context, Result};

use crate::host::{self, Run};
use crate::packages;

/// The shell stays as process 1, so that the command takes Ctrl-C as usual.
const PRIVATE: &str = r#"trap 'exit 130' INT TERM; mount -t tmpfs run /run && ip link set lo up && "$@""#;

/// Runs as root in private mount, network and PID namespaces: no packet can leave, and no process outlives it.
pub fn isolated(variables: &[(&str, &OsStr)], program: impl AsRef<OsStr>) -> Command {
    let mut command = as_root("making network namespaces and loading probes", "env");
    command.arg("PATH=/usr/sbin:/usr/bin:/sbin:/bin").args(variables.iter().map(host::assignment));
    command.args(["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    command.args(["sh", "-c", PRIVATE, "sh"]).arg(program);
    command
}

/// Installs what the lab runs, and makes sure that root can be had.
pub fn prepare_lab() -> Result<()> {
    packages::install(packages::LAB)?;
    isolated(&[], "true").run().context("cannot make private namespaces; this needs root, or sudo")
}

pub fn as_root(purpose: &str, program: &str) -> Command {
    static TOLD: Once = Once::new();
    if rustix::process::geteuid().is_root() {
        return Command::new(program);
    }
    TOLD.call_once(|| eprintln!("Root is needed for {purpose}, so this uses sudo. Nothing is built as root."));
    let mut sudo = Command::new("sudo");
    sudo.arg(program);
    sudo
}
