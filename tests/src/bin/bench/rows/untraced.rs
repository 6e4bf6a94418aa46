//! What traffic that is not traced pays in time, on this machine's kernel.

use anyhow::Result;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

use crate::round_trips::{RoundTrips, extra};
use crate::row::{Row, Table};
use crate::tracers::Tracer;

/// Each batch is shorter than a time slice, so that some run undisturbed.
const BATCHES: usize = 300;
const TRIPS: u32 = 100;

pub fn run(table: &mut Table) -> Result<()> {
    // Waking another processor takes longer than the packet's whole way, so both ends keep to one.
    let (all, mut one) = (sched_getaffinity(None)?, CpuSet::new());
    one.set(sched_getcpu());
    sched_setaffinity(None, &one)?;
    let trips = RoundTrips::new()?;

    let mut bare = trips.fastest(BATCHES, TRIPS)?;
    let mut traced = Vec::new();
    for tracer in Tracer::usual()? {
        sched_setaffinity(None, &all)?;
        let (running, _) = tracer.start(&trips.lab)?;
        sched_setaffinity(None, &one)?;
        traced.push((tracer.name, trips.fastest(BATCHES, TRIPS)?));
        running.knock()?;
        running.stop()?;
        bare = bare.min(trips.fastest(BATCHES, TRIPS)?);
    }
    let others: Vec<String> =
        traced[1..].iter().map(|(name, time)| format!("{name} {:.0} %", extra(bare, *time))).collect();
    table.add(Row {
        measure: format!("Extra time for an untraced round trip of {bare:.1?}"),
        lasthop: format!("{:.0} %", extra(bare, traced[0].1)),
        beside: others.join(", "),
        target: None,
    });
    Ok(())
}
