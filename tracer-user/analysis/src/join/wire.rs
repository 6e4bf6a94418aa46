//! Whether a packet that left one node and is in no other recording was lost between them.
//!
//! Absence proves that only if the other node is the one that it was sent to, would have reported it, and was
//! watching at the time. Where one of these cannot be shown, the answer says which.

use std::net::IpAddr;

use super::clock::span;
use super::crossing::{departure, flow, packet, tuple};
use super::{Cluster, FlowAt, Node, PacketAt};
use crate::report::{Packet, Step, Translation};
use lasthop_model::Mode;
use lasthop_rules::filter::Filter;

/// A packet sent this close to the end of a recording may still have been on its way.
const IN_FLIGHT: i128 = 100_000_000;

pub enum Absence {
    /// The packet never reached the node with this index. The strings are the evidence.
    Lost(usize, Vec<String>),
    /// The packet is missing from the other recordings, and this is why that proves nothing.
    Unproven(String),
}

pub fn judge(cluster: &Cluster, group: &[FlowAt], at: PacketAt) -> Option<Absence> {
    let sent = packet(&cluster.nodes, at);
    departure(sent)?;
    let address = sent.hops.last()?.headers.ip.destination;
    let others = (0..cluster.nodes.len()).filter(|node| *node != at.0.0);
    let mut destination_nodes: Vec<usize> =
        others.clone().filter(|node| is_destination_node(cluster, group, *node, sent)).collect();
    // A cloud routes pod addresses itself, so the frame goes to its router. A pod's packet also leaves like that if
    // the sender has lost its route into a tunnel, and then the sender's own verdict says more.
    let own = &flow(&cluster.nodes, at.0).verdict;
    let by_a_card = sent.hops.last()?.device.as_ref().is_some_and(|device| device.is_card());
    let by_pod_range = destination_nodes.is_empty() && by_a_card && own.cause.is_none();
    if by_pod_range {
        let has_the_pod =
            |node: &usize| cluster.nodes[*node].witness.pod_ranges.iter().any(|range| range.contains(&address));
        destination_nodes.extend(others.filter(has_the_pod));
    }
    Some(match destination_nodes[..] {
        [far] => match prove(cluster, group, at, far) {
            Ok(evidence) if by_pod_range => {
                let routed = format!(
                    "{} routes {address} to its pods; the network must route it there",
                    cluster.nodes[far].name
                );
                Absence::Lost(far, [evidence, vec![routed], own.evidence.clone()].concat())
            }
            Ok(evidence) => Absence::Lost(far, evidence),
            Err(gap) => {
                Absence::Unproven(format!("it is not in the recording of {}, but {gap}", cluster.nodes[far].name))
            }
        },
        [] => Absence::Unproven(format!(
            "it went to {address}, which no other recording shows as its node's or its pods' address"
        )),
        _ => Absence::Unproven(format!("it went to {address}, which several of the recorded nodes hold")),
    })
}

fn is_destination_node(cluster: &Cluster, group: &[FlowAt], node: usize, sent: &Packet) -> bool {
    let Some(last) = sent.hops.last() else { return false };
    let witness = &cluster.nodes[node].witness;
    let gateway = sent.hops.iter().rev().find_map(|hop| match hop.step {
        Step::Route { gateway, .. } => Some(gateway),
        _ => None,
    });
    let parts = group.iter().filter(|at| at.0 == node).flat_map(|at| &flow(&cluster.nodes, *at).packets);
    let destination = last.headers.ip.destination;
    [Some(destination), gateway.flatten()].iter().flatten().any(|address| witness.addresses.contains(address))
        || last.headers.link.is_some_and(|link| witness.macs.contains(&link.destination))
        || parts.filter_map(own_source).any(|source| source == destination)
}

/// The source with which a packet left, if it is its node's own and not one that was merely forwarded.
fn own_source(packet: &Packet) -> Option<IpAddr> {
    departure(packet)?;
    let ours = packet.hops.iter().any(|hop| {
        matches!(
            hop.step,
            Step::Send { .. } | Step::Encapsulate { .. } | Step::Translate { how: Translation::Masquerade, .. }
        )
    });
    packet.hops.last().filter(|_| ours).map(|hop| hop.headers.ip.source)
}

fn prove(cluster: &Cluster, group: &[FlowAt], at: PacketAt, far: usize) -> Result<Vec<String>, String> {
    let (sent, node) = (packet(&cluster.nodes, at), &cluster.nodes[far]);
    let last = sent.hops.last().ok_or("it has no hops")?;
    let knows_flow = group.iter().any(|member| member.0 == far);
    let seen = sent.fingerprints.iter().any(|fingerprint| node.witness.received.contains_key(fingerprint));
    let coverage = &node.report.coverage;
    let gaps = [
        (coverage.incomplete, "that recording is incomplete"),
        (coverage.lost_events > 0, "that recording lost events"),
        (last.headers.encrypted, "it was encrypted, and cannot be known there before it is decrypted"),
        (knows_flow && node.witness.sampled, "that recording leaves out packets of busy flows"),
        (seen, "a packet like it arrived there"),
        (
            !knows_flow && cluster.crossings.arrived.contains(&(far, tuple(last.headers.own()))),
            "other packets with its addresses and ports arrived there",
        ),
    ];
    if let Some((_, gap)) = gaps.iter().find(|gap| gap.0) {
        return Err((*gap).into());
    }
    let watched = if knows_flow { "was following this flow".into() } else { filter_covers(node, last.headers.own())? };
    let clocks = was_recording(cluster, group, at, far)?;
    Ok(vec![
        format!("{} {watched}, lost no events, and saw no copy of this packet", node.name),
        clocks,
        format!("the network between them, or a card or XDP program of {}, discarded it", node.name),
    ])
}

fn filter_covers(node: &Node, ip: &lasthop_model::Ip) -> Result<String, String> {
    match &node.header().mode {
        Mode::Watch { losses: true, .. } => Err("that watch kept only flows that lost a packet".into()),
        Mode::Watch { filter, .. } => match Filter::parse(std::slice::from_ref(filter)) {
            Ok(parsed) if parsed.is_empty() => Ok("was watching all traffic".into()),
            Ok(parsed) if parsed.matches(ip) => Ok(format!("was watching `{filter}`")),
            _ => Err(format!("its filter `{filter}` does not cover {} → {}", ip.from(), ip.to())),
        },
        _ => Err("that is a trace, which follows only its own flows".into()),
    }
}

/// Evidence that the node `far` was recording when some copy of the packet was sent; or else why that cannot be shown.
fn was_recording(cluster: &Cluster, group: &[FlowAt], at: PacketAt, far: usize) -> Result<String, String> {
    let (near, clocks, witness) = (at.0.0, &cluster.clocks, &cluster.nodes[far].witness);
    let calibrated = clocks.calibrated(near, far);
    if cluster.options.overlapping && !calibrated {
        return Ok("it was recording at the time, as the recordings were made together (--overlapping)".into());
    }
    let parts = group.iter().filter(|member| member.0 == far).map(|member| flow(&cluster.nodes, *member).began);
    let followed = parts.map(|began| witness.flow_ends.get(&began).copied().unwrap_or(began)).max();
    let end = i128::from(followed.or(witness.end).ok_or("that recording is incomplete")?) - IN_FLIGHT;
    let sent = &cluster.nodes[near].witness.transmitted;
    let times = packet(&cluster.nodes, at).fingerprints.iter().filter_map(|fingerprint| sent.get(fingerprint));
    let times = times.map(|time| clocks.convert(*time, near, far));
    let miss = times.map(|time| if time < 0 { time } else { (time - end).max(0) }).min_by_key(|miss| miss.abs());
    match (miss.ok_or("the time at which it left is not known")?, calibrated) {
        (0, true) => Ok("it was recording at the time, by clocks set with the packets that both saw".into()),
        (0, false) => {
            Ok("it was recording at the time if the two clocks agree, which no shared packet could check".into())
        }
        (miss, _) => {
            let (what, when) = if miss < 0 { ("began", "after") } else { ("stopped", "before") };
            let unsure = ", by the two clocks; if they are off and both ran at once, add --overlapping";
            Err(format!(
                "it {what} recording {} {when} this was sent{}",
                span(miss),
                if calibrated { "" } else { unsure }
            ))
        }
    }
}
