//! `watch --losses` over 5,000 new connections a second, of which a rule drops one in 1,000.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use tests::lab::{Lab, Load, Proxy, Talk};

use crate::cost::peak_of;
use crate::row::{Row, Table, is_flat, megabytes};

const PER_SECOND: u32 = 5000;
const SECONDS: u32 = 5;

pub fn run(table: &mut Table) -> Result<()> {
    let lab = Lab::new()?;
    lab.proxy(Proxy::Iptables)?;
    lab.doom_some_ports()?;
    watch(table, &lab, Talk::Reset, SECONDS)?;
    let short = watch(table, &lab, Talk::Byte, SECONDS)?;
    let long = watch(table, &lab, Talk::Byte, 10 * SECONDS)?;
    table.add(Row {
        measure: format!("`watch --losses`: peak memory in {} s", 10 * SECONDS),
        lasthop: megabytes(long),
        beside: format!("in {SECONDS} s, {}", megabytes(short)),
        target: Some(("10 % more", is_flat(short, long))),
    });
    Ok(())
}

/// Returns the peak of memory.
fn watch(table: &mut Table, lab: &Lab, talk: Talk, seconds: u32) -> Result<u64> {
    let watch = lab.attached("node-a", "watch", "--losses --json tcp port 80")?;
    // Across nodes, the nine packets of an exchange at this rate would take more than the generator's processor.
    let across_nodes = talk == Talk::Reset;
    let loaded = lab.load(Load { per_second: PER_SECOND, seconds, talk, across_nodes, doomed_one_in: 1000 })?;
    ensure!(!loaded.failed.is_empty(), "the rule dropped nothing");
    let peak = peak_of(watch.id())?;
    watch.interrupt()?;
    let end = watch.finish()?;

    let (mut found, mut blamed) = (BTreeSet::new(), 0);
    for flow in end.flows()? {
        let source: SocketAddr = flow["original"]["source"].as_str().context("a flow without a source")?.parse()?;
        let verdict = &flow["verdict"];
        if !loaded.failed.contains(&source.port()) {
            if verdict["outcome"] != "delivered" {
                blamed += 1;
                eprintln!("The healthy connection from {source} was blamed: {}", verdict["summary"]);
            }
        } else if verdict["outcome"] == "dropped" && verdict["deciding_rule"]["text"].to_string().contains("--sport") {
            found.insert(source.port());
        }
    }
    let (lost, rate) = (end.lost_events()?, f64::from(loaded.opened) / loaded.took.as_secs_f64());
    let kept_up = rate >= 0.98 * f64::from(PER_SECOND);
    let connections = if talk == Talk::Reset { "cross nodes and are reset" } else { "carry a byte" };
    table.add(Row {
        measure: format!("`watch --losses` for {seconds} s, on connections that {connections}"),
        lasthop: format!("{} found, {blamed} blamed, {lost} events lost", found.len()),
        beside: format!("{} of {} failed, at {rate:.0} a second", loaded.failed.len(), loaded.opened),
        target: Some(("all, 0, 0, at 5,000", found == loaded.failed && blamed == 0 && lost == 0 && kept_up)),
    });
    Ok(peak)
}
