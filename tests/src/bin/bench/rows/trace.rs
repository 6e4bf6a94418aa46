//! A trace from start to exit on a small node.

use anyhow::Result;
use tests::lab::{Lab, Process, Proxy};

use crate::cost::Cost;
use crate::row::{Row, Table, megabytes};

const RUNS: usize = 9;
const WEB: &str = "10.43.0.80:80";

pub fn run(table: &mut Table) -> Result<()> {
    let lab = Lab::new()?;
    lab.proxy(Proxy::Iptables)?;
    for (what, target) in [("a handshake", WEB), ("a response of 300 kB", "http://10.43.0.80/big")] {
        let traced = Cost::of_trace(&lab, target, RUNS, 0)?;
        let mut curl = Process::command("curl");
        curl.args(["--silent", target]);
        table.add(Row {
            measure: format!("Healthy `trace` of {what}"),
            lasthop: traced.to_string(),
            beside: format!("curl {}", Cost::within(&lab, "client", curl, RUNS, 0)?),
            target: Some(("0.3 s", traced.time.as_millis() < 300)),
        });
    }

    let waiting = lab.attached("node-a", "trace", "-- sleep 60")?;
    let locked = megabytes(waiting.descriptor_numbers("memlock")?.iter().sum());
    table.add(Row { measure: "Kernel memory for its maps and programs".into(), lasthop: locked, ..Row::default() });
    Ok(())
}
