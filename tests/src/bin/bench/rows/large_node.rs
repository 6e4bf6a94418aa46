//! Traces among 10,000 Services and 250 pods, beside listing the same Services' rules once.

use std::fs;

use anyhow::{Result, ensure};
use tests::lab::{Lab, Process, Proxy};
use tests::scenario::Expect::{self, Cause, DecidingRule};
use tests::scenario::{hops, judge};
use tests::tracer;

use crate::cost::Cost;
use crate::row::{MB, Row, Table};

const SERVICES: usize = 10_000;
const RUNS: usize = 7;

const FAILING: &[Expect] = &[Cause("no-endpoints"), DecidingRule("node-a*reject")];
const FLOWS: [(&str, &str, &[Expect], i32); 3] = [
    ("healthy `trace`", "10.43.0.80:80", &Expect::HEALTHY, 0),
    ("the same by `svc/` name", "svc/shop/web", &Expect::HEALTHY, 0),
    ("failing `trace`", "10.43.0.83:80", FAILING, 1),
];

pub fn run(table: &mut Table) -> Result<()> {
    let lab = Lab::new()?;
    lab.idle_pods(250)?;
    // A REJECT that is rate-limited would make the client wait for a second.
    lab.sysctl("node-a", "ipv4/icmp_ratelimit", "0")?;
    let listing =
        |program| Cost::within(&lab, "node-a", Process::command(program), RUNS, 0).map(|cost| (program, cost));

    lab.proxy_among(Proxy::Iptables, SERVICES)?;
    let saved = listing("iptables-nft-save")?;
    trace(table, &lab, "Large node, iptables-nft", saved)?;
    lab.run("node-a", "nft flush ruleset")?;

    // No iptables-save shows these rules, and `nft list ruleset` is so slow that beating it would say little.
    lab.proxy_among(Proxy::Nftables, SERVICES)?;
    trace(table, &lab, "Large node, nftables", saved)?;
    lab.run("node-a", "nft flush ruleset")?;

    // Last, since a legacy table stays for good.
    lab.proxy_among(Proxy::Legacy, SERVICES)?;
    trace(table, &lab, "Large node, iptables-legacy", listing("iptables-legacy-save")?)
}

/// Without the pods, whose namespaces alone cost a trace about as much as the listing takes.
pub fn services_alone(table: &mut Table) -> Result<()> {
    let (lab, lister) = (Lab::new()?, "iptables-legacy-save");
    lab.sysctl("node-a", "ipv4/icmp_ratelimit", "0")?;
    lab.proxy_among(Proxy::Legacy, SERVICES)?;
    let listing = Cost::within(&lab, "node-a", Process::command(lister), RUNS, 0)?;
    trace(table, &lab, "10,000 Services in iptables-legacy", (lister, listing))
}

fn trace(table: &mut Table, lab: &Lab, node: &str, (lister, listing): (&str, Cost)) -> Result<()> {
    for (what, target, verdict, status) in FLOWS {
        let flow = lab.lasthop(&format!("trace --json -w large.hop --from client {target}"))?.only_flow()?;
        judge(lab, &flow, verdict)?;
        // A trace that gave up on the rules would be fast.
        let named = flow["service"].is_string() && hops(&flow).all(|hop| hop["rule"]["unread"].is_null());
        ensure!(named, "{node}: the trace of {target} lacks its Service or a rule's text");
        let recorded = fs::metadata(tracer::file("large.hop"))?.len();
        fs::remove_file(tracer::file("large.hop"))?;
        let traced = Cost::of_trace(lab, target, RUNS, status)?;
        let ratio = traced.time.as_secs_f64() / listing.time.as_secs_f64();
        table.add(Row {
            measure: format!("{node}: {what}"),
            lasthop: format!("{traced}; {} kB recorded", recorded.div_ceil(1000)),
            beside: format!("`{lister}` {listing}; ratio {ratio:.2}"),
            target: Some(("1 s, 128 MB, ratio 1", traced.time.as_secs() < 1 && traced.peak < 128 * MB && ratio < 1.0)),
        });
    }
    Ok(())
}
