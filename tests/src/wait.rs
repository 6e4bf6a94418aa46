//! Waiting for a state, in place of sleeping for a guessed time.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// Long enough for a loaded machine that emulates a guest. Only a failing test waits it out.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn until(what: &str, mut reached: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !reached()? {
        ensure!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        sleep(Duration::from_millis(20));
    }
    Ok(())
}
