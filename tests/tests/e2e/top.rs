//! `lasthop top`: every loss is counted, nothing else is, and it stays bounded.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde_json::Value;
use tests::lab::{Lab, Load, Process, Talk, program_is_loaded};
use tests::scenario::Expect::*;
use tests::scenario::judge;
use tests::wait;

use crate::harness::Test;
use crate::{DROP_AT_WEB, cluster, group};

const METRICS: &str = "127.0.0.1:9473";

pub fn all() -> Vec<Test> {
    let anywhere = group!("top": a_loss_is_inferred_and_then_observed);
    let native = group!(
        "top": all_are_counted_among_many, chatter_and_healthy_flows_are_no_losses, metrics_are_served,
        a_flood_is_counted_in_few_rows, a_port_scan_is_not_diagnosed_port_by_port, kill_leaves_nothing, bad_input_is_named,
    );
    anywhere.into_iter().chain(native.map(Test::native_only)).map(Test::alone).collect()
}

/// The sockets of an earlier test's lab may still be sending, in namespaces that have no name here.
fn is_of_this_lab(flow: &Value) -> bool {
    flow["verdict"]["place"]["namespace"].as_str().is_some_and(|name| !name.starts_with("net:["))
}

/// Stops a `top --json`, and gives its rows and the flows that are in none.
fn table(top: Process) -> Result<(Vec<Value>, u64)> {
    top.interrupt()?;
    let end = top.finish()?;
    let table: Value = serde_json::from_str(&end.stdout).with_context(|| format!("{end:#?}"))?;
    let rows = table["losses"].as_array().context("a table without losses")?.iter();
    let rows = rows.filter(|row| is_of_this_lab(&row["example"])).cloned().collect();
    Ok((rows, table["other_flows"].as_u64().context("a table without other_flows")?))
}

fn page(lab: &Lab) -> Result<String> {
    lab.run("node-a", &format!("curl -sf http://{METRICS}/metrics"))
}

fn until_counted(lab: &Lab, flows: u64) -> Result<()> {
    let samples = |page: String| -> u64 {
        let samples =
            page.lines().filter(|line| line.starts_with("lasthop_lost_flows_total") && !line.contains("net:["));
        samples.filter_map(|line| line.rsplit(' ').next()?.parse::<u64>().ok()).sum()
    };
    wait::until("the count", || Ok(samples(page(lab)?) >= flows))
}

fn a_loss_is_inferred_and_then_observed() -> Result<()> {
    let lab = cluster()?;
    lab.run("web", DROP_AT_WEB)?;
    let mut top = lab.attached("node-a", "top", "-w a.hop portrange 20000-20100")?;
    let _stuck = lab.start("client", "curl -s --local-port 20000-20100 --retry 100 --retry-delay 1 -m 5 10.43.0.80")?;
    top.until("the path", |top| Ok(top.stdout()?.contains("Decided by  filter INPUT #1")))?;
    top.interrupt()?;
    let text = top.finish()?.expect_status(1)?;
    let first = text.lines().next().unwrap_or_default();
    ensure!(first.contains("filter INPUT #1") && first.contains("inferred"), "{text}");
    ensure!(
        text.lines().any(|row| ["rule-drop", "shop/web", "client"].iter().all(|cell| row.contains(cell))),
        "{text}"
    );
    let example = lab.lasthop("show --json a.hop")?.only_flow()?;
    judge(&lab, &example, &[Cause("rule-drop"), DecidingRule("web*INPUT 1 observed"), Via("flannel.1")])
}

fn all_are_counted_among_many() -> Result<()> {
    let lab = cluster()?;
    lab.doom_some_ports()?;
    let top = lab.attached("node-a", "top", "--json")?;
    let load = Load { per_second: 1000, seconds: 2, talk: Talk::Byte, across_nodes: true, doomed_one_in: 100 };
    let failed = lab.load(load)?.failed;
    let (mut rows, others) = table(top)?;
    // On a busy machine, a healthy connection may have to send its SYN again.
    rows.retain(|row| !row["example"]["verdict"]["deciding_rule"].is_null());
    assert_eq!((failed.len(), rows.len(), others), (20, 1, 0), "{rows:#?}");
    assert_eq!((&rows[0]["flows"], &rows[0]["service"]), (&20.into(), &"shop/web".into()));
    judge(&lab, &rows[0]["example"], &[Cause("rule-drop"), DecidingRule("node-a*FORWARD 1 ")])
}

/// What nobody is expected to take: a new link's announcements, a group's, and a broadcast.
fn chatter(lab: &Lab) -> Result<()> {
    lab.ip("node-a", "link add quiet type veth peer other\nlink set quiet master cni0 up\nlink set other up")?;
    lab.within("client", || {
        let socket = UdpSocket::bind("0.0.0.0:0")?;
        socket.set_broadcast(true)?;
        socket.join_multicast_v4(&Ipv4Addr::new(239, 1, 2, 3), &Ipv4Addr::UNSPECIFIED)?;
        let groups = ["224.0.0.251:5353", "10.42.1.255:137", "255.255.255.255:67"];
        groups.into_iter().try_for_each(|group| socket.send_to(b"anyone?", group).map(drop))
    })?;
    lab.start("client", "ping -c 2 -i 0.7 -W 1 ff02::2%eth0")?.finish().map(drop)
}

fn chatter_and_healthy_flows_are_no_losses() -> Result<()> {
    let lab = cluster()?;
    let (top, watch) = (lab.attached("node-a", "top", "--json")?, lab.attached("node-a", "watch", "--json --losses")?);
    chatter(&lab)?;
    for talk in [Talk::Byte, Talk::Reset] {
        let load =
            Load { per_second: 200, seconds: 1, talk, across_nodes: talk == Talk::Byte, doomed_one_in: u32::MAX };
        ensure!(lab.load(load)?.failed.is_empty(), "the load was not healthy");
    }
    watch.interrupt()?;
    let blamed: Vec<String> =
        watch.finish()?.flows()?.into_iter().filter(is_of_this_lab).map(|flow| flow["verdict"].to_string()).collect();
    assert_eq!((table(top)?, blamed), Default::default());
    Ok(())
}

fn metrics_are_served() -> Result<()> {
    let lab = cluster()?;
    let mut top = lab.attached("node-a", "top", &format!("--json --metrics {METRICS}"))?;
    let mut slow = lab.within("node-a", || TcpStream::connect(METRICS))?;
    slow.write_all(b"GET /met")?;
    for _ in 0..3 {
        ensure!(lab.within("client", || TcpStream::connect("10.43.0.83:80")).is_err());
    }
    until_counted(&lab, 3)?;
    let sample =
        r#"lasthop_lost_flows_total{cause="no-endpoints",place="node-a",owner="kube-proxy",service="shop/empty"} 3"#;
    let page = page(&lab)?;
    ensure!(page.lines().any(|line| line == sample), "{page}");
    ensure!(lab.within("node-a", || TcpStream::connect("192.0.2.1:9473")).is_err(), "it serves another address");
    assert_eq!(slow.read(&mut [0])?, 0);
    top.until("the warning", |top| Ok(top.stderr()?.contains("127.0.0.1 was too slow")))
}

fn a_flood_is_counted_in_few_rows() -> Result<()> {
    const FLOWS: u32 = 50_000;
    let lab = cluster()?;
    lab.run("node-a", "iptables-nft -I FORWARD -p udp -j DROP")?;
    let top = lab.attached("node-a", "top", &format!("--json --metrics {METRICS}"))?;
    let socket = lab.within("client", || UdpSocket::bind("0.0.0.0:0"))?;
    lab.run("client", "curl -s 10.43.0.80")?;
    for flow in 0..FLOWS {
        socket.send_to(b"?", (Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 0).to_bits() + flow), 9))?;
    }
    // Two flows may have one digest.
    until_counted(&lab, (FLOWS - 5).into())?;
    ensure!(page(&lab)?.lines().filter(|line| line.contains("node-a")).count() < 3, "a series for each address");
    let (rows, others) = table(top)?;
    let flows = rows.iter().filter_map(|row| row["flows"].as_u64()).sum::<u64>();
    ensure!(rows.len() <= 17 && flows <= FLOWS.into() && others < flows, "{} rows, {flows} flows", rows.len());
    rows.iter().try_for_each(|row| judge(&lab, &row["example"], &[DecidingRule("node-a*FORWARD 1 ")]))
}

fn a_port_scan_is_not_diagnosed_port_by_port() -> Result<()> {
    let lab = cluster()?;
    let top = lab.attached("node-a", "top", &format!("--json --metrics {METRICS} udp portrange 20000-20200"))?;
    let send = |port: u16| lab.within("client", || UdpSocket::bind("0.0.0.0:0")?.send_to(b"?", ("10.42.2.10", port)));
    (20000..20200).chain([20200; 3]).try_for_each(|port| send(port).map(drop))?;
    until_counted(&lab, 203)?;
    let (rows, others) = table(top)?;
    assert_eq!((rows.len(), others), (1, 0), "{rows:#?}");
    assert_eq!((&rows[0]["cause"], &rows[0]["flows"]), (&"no-listener".into(), &203.into()));
    // The first 16 ports are diagnosed, and so is the one that comes again.
    let estimated = rows[0]["estimated"].as_u64().unwrap_or(0);
    ensure!((100..=203 - 16 - 2).contains(&estimated), "{estimated} were estimated");
    Ok(())
}

fn kill_leaves_nothing() -> Result<()> {
    let lab = cluster()?;
    lab.run("web", DROP_AT_WEB)?;
    let state = || Ok::<_, anyhow::Error>([lab.run("node-a", "nft list tables")?, lab.run("web", "nft list tables")?]);
    let before = state()?;
    let top = lab.attached("node-a", "top", &format!("--json --metrics {METRICS}"))?;
    let _stuck = lab.start("client", "curl -s 10.43.0.80")?;
    wait::until("the full probes", || Ok(page(&lab)?.contains("lasthop_observing 1")))?;
    let programs = top.descriptor_numbers("prog_id")?;
    top.signal(Signal::KILL)?;
    top.finish()?;
    ensure!(!programs.is_empty(), "lasthop held no program");
    wait::until("the programs to go", || Ok(!programs.iter().any(|&id| program_is_loaded(id as u32))))?;
    assert_eq!(state()?, before);
    Ok(())
}

fn bad_input_is_named() -> Result<()> {
    let lab = cluster()?;
    let _taken = lab.within("node-a", || TcpListener::bind(METRICS))?;
    for (arguments, complaint) in [
        ("--metrics 127.0.0.1:9473", "the port is taken"),
        ("--metrics 203.0.113.1:9473", "no device here has that address"),
        ("--metrics 9473", "an address and a port"),
        ("mpls 7", "cannot have \"mpls\""),
        ("--service shop/nothing", "shop/nothing"),
        ("-i eth9", "eth9"),
    ] {
        let end = lab.lasthop(&format!("top {arguments}"))?;
        ensure!(end.status == Some(2) && end.stderr.contains(complaint), "top {arguments}: {end:#?}");
    }
    Ok(())
}
