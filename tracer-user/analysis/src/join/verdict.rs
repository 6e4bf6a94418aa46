//! One verdict from those of the nodes that a flow passed.

use super::crossing::flow;
use super::path::{JoinedPath, joined_paths};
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
    let mut paths = joined_paths(cluster, group);
    let mut verdict = decide(cluster, group, &mut paths);
    // Only the client's node knows what the client got. The server's node may know more of why it got nothing.
    if verdict.failed_answer().is_none() || origin.verdict.failed_answer().is_none() {
        verdict.answer =
            origin.verdict.answer.clone().or(verdict.answer.filter(|_| origin.verdict.outcome == Outcome::Delivered));
    }
    let mut request = origin.request.clone();
    request.served_by = parts().rev().find_map(|part| part.request.served_by.clone());
    Flow {
        original: origin.original.clone(),
        began: u64::try_from(cluster.clocks.convert(origin.began, group[0].0, 0)).unwrap_or(0),
        service: parts().find_map(|part| part.service.clone()),
        backend: parts().rev().find_map(|part| part.backend.clone()),
        verdict,
        packets: paths.into_iter().map(|path| path.packet).collect(),
        request,
    }
}

fn decide(cluster: &Cluster, group: &[FlowAt], paths: &mut [JoinedPath]) -> Verdict {
    let outcome = |at: FlowAt| flow(&cluster.nodes, at).verdict.outcome;
    let (origin, answered) = (group[0], outcome(group[0]) == Outcome::Delivered);

    // If the client saw the handshake succeed, then a SYN or SYN-ACK that another node dropped was retransmitted after
    // that node stopped recording.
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
        return verdict_of_node(cluster, origin, at, paths);
    }
    if answered {
        return delivered(cluster, group, paths);
    }

    let mut unproven = None;
    for index in unarrived(paths) {
        match paths[index].last_part().and_then(|at| wire::judge(cluster, group, at)) {
            Some(Absence::Lost(far, evidence)) => return lost_between(cluster, far, evidence, paths, index),
            Some(Absence::Unproven(why)) => drop(unproven.get_or_insert((index, why))),
            None => {}
        }
    }
    let last = group[group.len() - 1];
    let unknown = group.iter().copied().rfind(|at| outcome(*at) == Outcome::Unknown);
    let mut verdict = verdict_of_node(cluster, origin, unknown.unwrap_or(last), paths);
    // The server's node calls a flow delivered once its reply has left. But the client's node never saw that reply.
    if verdict.outcome == Outcome::Delivered
        && let Some(index) = unproven.as_ref().map(|unproven| unproven.0)
    {
        let summary = format!("The {}, and no recording shows it arriving", left(&paths[index]));
        verdict = at_end(&paths[index], index, Outcome::LeftNode, summary);
    }
    verdict.evidence.extend(unproven.map(|unproven| unproven.1));
    verdict
}

/// The indices of the paths that leave a node and arrive at no other. Left out are packets that nobody waits for, and
/// those of which a retransmission got further.
fn unarrived(paths: &[JoinedPath]) -> Vec<usize> {
    let resent_further = |path: &JoinedPath| {
        let kind = |path: &JoinedPath| (path.packet.packet_type(), path.packet.direction);
        paths.iter().any(|other| other.parts.len() > path.parts.len() && kind(other) == kind(path))
    };
    let awaited = |path: &JoinedPath| !matches!(path.packet.kind(), Some(Kind::Ack | Kind::Fin | Kind::Reset));
    (0..paths.len())
        .filter(|at| paths[*at].packet.fate == Fate::Left && awaited(&paths[*at]) && !resent_further(&paths[*at]))
        .collect()
}

/// One node's verdict, with its indices of packet and hop changed to those in the joined paths.
fn verdict_of_node(cluster: &Cluster, origin: FlowAt, at: FlowAt, paths: &[JoinedPath]) -> Verdict {
    let mut verdict = flow(&cluster.nodes, at).verdict.clone();
    let found = verdict.place.packet.and_then(|packet| {
        let offset = |path: &JoinedPath| path.parts.iter().find(|part| part.0 == (at, packet)).map(|part| part.1);
        paths.iter().enumerate().find_map(|(index, path)| Some((index, offset(path)?)))
    });
    verdict.place.packet = found.map(|found| found.0);
    verdict.place.hop = found.zip(verdict.place.hop).map(|((_, offset), hop)| offset + hop);
    if let Some((index, offset)) = found {
        verdict.last_rule = verdict.last_rule.or_else(|| last_rule(&paths[index].packet.hops[..offset]));
    }
    // A namespace's file under /proc or /run exists only on its own node, so the command must say where to run it.
    for command in verdict.next.iter_mut().filter(|command| commands::enters_a_namespace(command)) {
        *command += &format!("  # on {}", commands::quoted(&[&cluster.nodes[at.0].name]));
    }
    if at != origin {
        verdict.evidence.push(format!("this is from the recording of {}", cluster.nodes[at.0].name));
    }
    verdict
}

fn delivered(cluster: &Cluster, group: &[FlowAt], paths: &[JoinedPath]) -> Verdict {
    let failure = |at: &FlowAt| flow(&cluster.nodes, *at).verdict.failed_answer().map(|answer| answer.kind);
    if let Some(kind) = failure(&group[0]) {
        let agrees = |at: &&FlowAt| {
            failure(at) == Some(kind) && flow(&cluster.nodes, **at).verdict.outcome == Outcome::Delivered
        };
        return verdict_of_node(cluster, group[0], *group.iter().rfind(agrees).unwrap_or(&group[0]), paths);
    }
    // The node of the end that closed early may be the only one to know.
    if let Some(&at) = group.iter().find(|at| flow(&cluster.nodes, **at).verdict.closed_early()) {
        return verdict_of_node(cluster, group[0], at, paths);
    }
    let own = verdict_of_node(cluster, group[0], group[0], paths);
    let arrived = |path: &JoinedPath| path.packet.direction == Direction::Request && path.packet.fate == Fate::Arrived;
    let Some(index) = paths.iter().position(|path| arrived(path) && path.parts.len() > 1) else { return own };
    let mut verdict = at_end(&paths[index], index, Outcome::Delivered, String::new());
    let to = paths[index].packet.hops.last().map(|hop| hop.headers.own().to().to_string()).unwrap_or_default();
    verdict.summary = format!("Delivered to {to} in {}, and the answer came back", verdict.place.namespace);
    let repaired = group.iter().map(|at| flow(&cluster.nodes, *at).verdict.repaired_losses).sum();
    let lost = paths.iter().filter(|path| path.packet.fate == Fate::Dropped).filter_map(|path| {
        let last = path.packet.hops.last()?;
        Some(format!("{} in {}, {}", path.packet.label, last.namespace, last.step))
    });
    Verdict { evidence: lost.collect(), untested: own.untested, repaired_losses: repaired, ..verdict }
}

fn lost_between(
    cluster: &Cluster,
    far: usize,
    evidence: Vec<String>,
    paths: &mut [JoinedPath],
    index: usize,
) -> Verdict {
    let path = &mut paths[index];
    let near = path.last_part().map_or(far, |at| at.0.0);
    let (from, to) = (cluster.nodes[near].name.clone(), cluster.nodes[far].name.clone());
    let summary = format!("Lost between {from} and {to}: the {}, and never arrived", left(path));
    let mut verdict = Verdict { evidence, ..at_end(path, index, Outcome::Dropped, summary) };
    if let Some(last) = path.packet.hops.last().cloned() {
        let ip = &last.headers.ip;
        verdict.next.push(format!("ping -c 3 {}   # on the sending node", ip.destination));
        verdict
            .evidence
            .insert(0, format!("on the wire it was {} {} → {}, {} bytes", ip.protocol, ip.from(), ip.to(), ip.length));
        verdict.place.hop = Some(path.packet.hops.len());
        path.packet.hops.push(Hop { step: Step::Wire { from, to }, device: None, basis: Basis::Inferred, ..last });
    }
    path.packet.fate = Fate::Dropped;
    verdict
}

/// `SYN left NAMESPACE by DEVICE`.
fn left(path: &JoinedPath) -> String {
    let last = path.packet.hops.last();
    let device = last.and_then(|hop| hop.device.as_ref()).map(|device| format!(" by {}", device.name));
    format!("{} left {}{}", path.packet.label, last.map_or("", |hop| &hop.namespace), device.unwrap_or_default())
}

/// A verdict at the last hop of a path.
fn at_end(path: &JoinedPath, index: usize, outcome: Outcome, summary: String) -> Verdict {
    let hops = &path.packet.hops;
    let place = Place {
        namespace: hops.last().map(|hop| hop.namespace.to_string()).unwrap_or_default(),
        device: hops.last().and_then(|hop| hop.device.as_ref()).map(|device| device.name.clone()),
        packet: Some(index),
        hop: hops.len().checked_sub(1),
        ..Place::default()
    };
    Verdict { place, last_rule: last_rule(hops), ..Verdict::without_packet(outcome, summary) }
}

fn last_rule(hops: &[Hop]) -> Option<PlacedRule> {
    hops.iter().rev().find_map(|hop| match &hop.step {
        Step::Rule { rule } if !rule.rule.policy => {
            Some(PlacedRule::new(rule.clone(), hop.namespace.to_string(), &hop.headers))
        }
        _ => None,
    })
}
