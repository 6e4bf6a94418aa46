//! How real cards hand over their packets: in lists, and with the headers in a page.

use std::fs::{self, File};

use anyhow::{Result, ensure};
use lasthop::model::{Hook, Record, Stage};
use lasthop::recording::Reader;
use tests::lab::{Finished, Lab};
use tests::scenario::Expect::*;
use tests::scenario::judge;
use tests::tracer;

use crate::group;
use crate::harness::Test;

pub fn all() -> Vec<Test> {
    let anywhere = group!("cards": headers_in_a_page_are_read);
    let with_kprobes = group!("cards": a_list_is_seen_at_prerouting_once).map(Test::guest_only);
    anywhere.into_iter().chain(with_kprobes).map(Test::alone).collect()
}

/// Watches a datagram that a rule drops in PREROUTING, before anything has pulled its UDP header in.
fn watch_a_drop(lab: &Lab, flags: &str) -> Result<Finished> {
    let mut card = lab.paged_card("node-a")?;
    lab.run("node-a", "iptables-nft -t raw -A PREROUTING -i paged -j DROP")?;
    let watch = lab.attached("node-a", "watch", &format!("--json -c 1 --duration 20s {flags} udp and port 5300"))?;
    card.receive_datagram(5301, b"for another port")?;
    card.receive_datagram(5300, b"for the filter")?;
    let end = watch.finish()?;
    let flow = end.only_flow()?;
    assert_eq!(flow["original"]["source"], "198.51.100.1:4000");
    assert_eq!(flow["original"]["destination"], "198.51.100.2:5300");
    judge(lab, &flow, &[Outcome("dropped"), Cause("rule-drop"), LastRule("raw PREROUTING 1 "), Via("paged")])?;
    Ok(end)
}

fn headers_in_a_page_are_read() -> Result<()> {
    watch_a_drop(&Lab::new()?, "").map(drop)
}

/// The guest's kernel has not inlined the function, so both probes report the hook. The first report is the one that
/// is kept, and the only one that a kernel with the function inlined would give.
fn a_list_is_seen_at_prerouting_once() -> Result<()> {
    let lab = Lab::new()?;
    fs::write(tracer::file("version"), "Linux version (clang version 17)")?;
    lab.run("node-a", "mount --bind version /proc/version")?;
    let log = watch_a_drop(&lab, "--verbose -w list.hop")?.stderr;
    ensure!(log.contains("a hook was reported for a list"), "{log}");

    let mut inputs = Vec::new();
    for record in Reader::new(File::open(tracer::file("list.hop"))?)? {
        if let Record::Sighting(sighting) = record?
            && let Stage::Hook(visit) = sighting.stage
        {
            inputs.push((visit.hook, visit.input.as_ref().map(|device| device.name.clone())));
        }
    }
    assert_eq!(inputs, [(Hook::Prerouting, Some("paged".to_owned()))]);
    Ok(())
}
