//! A trace among 10,000 Services and 250 pods, beside listing the same rules once.

use anyhow::Result;
use tests::lab::{Lab, Process, Proxy};
use tests::scenario::Expect::{self, Cause};
use tests::scenario::judge;

use crate::cost::Cost;
use crate::row::{MB, Row, Table};

const RUNS: usize = 5;

pub fn iptables_nft(table: &mut Table) -> Result<()> {
    run(table, Proxy::Iptables, "iptables-nft", &["iptables-nft-save"], RUNS)
}

pub fn iptables_legacy(table: &mut Table) -> Result<()> {
    run(table, Proxy::Legacy, "iptables-legacy", &["iptables-legacy-save"], RUNS)
}

/// `iptables-save` does not show these rules, and nft takes too long to be run more than once.
pub fn nftables(table: &mut Table) -> Result<()> {
    run(table, Proxy::Nftables, "nftables", &["nft", "list", "ruleset"], 1)
}

fn run(table: &mut Table, mode: Proxy, engine: &str, lister: &[&str], listings: usize) -> Result<()> {
    let lab = Lab::new()?;
    lab.idle_pods(250)?;
    lab.proxy_among(mode, 10_000)?;
    // A REJECT that is rate-limited would make the client wait for a second.
    lab.sysctl("node-a", "ipv4/icmp_ratelimit", "0")?;
    let mut list = Process::command(lister[0]);
    list.args(&lister[1..]);
    let listing = Cost::within(&lab, "node-a", list, listings, 0)?;

    let flows = [
        ("healthy", "10.43.0.80:80", &Expect::HEALTHY[..], 0),
        ("failing", "10.43.0.83:80", &[Cause("no-endpoints")], 1),
    ];
    for (what, target, verdict, status) in flows {
        judge(&lab, &lab.lasthop(&format!("trace --json --from client {target}"))?.only_flow()?, verdict)?;
        let traced = Cost::of_trace(&lab, target, RUNS, status)?;
        let ratio = traced.time.as_secs_f64() / listing.time.as_secs_f64();
        table.add(Row {
            measure: format!("Large node, {engine}: {what} `trace`"),
            lasthop: traced.to_string(),
            beside: format!("`{}` {listing}; ratio {ratio:.2}", lister.join(" ")),
            target: Some(("1 s, 128 MB, ratio 1", traced.time.as_secs() < 1 && traced.peak < 128 * MB && ratio < 1.0)),
        });
    }
    Ok(())
}
