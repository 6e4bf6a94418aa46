//! Compares what the probes reported with what the two datagrams are known to have met.

use std::net::SocketAddrV4;

use lasthop_model::{Action, Basis, Device, Hook, Record, Sighting, Stage};

use super::course::{self, Course, Nat};
use super::{Checked, Finding};

const MISREAD: &str = "the probes misread this kernel, so do not trust a verdict here; if --kernel-btf was given, give \
     this very build's BTF, and otherwise report the output of `lasthop doctor --json --verbose`";
const NO_HOOKS: &str = "for hooks and rules, use kprobes on Linux 5.10 or newer, or --no-kprobes on 6.4 or newer";
const NO_RULES: &str =
    "if rules are missed or misnamed, try --no-kprobes on Linux 6.4 or newer; with --read-only too, they are inferred";
const NO_NAMES: &str = "for the function that dropped a packet, use a kernel built with CONFIG_KALLSYMS, and \
     set kernel.kptr_restrict to 1";

/// An IPv4 header and a UDP header.
const HEADER_BYTES: usize = 28;

/// The records, with each datagram's sightings apart.
struct Seen<'a> {
    course: &'a Course,
    records: &'a [Record],
    delivered: Vec<&'a Sighting>,
    dropped: Vec<&'a Sighting>,
}

type Check = fn(&Seen<'_>) -> Finding;

const CHECKS: [(&str, Check); 8] = [
    ("calls", calls),
    ("devices", devices),
    ("hooks", hooks),
    ("NAT", nat),
    ("conntrack", conntrack),
    ("delivery", delivery),
    ("rules", rules),
    ("drops", drops),
];

pub fn all(course: &Course, records: &[Record]) -> Vec<Checked> {
    let sightings = || {
        records.iter().filter_map(|record| if let Record::Sighting(sighting) = record { Some(sighting) } else { None })
    };
    let sent_to = |destination: SocketAddrV4| {
        let packet = sightings().find(|sighting| is_for(sighting, destination)).map(|first| first.packet);
        sightings().filter(|sighting| Some(sighting.packet) == packet).collect()
    };
    let seen = Seen { course, records, delivered: sent_to(course.entrance()), dropped: sent_to(course::DROPPED) };
    CHECKS.into_iter().map(|(check, run)| Checked { check, finding: run(&seen) }).collect()
}

/// Whether it has the headers of a datagram from the client to this destination.
fn is_for(sighting: &Sighting, destination: SocketAddrV4) -> bool {
    let ip = &sighting.headers.ip;
    ip.source == *course::CLIENT.ip()
        && ip.destination == *destination.ip()
        && ip.ports().is_some_and(|(_, port)| port == destination.port())
        && ip.length as usize == HEADER_BYTES + course::DATA.len()
}

fn failed(found: impl Into<String>, remedy: &'static str) -> Finding {
    Finding::Failed { found: found.into(), remedy }
}

fn require(holds: bool, otherwise: &str, remedy: &'static str) -> Finding {
    if holds { Finding::Passed } else { failed(otherwise, remedy) }
}

fn skipped(why: &str) -> Finding {
    Finding::Skipped { why: why.to_owned() }
}

fn calls(seen: &Seen<'_>) -> Finding {
    let is_ours = |record: &Record| {
        matches!(record, Record::Call(call) if call.connect
            && call.namespace == seen.course.namespace
            && call.destination == std::net::SocketAddr::V4(course::DROPPED).into()
            && seen.dropped.iter().any(|sighting| sighting.stage == Stage::Opened(call.socket)))
    };
    require(seen.records.iter().any(is_ours), "a connect call was not tied to the datagram that followed it", MISREAD)
}

fn devices(seen: &Seen<'_>) -> Finding {
    let is_loopback = |device: &Device| {
        (device.index.0, device.name.as_str(), device.mtu) == (course::LOOPBACK_INDEX, "lo", course::LOOPBACK_MTU)
            && device.is("loopback")
    };
    let on_a_device =
        |sighting: &&&Sighting| matches!(sighting.stage, Stage::Queue { .. } | Stage::Transmit | Stage::Receive { .. });
    let hops: Vec<_> = seen.dropped.iter().filter(on_a_device).collect();
    if hops.len() != 3 {
        return failed(format!("a datagram was seen at {} of its 3 steps through a device", hops.len()), MISREAD);
    }
    let is_right =
        |hop: &&&Sighting| hop.namespace == seen.course.namespace && hop.device.as_deref().is_some_and(is_loopback);
    require(hops.iter().all(is_right), "a device's name, index, MTU or namespace was reported wrongly", MISREAD)
}

fn hooks(seen: &Seen<'_>) -> Finding {
    if let Err(why) = &seen.course.nat {
        return skipped(why);
    }
    let visited = |hook: Hook| {
        seen.delivered.iter().any(|sighting| matches!(&sighting.stage, Stage::Hook(visit) if visit.hook == hook))
    };
    require(visited(Hook::Output) && visited(Hook::Input), "a datagram passed OUTPUT or INPUT unseen", NO_HOOKS)
}

fn nat(seen: &Seen<'_>) -> Finding {
    if let Err(why) = &seen.course.nat {
        return skipped(why);
    }
    let followed = seen.delivered.last().is_some_and(|last| is_for(last, course::SERVER));
    require(followed, "a datagram was not seen both before and after its port was translated", NO_HOOKS)
}

fn conntrack(seen: &Seen<'_>) -> Finding {
    const DST_NAT: u32 = 1 << 5;
    match &seen.course.nat {
        Err(why) => skipped(why),
        Ok(Nat::Stateless) => skipped("no NAT module for nftables is loaded, so a rule rewrote the port"),
        // Without a sighting before the translation there is nothing to look at, and `nat` has said so.
        Ok(_) if seen.delivered.is_empty() => skipped("the translated datagram was not followed"),
        Ok(_) => {
            let mut entries = seen.delivered.iter().filter_map(|sighting| sighting.state.conntrack);
            let remedy = "for conntrack's state, use a kernel whose nf_conntrack has BTF";
            require(entries.any(|entry| entry.status & DST_NAT != 0), "an entry's DNAT was not reported", remedy)
        }
    }
}

fn delivery(seen: &Seen<'_>) -> Finding {
    let is_delivery = |record: &Record| {
        matches!(record, Record::Sighting(sighting)
            if matches!(sighting.stage, Stage::Socket(_)) && is_for(sighting, course::SERVER))
    };
    require(seen.records.iter().any(is_delivery), "a datagram reached its socket unseen", MISREAD)
}

fn rules(seen: &Seen<'_>) -> Finding {
    if let Err(why) = &seen.course.nat {
        return skipped(why);
    }
    let last = seen.dropped.iter().rev().find_map(|sighting| match &sighting.stage {
        Stage::Rule(matched) => Some(matched),
        _ => None,
    });
    let Some(matched) = last else { return failed("the rule that dropped a datagram was not named", NO_RULES) };
    let rule = &matched.rule;
    if (rule.table.as_str(), rule.chain.as_str(), rule.position) != course::DROPPING_RULE || rule.action != Action::Drop
    {
        return failed(
            format!("{} was named for a datagram that filter INPUT's rule 2 dropped", rule.place()),
            NO_RULES,
        );
    }
    match matched.basis {
        Basis::Observed => Finding::Passed,
        Basis::Inferred => skipped("the right rule was inferred, and no probe observed it"),
    }
}

fn drops(seen: &Seen<'_>) -> Finding {
    let Some(discard) = seen.dropped.last().and_then(|last| last.discard()) else {
        return failed("a datagram was dropped unseen", MISREAD);
    };
    let Some(function) = &discard.function else {
        return failed("the function that dropped a datagram was not named", NO_NAMES);
    };
    let found = format!("a drop in {function} was put down to the wrong part of the kernel");
    require(discard.is_by_netfilter() == seen.course.has_rules(), &found, MISREAD)
}
