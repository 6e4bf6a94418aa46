//! lasthop on a node that has other things going on: it is not confused, and disturbs nothing.

use std::collections::BTreeSet;
use std::fs;
use std::net::{TcpStream, UdpSocket};
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde_json::Value;
use tests::lab::{Lab, in_guest, program_is_loaded};
use tests::scenario::Expect::*;
use tests::scenario::{Expect, hops, judge};
use tests::{tracer, wait};

use crate::harness::Test;
use crate::{DROP_AT_WEB, cluster, group};

const NAMESPACES: [&str; 4] = ["client", "node-a", "node-b", "web"];

pub fn all() -> Vec<Test> {
    let loud = group!("busy_node": a_flood_is_not_mixed_in, changing_rules_are_never_misnamed, changing_legacy_rules_are_never_misnamed);
    let quiet = group!("busy_node": another_tc_filter_sees_every_packet, read_only_adds_no_table, kill_leaves_nothing);
    let here = group!("busy_node": a_pod_may_go_mid_trace).map(Test::native_only);
    loud.map(Test::alone).into_iter().chain(quiet).chain(here).collect()
}

fn matched_rules(flow: &Value) -> String {
    hops(flow).filter_map(|hop| hop["rule"]["text"].as_str()).collect::<Vec<_>>().join("\n")
}

fn a_flood_is_not_mixed_in() -> Result<()> {
    let lab = cluster()?;
    lab.run("node-b", "iptables-nft -A FORWARD -p udp --dport 9 -j DROP")?;
    let datagrams = lab.within("client", || UdpSocket::bind("0.0.0.0:0"))?;
    let service = "10.43.0.80:80".parse()?;
    lab.keep_doing("client", move || {
        // Dropped by a rule, refused by a closed port, and the very Service that is traced.
        for port in [9, 10].repeat(20) {
            datagrams.send_to(b"noise", ("10.42.2.10", port)).ok();
        }
        TcpStream::connect_timeout(&service, Duration::from_secs(1)).ok();
    })?;
    for client in ["10.43.0.80:80", "-- curl -s 10.43.0.80"] {
        let flow = lab.lasthop(&format!("trace --json --from client {client}"))?.only_flow()?;
        judge(&lab, &flow, &[Outcome("delivered"), NoCause, Backend("10.42.2.10:8080")])?;
        assert!(!matched_rules(&flow).contains("--dport 9"), "{}", matched_rules(&flow));
    }
    ensure!(!lab.run("node-b", "iptables-nft -v -S FORWARD 1")?.contains("-c 0 0"), "there was no flood");
    Ok(())
}

fn changing_rules_are_never_misnamed() -> Result<()> {
    while_rules_change("iptables-nft-restore")
}

fn changing_legacy_rules_are_never_misnamed() -> Result<()> {
    while_rules_change("iptables-legacy-restore")
}

/// Keeps replacing a whole chain at once, as kube-proxy does. The comment of the rule that drops names its position,
/// so a text from one version of the chain with a position from another would show.
fn while_rules_change(restore: &str) -> Result<()> {
    let lab = cluster()?;
    for position in 1..=4 {
        let rule = |at| match at == position {
            true => format!("-A FORWARD -d 10.42.2.10 -m comment --comment guilty-{at} -j DROP\n"),
            false => format!("-A FORWARD -d 10.42.9.{at} -m comment --comment innocent -j DROP\n"),
        };
        let rules = format!("*filter\n{}COMMIT\n", (1..=4).map(rule).collect::<String>());
        fs::write(tracer::file(&format!("{position}.rules")), rules)?;
    }
    lab.run("node-b", &format!("{restore} 1.rules"))?;
    lab.keep(lab.start("node-b", &format!("sh -c 'while :; do for f in *.rules; do {restore} $f; done; done'"))?);

    for _ in 0..if in_guest() { 1 } else { 5 } {
        let flow = lab.lasthop("trace --json --from client 10.43.0.80:80")?.only_flow()?;
        judge(&lab, &flow, &[Outcome("dropped"), EndsIn("node-b")])?;
        assert!(!matched_rules(&flow).contains("innocent"), "{}", matched_rules(&flow));
        let rule = &flow["verdict"]["last_rule"];
        match rule["position"].as_u64() {
            Some(at) => assert!(rule["text"].to_string().contains(&format!("guilty-{at}")), "{rule:#}"),
            None => assert!(flow.to_string().contains("changed"), "no rule, and no word of the change: {flow:#}"),
        }
    }
    Ok(())
}

fn a_pod_may_go_mid_trace() -> Result<()> {
    let lab = cluster()?;
    lab.pod("brief", "node-b", "10.42.2.77")?;
    lab.run("brief", "iptables-nft -A INPUT -p tcp -j DROP")?;
    let script = "curl -s -m 1.5 10.42.2.77; ip netns delete brief; curl -s 10.43.0.80";
    let end = lab.lasthop(&format!("trace --json --from client -- sh -c '{script}'"))?;
    let [lost, healthy] = &end.flows()?[..] else { anyhow::bail!("not two flows: {end:#?}") };
    judge(&lab, lost, &[Outcome("dropped"), Cause("rule-drop"), EndsIn("brief")])?;
    judge(&lab, healthy, &Expect::HEALTHY)
}

fn another_tc_filter_sees_every_packet() -> Result<()> {
    let lab = cluster()?;
    let devices = [("client", "eth0"), ("node-a", "v-client"), ("node-a", "flannel.1"), ("node-b", "v-web")];
    for (index, (namespace, device)) in devices.into_iter().enumerate() {
        lab.ip(namespace, &format!("link add tap{index} up type veth peer sink{index}\nlink set sink{index} up"))?;
        let mirror = format!("protocol ip u32 match ip protocol 1 0xff action mirred egress mirror dev tap{index}");
        let filters = ["ingress", "egress"].map(|side| format!("filter add dev {device} {side} {mirror}\n")).concat();
        lab.feed(namespace, "tc -batch -", &format!("qdisc add dev {device} clsact\n{filters}"))?;
        // The copies are only to be counted.
        lab.sysctl(namespace, &format!("ipv4/conf/sink{index}/forwarding"), "0")?;
    }
    let flow = lab.lasthop("trace --json --from client -- ping -c 3 -i 0.2 10.42.2.10")?.only_flow()?;
    judge(&lab, &flow, &Expect::HEALTHY)?;
    for (namespace, device) in devices {
        for side in ["ingress", "egress"] {
            let counters = lab.run(namespace, &format!("tc -stats filter show dev {device} {side}"))?;
            assert!(counters.contains(" bytes 3 pkt "), "{device} {side}:\n{counters}");
        }
    }
    Ok(())
}

fn tables(lab: &Lab) -> Result<Vec<String>> {
    NAMESPACES.iter().map(|namespace| lab.run(namespace, "nft list tables")).collect()
}

/// The loaded modules, but for those that only list sockets.
fn modules() -> BTreeSet<String> {
    let list = fs::read_to_string("/proc/modules").unwrap_or_default();
    list.lines()
        .filter_map(|line| line.split(' ').next())
        .filter(|name| !name.ends_with("_diag"))
        .map(Into::into)
        .collect()
}

/// With kprobes, as in a guest, lasthop adds no table even without `--read-only`.
fn read_only_adds_no_table() -> Result<()> {
    let lab = cluster()?;
    lab.run("web", DROP_AT_WEB)?;
    let (before, loaded) = (tables(&lab)?, modules());
    let command = "sh -c 'until [ -e go ]; do sleep 0.1; done; curl -s -m 3 10.43.0.80'";
    let flag = if in_guest() { "" } else { "--read-only" };
    let lasthop = lab.attached("node-a", "trace", &format!("{flag} --json --from client -- {command}"))?;
    assert_eq!(tables(&lab)?, before);
    fs::write(tracer::file("go"), "")?;
    let end = lasthop.finish()?;
    // Outside a guest, other programs may load modules meanwhile.
    assert!(!in_guest() || modules() == loaded, "{:?} were loaded", modules().difference(&loaded));
    let flow = end.only_flow()?;
    judge(&lab, &flow, &[Outcome("dropped"), Cause("rule-drop"), LastRule("web*filter INPUT 1 ")])?;
    if serde_json::from_str::<Value>(&end.stdout)?["recordings"][0]["probes"] != "kprobes" {
        judge(&lab, &flow, &[LastRule("INPUT 1 inferred")])?;
    }
    Ok(())
}

fn kill_leaves_nothing() -> Result<()> {
    let lab = cluster()?;
    let state = || -> Result<_> {
        let named: BTreeSet<_> = fs::read_dir("/run/netns")?.flatten().map(|entry| entry.file_name()).collect();
        Ok((tables(&lab)?, lab.run("node-a", "tc qdisc")?, named))
    };
    let before = state()?;
    for signal in [Signal::KILL, Signal::TERM] {
        fs::write(tracer::file("got"), "")?;
        let lasthop =
            lab.attached("node-a", "trace", "--from client -- sh -c 'curl -s 10.43.0.80 >got; exec sleep 60'")?;
        wait::until("the response", || Ok(fs::read(tracer::file("got")).is_ok_and(|body| !body.is_empty())))?;
        let programs = lasthop.descriptor_numbers("prog_id")?;
        ensure!(!programs.is_empty(), "lasthop holds no program");

        lasthop.signal(signal)?;
        lasthop.finish()?;
        // The kernel frees them after a grace period.
        wait::until("the programs to go", || Ok(!programs.iter().any(|&id| program_is_loaded(id as u32))))?;
        assert_eq!(state()?, before);
    }
    Ok(())
}
