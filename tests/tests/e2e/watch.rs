//! `lasthop watch`: flows that others start.

use std::io::{Read, Write};
use std::net::{SocketAddrV4, TcpListener, TcpStream};

use anyhow::Result;
use rustix::net::{AddressFamily, SendFlags, SocketType, ipproto};
use tests::lab::Lab;
use tests::scenario::Expect::*;
use tests::scenario::{Expect, judge};
use tests::wait;

use crate::harness::Test;
use crate::{DROP_AT_WEB, cluster, group};

pub fn all() -> Vec<Test> {
    let anywhere = group!("watch": node_port_from_outside, only_losses, a_flow_that_was_already_open, inside_vxlan);
    let native = group!(
        "watch": ends_after_its_duration, prints_each_verdict_when_it_is_known, a_route_query_is_no_flow,
        a_broken_connection_is_reported_once, a_late_duplicate_is_no_failure,
    );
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

fn a_late_duplicate_is_no_failure() -> Result<()> {
    let lab = Lab::new()?;
    let mut watch = lab.attached("node-a", "watch", "--json -c 2 tcp port 8080")?;
    lab.run("client", "curl -s --local-port 40001 10.42.1.11:8080")?;
    watch.until("the verdict", |watch| Ok(watch.stdout()?.contains('\n')))?;
    let (server, client): (SocketAddrV4, SocketAddrV4) = ("10.42.1.11:8080".parse()?, "10.42.1.10:40001".parse()?);
    // Whichever end closed last has no socket left.
    for (namespace, from, to) in [("local", server, client), ("client", client, server)] {
        let open = || Ok(rustix::net::socket(AddressFamily::INET, SocketType::RAW, Some(ipproto::TCP))?);
        rustix::net::sendto(lab.within(namespace, open)?, &data_segment(from, to), SendFlags::empty(), &to)?;
    }
    // The watch would report the duplicate long before this flow, which it reports when it has idled for a second.
    let _next = lab.within("client", || TcpStream::connect(server))?;
    watch.finish()?.flows()?.iter().try_for_each(|flow| judge(&lab, flow, &[Outcome("delivered"), Says("in local")]))
}

/// A TCP segment with two bytes of data.
fn data_segment(from: SocketAddrV4, to: SocketAddrV4) -> Vec<u8> {
    const HEADER_WORDS_AND_FLAGS: u16 = 0x5018;
    let mut words = [from.port(), to.port(), 0, 1, 0, 1, HEADER_WORDS_AND_FLAGS, 1000, 0, 0, 0x2121];
    let addresses = [from, to].map(|end| end.ip().to_bits() % 0xffff);
    let sum = words.iter().map(|&word| u32::from(word)).chain(addresses).chain([6, 22]).sum::<u32>();
    words[8] = !((sum % 0xffff) as u16);
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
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
