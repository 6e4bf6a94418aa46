//! Plain `watch` over 1,000 new connections a second, each of which carries a byte each way.
//!
//! A connection to a backend on the other node makes this kernel do the work of both nodes, and the tunnel between them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tests::lab::{Lab, Load, Proxy, Talk};

use crate::cost::{peak_of, processor_time_of};
use crate::row::{Row, Table, megabytes};

const PER_SECOND: u32 = 1000;
const SECONDS: u32 = 10;
const MAX_TIME_PER_FLOW: Duration = Duration::from_micros(500);

pub fn run(table: &mut Table) -> Result<()> {
    let lab = Lab::new()?;
    lab.proxy(Proxy::Iptables)?;
    lab.doom_some_ports()?;
    watch(table, &lab, false)?;
    watch(table, &lab, true)
}

fn watch(table: &mut Table, lab: &Lab, across_nodes: bool) -> Result<()> {
    let place = if across_nodes { "through two nodes" } else { "within a node" };
    let watch = lab.attached("node-a", "watch", "tcp port 80")?;
    let at_start = processor_time_of(watch.id())?;
    let load = Load { per_second: PER_SECOND, seconds: SECONDS, talk: Talk::Byte, across_nodes, doomed_one_in: 1000 };
    // This returns when the last dropped connection has given up, long after the last healthy one got its verdict.
    let loaded = lab.load(load)?;
    ensure!(!loaded.failed.is_empty(), "the rule dropped nothing");
    let (time, peak) = (processor_time_of(watch.id())? - at_start, peak_of(watch.id())?);
    watch.interrupt()?;
    let printed = watch.finish()?.expect_status(1)?;

    let verdicts = |start: &str| printed.lines().filter(|line| line.starts_with(start)).count() as u32;
    let (delivered, dropped) = (verdicts("✓ Delivered"), verdicts("✗ Dropped"));
    let per_flow = time.checked_div(delivered + dropped).context("it printed no verdict")?;
    table.add(Row {
        measure: format!("Plain `watch`: processor time for each flow {place}"),
        lasthop: format!("{:.2} ms; peak memory {}", per_flow.as_secs_f64() * 1e3, megabytes(peak)),
        target: Some(("0.5 ms", per_flow <= MAX_TIME_PER_FLOW)),
        ..Row::default()
    });
    let (failed, rate) = (loaded.failed.len() as u32, f64::from(loaded.opened) / loaded.took.as_secs_f64());
    let all_printed = (delivered, dropped) == (loaded.opened - failed, failed);
    let gaps = printed.contains("shed whole") || printed.contains("may have gaps");
    table.add(Row {
        measure: format!("Plain `watch` for {SECONDS} s at 1,000 flows a second {place}"),
        lasthop: format!(
            "{delivered} delivered, {dropped} dropped; {} shed or lost",
            if gaps { "some" } else { "none" }
        ),
        beside: format!("{failed} of {} failed, at {rate:.0} a second", loaded.opened),
        target: Some(("all, none shed", all_printed && !gaps && rate >= 0.98 * f64::from(PER_SECOND))),
    });
    Ok(())
}
