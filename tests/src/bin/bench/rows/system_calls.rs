//! What a system call of another process pays while `trace` runs a command.

use std::time::{Duration, Instant};

use anyhow::Result;
use tests::lab::{Lab, in_guest};

use crate::round_trips::extra;
use crate::row::{Row, Table, percent};

const BATCHES: usize = 200;
const CALLS: u32 = 2000;

fn fastest_call() -> Duration {
    let batch = |_| {
        let start = Instant::now();
        (0..CALLS).for_each(|_| _ = std::hint::black_box(rustix::process::getppid()));
        start.elapsed()
    };
    (0..BATCHES).map(batch).min().unwrap_or_default()
}

pub fn run(table: &mut Table) -> Result<()> {
    let lab = Lab::new()?;
    let bare = fastest_call();
    let trace = lab.attached("node-a", "trace", "--from client -- sleep 600")?;
    std::thread::sleep(Duration::from_secs(1));
    let extra = extra(bare, fastest_call());
    trace.interrupt()?;
    trace.finish()?;
    let (place, unit) = if in_guest() { ("Guest: extra instructions", "") } else { ("Extra time", " ns") };
    table.add(Row {
        measure: format!(
            "{place} for another process's system call of {}{unit} under `trace`",
            (bare / CALLS).as_nanos()
        ),
        lasthop: percent(extra),
        target: Some(("2 %", extra <= 2.0)),
        ..Row::default()
    });
    Ok(())
}
