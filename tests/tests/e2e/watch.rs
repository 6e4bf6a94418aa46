//! `lasthop watch`: flows that others start.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use anyhow::Result;
use tests::scenario::Expect::*;
use tests::scenario::{Expect, judge};
use tests::wait;

use crate::harness::Test;
use crate::{DROP_AT_WEB, cluster, group};

pub fn all() -> Vec<Test> {
    let anywhere = group!("watch": node_port_from_outside, only_losses, a_flow_that_was_already_open, inside_vxlan);
    let native = group!("watch": ends_after_its_duration, prints_each_verdict_when_it_is_known, a_route_query_is_no_flow, a_broken_connection_is_reported_once);
    anywhere.into_iter().chain(native.map(Test::native_only)).map(Test::alone).collect()
}

fn node_port_from_outside() -> Result<()> {
    let lab = cluster()?;
    let watch = lab.attached("node-a", "watch", "--json -c 1 port 30080")?;
    lab.run("client", "curl -s 10.43.0.80")?;
    lab.run("fabric", "curl -s 192.0.2.1:30080")?;
    let end = watch.finish()?;
    let flow = end.only_flow()?;
    assert_eq!(flow["original"]["destination"], "192.0.2.1:30080");
    judge(&lab, &flow, &[Outcome("delivered"), Backend("10.42.2.10:8080"), Via("KUBE-NODEPORTS"), Via("v-web")])?;
    end.success().map(drop)
}

fn only_losses() -> Result<()> {
    let lab = cluster()?;
    lab.run("web", DROP_AT_WEB)?;
    let watch = lab.attached("node-a", "watch", "--json --losses -c 1 tcp and net 10.43.0.0/16")?;
    lab.run("client", "curl -s 10.43.0.81")?;
    let _stuck = lab.start("client", "curl -s 10.43.0.80")?;
    let end = watch.finish()?;
    judge(&lab, &end.only_flow()?, &[Outcome("dropped"), Cause("rule-drop"), LastRule("web*INPUT 1 ")])?;
    end.expect_status(1).map(drop)
}

fn a_flow_that_was_already_open() -> Result<()> {
    let lab = cluster()?;
    let mut stream = lab.within("client", || TcpStream::connect("10.43.0.80:80"))?;
    let source = stream.local_addr()?;
    let watch =
        lab.attached("node-a", "watch", &format!("--json -c 1 'host 10.43.0.80 and port {}'", source.port()))?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    stream.read_to_end(&mut Vec::new())?;
    drop(stream);
    let flow = watch.finish()?.only_flow()?;
    assert_eq!(flow["original"]["source"], source.to_string());
    judge(&lab, &flow, &[Outcome("delivered"), Backend("10.42.2.10:8080")])
}

/// The reset that ends it is no second failure.
fn a_broken_connection_is_reported_once() -> Result<()> {
    let lab = cluster()?;
    let listener = lab.within("web", || TcpListener::bind("0.0.0.0:8181"))?;
    lab.run("node-b", "iptables-nft -A FORWARD -p tcp --tcp-flags PSH PSH -j DROP")?;
    let mut watch = lab.attached("node-a", "watch", "--json tcp port 8181")?;
    let mut stream = lab.within("client", || TcpStream::connect("10.42.2.10:8181"))?;
    stream.write_all(b"?")?;
    watch.until("the verdict", |watch| Ok(watch.stdout()?.contains('\n')))?;
    drop(listener.accept()?);
    lab.run("node-b", "iptables-nft -F FORWARD")?;
    wait::until("the reset", || Ok(stream.take_error()?.is_some()))?;
    watch.interrupt()?;
    judge(&lab, &watch.finish()?.only_flow()?, &[Outcome("dropped"), Cause("rule-drop")])
}

fn inside_vxlan() -> Result<()> {
    let lab = cluster()?;
    lab.serve("web", "0.0.0.0:8181")?;
    lab.run("node-b", "iptables-nft -A INPUT -p udp --dport 8472 -j DROP")?;
    // On node-b, this packet is never seen without its tunnel header.
    let watch = lab.attached("node-b", "watch", "--json -c 1 dst port 8181")?;
    let _stuck = lab.start("client", "curl -s 10.42.2.10:8181")?;
    let flow = watch.finish()?.only_flow()?;
    assert_eq!(flow["original"]["destination"], "10.42.2.10:8181");
    judge(&lab, &flow, &[Outcome("dropped"), LastRule("node-b*INPUT 1 observed*8472")])
}

fn ends_after_its_duration() -> Result<()> {
    let end = cluster()?.lasthop("watch --json --duration 1s port 7")?;
    assert!(end.flows()?.is_empty(), "{end:#?}");
    end.success().map(drop)
}

/// The kernel answers one by routing a dummy UDP packet, which it then drops.
fn a_route_query_is_no_flow() -> Result<()> {
    let lab = cluster()?;
    let watch = lab.attached("node-a", "watch", "--json -c 1 host 10.42.2.10")?;
    lab.run("node-a", "ip route get 10.42.2.10 from 10.42.1.10 iif cni0")?;
    lab.run("client", "curl -s 10.42.2.10:8080")?;
    let flow = watch.finish()?.only_flow()?;
    assert_eq!(flow["original"]["destination"], "10.42.2.10:8080");
    judge(&lab, &flow, &Expect::HEALTHY)
}

fn prints_each_verdict_when_it_is_known() -> Result<()> {
    let lab = cluster()?;
    lab.serve("web", "0.0.0.0:8282")?;
    let mut watch = lab.attached("node-a", "watch", "-w a.hop port 8282 or port 8283")?;
    for port in ["8282", "8283"] {
        lab.start("client", &format!("curl -s 10.42.2.10:{port}"))?.finish()?;
        watch.until("a verdict", |watch| Ok(watch.stdout()?.contains(&format!("10.42.2.10:{port}"))))?;
    }
    watch.interrupt()?;
    let live = watch.finish()?.expect_status(1)?;
    assert!(live.contains("[no-listener]"), "{live}");
    assert_eq!(lab.lasthop("show a.hop")?.expect_status(1)?, live);
    Ok(())
}
