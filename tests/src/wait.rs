//! Waiting for a state, in place of sleeping for a guessed time.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// Long enough for a loaded machine that emulates a guest. Only a failing test waits it out.
const PATIENCE_SECONDS: u64 = 120;

pub fn until(what: &str, reached: impl FnMut() -> Result<bool>) -> Result<()> {
    ensure!(at_most(PATIENCE_SECONDS, reached)?, "gave up waiting for {what}");
    Ok(())
}

/// Whether the state was reached, for a test that has something else to try if not.
pub fn at_most(seconds: u64, mut reached: impl FnMut() -> Result<bool>) -> Result<bool> {
    let start = Instant::now();
    while !reached()? {
        if start.elapsed().as_secs() >= seconds {
            return Ok(false);
        }
        sleep(Duration::from_millis(20));
    }
    Ok(true)
}
