//! Makes the programs that `cargo xtask` has unpacked look installed, in the lab alone.

use std::env;

use anyhow::{Context, Result};
use tests::lab::{Lab, Process};

pub fn install(lab: &Lab) -> Result<()> {
    let files = env::var_os("LASTHOP_PROGRAMS").context("LASTHOP_PROGRAMS is not set; use `cargo xtask programs`")?;
    let mut shell = Process::command("sh");
    shell.env("FILES", files);
    lab.spawn("fabric", shell, include_str!("install.sh"))?.finish()?.success().map(drop)
}

/// Starts a daemon that stays until the lab ends, and waits until the command `is_ready` succeeds.
pub fn start(lab: &Lab, namespace: &str, line: &str, is_ready: &str) -> Result<()> {
    let mut daemon = lab.start(namespace, line)?;
    let ready = daemon.until(&format!("`{is_ready}`"), |_| Ok(lab.run(namespace, is_ready).is_ok()));
    ready.with_context(|| daemon.stderr().unwrap_or_default())?;
    lab.keep(daemon);
    Ok(())
}
