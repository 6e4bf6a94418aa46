//! What a diagnosis adds to a trace among 250 pods.

use anyhow::Result;
use tests::lab::{Lab, Proxy};
use tests::scenario::Expect::Cause;
use tests::scenario::judge;

use crate::cost::Cost;
use crate::row::{Row, Table, time};

const RUNS: usize = 9;
const WEB: &str = "10.43.0.80:80";

pub fn run(table: &mut Table) -> Result<()> {
    let lab = Lab::new()?;
    lab.proxy(Proxy::Iptables)?;
    lab.idle_pods(250)?;
    let healthy = Cost::of_trace(&lab, WEB, RUNS, 0)?;
    // This cause is known at once, and has every namespace searched for the backend's address.
    lab.stop_servers("web");
    judge(&lab, &lab.lasthop(&format!("trace --json --from client {WEB}"))?.only_flow()?, &[Cause("no-listener")])?;
    let failing = Cost::of_trace(&lab, WEB, RUNS, 1)?;
    let added = failing.time.saturating_sub(healthy.time);
    table.add(Row {
        measure: "What a diagnosis adds among 250 pods".into(),
        lasthop: time(added),
        beside: format!("healthy {}, failing {}", time(healthy.time), time(failing.time)),
        target: Some(("200 ms", added.as_millis() < 200)),
    });
    Ok(())
}
