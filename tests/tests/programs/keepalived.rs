//! keepalived on both nodes. node-a is the master of 192.0.2.100, and only it runs the server.

use std::fs;

use anyhow::{Context, Result};
use tests::lab::Lab;
use tests::scenario::Client::*;
use tests::scenario::Expect::*;
use tests::scenario::Step::*;
use tests::scenario::{Scenario, Step};
use tests::tracer::file;
use tests::wait;

use crate::install::start;

const SERVER: Step = Serve("node-a", "0.0.0.0:80");
const PAIR: Step = Do(|lab| start_pair(lab, "accept"));
const FORGET_MAC: Step = Ip("fabric", "neighbour flush to 192.0.2.100");

pub fn all() -> Vec<Scenario> {
    let client = Target("fabric", "192.0.2.100:80");
    vec![
        Scenario::new("two-masters", "The nodes' firewalls drop VRRP, so the backup takes the address too.", client)
            .stage([SERVER, PAIR, Do(split)])
            .expect([Outcome("rejected"), NoCause, EndsIn("node-b")])
            .first_line("192.0.2.100 is on its eth0 too, and the server for 192.0.2.100:80 is in node-a")
            .repair([Run("node-a", "iptables-nft -F INPUT"), Run("node-b", "iptables-nft -F INPUT")])
            .repair([Do(|lab| until_held_by(lab, &["node-a"])), FORGET_MAC]),
        Scenario::new("no-master", "The health check fails on both nodes, so neither holds the address.", client)
            .stage([SERVER, PAIR, Do(|lab| set_health(lab, "1", &[])), FORGET_MAC])
            .expect([Outcome("dropped"), Cause("neighbour-unreachable"), EndsIn("fabric")])
            .expect([Says("192.0.2.100 does not answer ARP*no device in the*has 192.0.2.100")])
            .repair([Do(|lab| set_health(lab, "0", &["node-a"])), FORGET_MAC]),
        Scenario::new("no-accept", "The master holds the address, and its own rule drops what is sent there.", client)
            .stage([SERVER, Do(|lab| start_pair(lab, "no_accept"))])
            .expect([Outcome("dropped"), Cause("rule-drop"), DecidingRule("node-a nftables*keepalived in*drop")])
            .repair([Run("node-a", "nft delete table ip keepalived")]),
    ]
}

/// `accept` says whether the master takes packets for the address.
fn start_pair(lab: &Lab, accept: &str) -> Result<()> {
    fs::write(file("failing"), "0")?;
    for (node, priority) in [("node-a", 200), ("node-b", 100)] {
        // A master announces itself only once, so that the last to become one keeps the traffic.
        let settings = format!(
            "global_defs {{
                vrrp_version 3
                vrrp_garp_master_delay 0
                nftables
            }}
            track_file failing {{
                file /run/lab/failing
                weight 0
            }}
            vrrp_instance web {{
                interface eth0
                virtual_router_id 7
                priority {priority}
                advert_int 0.5
                {accept}
                virtual_ipaddress {{
                    192.0.2.100/24
                }}
                track_file {{
                    failing
                }}
            }}\n"
        );
        fs::write(file(node), settings)?;
        let files = format!("-f /run/lab/{node} --pid /run/{node}.pid --vrrp_pid /run/{node}-vrrp.pid");
        let line = format!("keepalived --dont-fork --log-console --no-syslog --vrrp {files}");
        start(lab, node, &line, &format!("test -s /run/{node}-vrrp.pid"))?;
        until_held_by(lab, &["node-a"])?;
    }
    Ok(())
}

/// Keeps each node from hearing the other, and waits until the client has followed the second master's announcement.
fn split(lab: &Lab) -> Result<()> {
    // An announcement changes a neighbour entry, but makes none.
    lab.run("fabric", "ping -c 1 192.0.2.100")?;
    for node in ["node-a", "node-b"] {
        lab.run(node, "iptables-nft -A INPUT -p 112 -j DROP")?;
    }
    until_held_by(lab, &["node-a", "node-b"])?;
    let link = lab.run("node-b", "ip -brief link show eth0")?;
    let mac = link.split_whitespace().nth(2).context("node-b's eth0 has no MAC")?;
    wait::until("the announcement", || Ok(lab.run("fabric", "ip neighbour show 192.0.2.100")?.contains(mac)))
}

/// Gives the health check's result to both nodes, and waits for their answer.
fn set_health(lab: &Lab, failing: &str, holders: &[&str]) -> Result<()> {
    fs::write(file("failing"), failing)?;
    until_held_by(lab, holders)
}

fn until_held_by(lab: &Lab, holders: &[&str]) -> Result<()> {
    wait::until(&format!("the address to be held by {holders:?}"), || {
        let is_settled =
            |node| anyhow::Ok(lab.run(node, "ip address show to 192.0.2.100")?.is_empty() != holders.contains(&node));
        Ok(is_settled("node-a")? && is_settled("node-b")?)
    })
}
