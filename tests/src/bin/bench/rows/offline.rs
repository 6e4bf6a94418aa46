//! What the commands that read a large recording cost, beside `show` of the same file.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use tests::tracer;

use super::replay::write_watch;
use crate::cost::Cost;
use crate::row::{MB, Row, Table, is_flat, megabytes};

pub const FLOWS: u64 = 7_800;
const RUNS: usize = 3;

/// Each command's name, and its arguments with `FILE` for the recording.
const COMMANDS: [(&str, &str); 5] = [
    ("check", "check FILE --expect outcome=delivered,cause=none,via=flannel.1,backend=10.42.2.10"),
    ("diff", "diff FILE FILE"),
    ("redact", "redact FILE /dev/null"),
    ("export --pcapng", "export FILE --pcapng /dev/null"),
    ("export --html", "export FILE --html /dev/null"),
];

fn cost(arguments: &str, file: &Path, runs: usize) -> Result<Cost> {
    let mut command = Command::new(tracer::binary()?);
    command.args(arguments.split(' ').map(|word| if word == "FILE" { file.as_os_str() } else { word.as_ref() }));
    Cost::of(command, runs, 0)
}

pub fn speed(table: &mut Table) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("watch.hop");
    write_watch(&file, FLOWS)?;
    let show = cost("show FILE", &file, RUNS)?;
    for (name, arguments) in COMMANDS {
        let cost = cost(arguments, &file, RUNS)?;
        let ratio = cost.time.div_duration_f64(show.time);
        table.add(Row {
            measure: format!("`{name}` of 7,800 flows"),
            lasthop: cost.to_string(),
            beside: format!("`show` {show}; ratio {ratio:.2}"),
            target: Some(("64 MB, ratio 2", cost.peak < 64 * MB && ratio <= 2.0)),
        });
    }
    Ok(())
}

pub fn flat_memory(table: &mut Table) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (small, large) = (folder.path().join("small.hop"), folder.path().join("large.hop"));
    write_watch(&small, FLOWS)?;
    write_watch(&large, 10 * FLOWS)?;
    for (name, arguments) in COMMANDS {
        let (few, many) = (cost(arguments, &small, 1)?.peak, cost(arguments, &large, 1)?.peak);
        table.add(Row {
            measure: format!("`{name}` of 78,000 flows: peak memory"),
            lasthop: megabytes(many),
            beside: format!("of 7,800 flows, {}", megabytes(few)),
            target: Some(("64 MB, 10 % more", many < 64 * MB && is_flat(few, many))),
        });
    }
    Ok(())
}
