//! `cargo xtask bench`: whole traces in the lab, then each benchmark in `tracer-user/benches`.

use std::fs;

use anyhow::Result;

use crate::artifacts::Artifacts;
use crate::host::{self, Run};
use crate::root;

pub fn run() -> Result<()> {
    root::install(root::LAB_PACKAGES)?;
    let artifacts = Artifacts::build(&["--release", "--bin", "lasthop", "--bin", "bench"])?;
    root::isolated(&[("LASTHOP", artifacts.program("lasthop")?.as_os_str())], artifacts.program("bench")?).run()?;

    let benches = fs::read_dir(host::workspace().join("tracer-user/benches"));
    if benches.is_ok_and(|mut benches| benches.next().is_some()) {
        println!();
        host::cargo().args(["bench", "--quiet", "--package", "tracer-user", "--bench", "*"]).run()?;
    }
    Ok(())
}
