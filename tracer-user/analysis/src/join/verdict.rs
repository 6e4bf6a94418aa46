//! One verdict from those of the nodes that a flow passed.

use super::crossing::flow;
use super::path::{self, Way};
use super::wire::{self, Absence};
use super::{Cluster, FlowAt};
use crate::diagnosis::commands;
use crate::journey::Kind;
use crate::report::{Fate, Flow, Hop, Outcome, Place, PlacedRule, Step, Verdict};
use lasthop_model::{Basis, Direction};

/// `group` begins with the flow on the node that opened it.
pub fn joined_flow(cluster: &Cluster, group: &[FlowAt]) -> Flow {
    let parts = || group.iter().map(|at| flow(&cluster.nodes, *at));
    let origin = flow(&cluster.nodes, group[0]);
    let mut ways = path::ways(cluster, group);
    let verdict = decide(cluster, group, &mut ways);
    Flow {
        original: origin.original.clone(),
        began: u64::try_from(cluster.clocks.convert(origin.began, group[0].0, 0)).unwrap_or(0),
        service: parts().find_map(|part| part.service.clone()),
        backend: parts().rev().find_map(|part| part.backend.clone()),
        verdict,
        packets: ways.into_iter().map(|way| way.packet).collect(),
    }
}

fn decide(cluster: &Cluster, group: &[FlowAt], ways: &mut [Way]) -> Verdict {
    let outcome = |at: FlowAt| flow(&cluster.nodes, at).verdict.outcome;
    let (origin, answered) = (group[0], outcome(group[0]) == Outcome::Delivered);

    // A node's drop of a handshake that its opener saw succeed was repaired after that node stopped looking.
    let repaired = |at: FlowAt| {
        let part = flow(&cluster.nodes, at);
        answered
            && matches!(
                part.shown_packet().and_then(|index| part.packets[index].kind()),
                Some(Kind::Syn | Kind::SynAck)
            )
    };
    let failed = group.iter().copied().filter(|at| outcome(*at).exit_status() == 1 && !repaired(*at));
    // The node that refused a packet knows more than those which only saw the refusal pass.
    if let Some(at) = failed.max_by_key(|at| flow(&cluster.nodes, *at).verdict.cause.is_some()) {
        return adopt(cluster, origin, at, ways);
    }
    if answered {
        return delivered(cluster, group, ways);
    }

    let mut unproven = None;
    for index in stranded(ways) {
        match ways[index].last_part().and_then(|at| wire::judge(cluster, group, at)) {
            Some(Absence::Lost(far, evidence)) => return lost_between(cluster, far, evidence, ways, index),
            Some(Absence::Unproven(why)) => drop(unproven.get_or_insert((index, why))),
            None => {}
        }
    }
    let last = group[group.len() - 1];
    let unknown = group.iter().copied().rfind(|at| outcome(*at) == Outcome::Unknown);
    let mut verdict = adopt(cluster, origin, unknown.unwrap_or(last), ways);
    // The far node takes a reply that left for delivered, but the opener never got it.
    if verdict.outcome == Outcome::Delivered
        && let Some(index) = unproven.as_ref().map(|unproven| unproven.0)
    {
        let summary = format!("The {}, and no recording shows it arriving", left(&ways[index]));
        verdict = at_end(&ways[index], index, Outcome::LeftNode, summary);
    }
    verdict.evidence.extend(unproven.map(|unproven| unproven.1));
    verdict
}

/// The ways that end by leaving a node, except those that no one waits for or that a later copy made good.
fn stranded(ways: &[Way]) -> Vec<usize> {
    let made_good = |way: &Way| {
        let kind = |way: &Way| (way.packet.packet_type(), way.packet.direction);
        ways.iter().any(|other| other.parts.len() > way.parts.len() && kind(other) == kind(way))
    };
    let awaited = |way: &Way| !matches!(way.packet.kind(), Some(Kind::Ack | Kind::Fin | Kind::Reset));
    (0..ways.len())
        .filter(|at| ways[*at].packet.fate == Fate::Left && awaited(&ways[*at]) && !made_good(&ways[*at]))
        .collect()
}

/// One node's verdict, pointing into the whole ways.
fn adopt(cluster: &Cluster, origin: FlowAt, at: FlowAt, ways: &[Way]) -> Verdict {
    let mut verdict = flow(&cluster.nodes, at).verdict.clone();
    let found = verdict.place.packet.and_then(|packet| {
        let offset = |way: &Way| way.parts.iter().find(|part| part.0 == (at, packet)).map(|part| part.1);
        ways.iter().enumerate().find_map(|(index, way)| Some((index, offset(way)?)))
    });
    verdict.place.packet = found.map(|found| found.0);
    verdict.place.hop = found.zip(verdict.place.hop).map(|((_, offset), hop)| offset + hop);
    if let Some((index, offset)) = found {
        verdict.last_rule = verdict.last_rule.or_else(|| last_rule(&ways[index].packet.hops[..offset]));
    }
    // A namespace's path means nothing on another node.
    for command in verdict.next.iter_mut().filter(|command| commands::enters_a_namespace(command)) {
        *command += &format!("  # on {}", commands::quoted(&[&cluster.nodes[at.0].name]));
    }
    if at != origin {
        verdict.evidence.push(format!("this is from the recording of {}", cluster.nodes[at.0].name));
    }
    verdict
}

fn delivered(cluster: &Cluster, group: &[FlowAt], ways: &[Way]) -> Verdict {
    let own = adopt(cluster, group[0], group[0], ways);
    let arrived = |way: &Way| way.packet.direction == Direction::Request && way.packet.fate == Fate::Arrived;
    let Some(index) = ways.iter().position(|way| arrived(way) && way.parts.len() > 1) else { return own };
    let mut verdict = at_end(&ways[index], index, Outcome::Delivered, String::new());
    let to = ways[index].packet.hops.last().map(|hop| hop.headers.own().to().to_string()).unwrap_or_default();
    verdict.summary = format!("Delivered to {to} in {}, and the answer came back", verdict.place.namespace);
    let repaired = group.iter().map(|at| flow(&cluster.nodes, *at).verdict.repaired_losses).sum();
    let lost = ways.iter().filter(|way| way.packet.fate == Fate::Dropped).filter_map(|way| {
        let last = way.packet.hops.last()?;
        Some(format!("{} in {}, {}", way.packet.label, last.namespace, last.step))
    });
    Verdict { evidence: lost.collect(), untested: own.untested, repaired_losses: repaired, ..verdict }
}

fn lost_between(cluster: &Cluster, far: usize, evidence: Vec<String>, ways: &mut [Way], index: usize) -> Verdict {
    let way = &mut ways[index];
    let near = way.last_part().map_or(far, |at| at.0.0);
    let (from, to) = (cluster.nodes[near].name.clone(), cluster.nodes[far].name.clone());
    let summary = format!("Lost between {from} and {to}: the {}, and never arrived", left(way));
    let mut verdict = Verdict { evidence, ..at_end(way, index, Outcome::Dropped, summary) };
    if let Some(last) = way.packet.hops.last().cloned() {
        let ip = &last.headers.ip;
        verdict.next.push(format!("ping -c 3 {}   # on the sending node", ip.destination));
        verdict
            .evidence
            .insert(0, format!("on the wire it was {} {} → {}, {} bytes", ip.protocol, ip.from(), ip.to(), ip.length));
        verdict.place.hop = Some(way.packet.hops.len());
        way.packet.hops.push(Hop { step: Step::Wire { from, to }, device: None, basis: Basis::Inferred, ..last });
    }
    way.packet.fate = Fate::Dropped;
    verdict
}

/// `SYN left NAMESPACE by DEVICE`.
fn left(way: &Way) -> String {
    let last = way.packet.hops.last();
    let device = last.and_then(|hop| hop.device.as_ref()).map(|device| format!(" by {}", device.name));
    format!("{} left {}{}", way.packet.label, last.map_or("", |hop| &hop.namespace), device.unwrap_or_default())
}

/// A verdict at the last hop of a way.
fn at_end(way: &Way, index: usize, outcome: Outcome, summary: String) -> Verdict {
    let hops = &way.packet.hops;
    let place = Place {
        namespace: hops.last().map(|hop| hop.namespace.to_string()).unwrap_or_default(),
        device: hops.last().and_then(|hop| hop.device.as_ref()).map(|device| device.name.clone()),
        packet: Some(index),
        hop: hops.len().checked_sub(1),
        ..Place::default()
    };
    Verdict {
        repaired_losses: 0,
        outcome,
        cause: None,
        summary,
        place,
        last_rule: last_rule(hops),
        deciding_rule: None,
        shadowed_rule: None,
        evidence: Vec::new(),
        untested: Vec::new(),
        next: Vec::new(),
    }
}

fn last_rule(hops: &[Hop]) -> Option<PlacedRule> {
    hops.iter().rev().find_map(|hop| match &hop.step {
        Step::Rule { rule } if !rule.rule.policy => {
            Some(PlacedRule { matched: rule.clone(), namespace: hop.namespace.to_string() })
        }
        _ => None,
    })
}
