//! `cargo xtask demo`: stages one scenario, and shows what lasthop makes of it.

use std::env;
use std::process::{ExitCode, Stdio};

use anyhow::{Result, ensure};
use tests::lab::{Disguise, in_guest};
use tests::scenarios;

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let result = match arguments.split_first() {
        Some((name, flags)) => demonstrate(name, &flags.join(" ")),
        None => list(),
    };
    result.map(|()| ExitCode::SUCCESS).unwrap_or_else(|error| {
        eprintln!("demo: {error:#}");
        ExitCode::FAILURE
    })
}

/// Needs no root. xtask reads the first two columns.
fn list() -> Result<()> {
    for scenario in scenarios::all() {
        println!("{:24} {:6}  {}", scenario.name, if scenario.guest_only { "guest" } else { "any" }, scenario.story);
    }
    Ok(())
}

fn demonstrate(name: &str, flags: &str) -> Result<()> {
    let scenario = scenarios::named(name)?;
    ensure!(in_guest() || !scenario.guest_only, "{name} needs a guest; run `cargo xtask demo {name}`");
    let lab = scenario.build(Disguise::default())?;
    let arguments = scenario.client.trace_arguments(flags);
    println!("{}\n\nnode-a$ sudo lasthop {arguments}", scenario.story);

    let mut lasthop = lab.lasthop_command(&arguments)?;
    lasthop.stdin(Stdio::null()).envs(env::vars().filter(|(name, _)| ["TERM", "NO_COLOR"].contains(&name.as_str())));
    let status = lab.within("node-a", || lasthop.status())?;
    ensure!(matches!(status.code(), Some(0 | 1 | 3)), "lasthop gave no verdict ({status})");
    Ok(())
}
