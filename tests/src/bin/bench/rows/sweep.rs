//! A sweep of 1,000 Services with 3,000 backends, 100 of them dead, and one of ten times as many.

use std::process::Stdio;
use std::{fs, thread};

use anyhow::{Result, anyhow, ensure};
use tests::lab::{Lab, Process};
use tests::tracer;

use crate::cost::Cost;
use crate::row::{MB, Row, Table};

const SERVICES: usize = 1000;

pub fn run(table: &mut Table) -> Result<()> {
    // A lab takes its thread for good.
    let measure = |services| thread::spawn(move || sweep(services)).join().map_err(|_| anyhow!("the lab crashed"))?;
    let small = measure(SERVICES)?;
    table.add(Row {
        measure: "`sweep` of 1,000 Services with 3,000 backends, 100 of them dead".into(),
        lasthop: small.to_string(),
        target: Some(("15 s, 128 MB", small.time.as_secs() < 15 && small.peak < 128 * MB)),
        ..Row::default()
    });
    let large = measure(10 * SERVICES)?;
    let ratio = large.time.as_secs_f64() / small.time.as_secs_f64();
    table.add(Row {
        measure: "`sweep` of ten times as many".into(),
        lasthop: large.to_string(),
        beside: format!("ratio {ratio:.1} to the row above"),
        target: Some(("ratio 10", ratio <= 10.0)),
    });
    Ok(())
}

/// A sweep counts only if it blames each dead backend, and no other.
fn sweep(services: usize) -> Result<Cost> {
    let lab = Lab::new()?;
    lab.serve_udp("web", "0.0.0.0:5353")?;
    lab.serve("node-b", "0.0.0.0:6443")?;
    lab.proxy_with_backends(services)?;
    let mut command = Process::command(tracer::binary()?);
    command.args(["sweep", "--from", "client", "--junit", "sweep.xml"]).stderr(Stdio::null());
    let cost = Cost::within(&lab, "node-a", command, 1, 1)?;
    let results = fs::read_to_string(tracer::file("sweep.xml"))?;
    let failed: Vec<&str> = results.split("<testcase ").skip(1).filter(|case| case.contains("<failure")).collect();
    let is_right = |case: &&str| case.contains("10.42.20") || case.contains("shop/empty");
    let dead = failed.iter().filter(|case| case.contains(" backend 10.42.20")).count();
    let wrong: Vec<&&str> = failed.iter().filter(|case| !is_right(case)).take(3).collect();
    ensure!(dead == services / 10 && wrong.is_empty(), "{dead} dead backends were found, and these blamed: {wrong:#?}");
    Ok(cost)
}
