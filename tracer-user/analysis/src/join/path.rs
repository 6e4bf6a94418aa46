//! Whole ways: each packet's hops on one node, the wire, and its hops on the next.

use super::crossing::{flow, packet};
use super::{Cluster, FlowAt, PacketAt};
use crate::report::{Hop, Packet, Step};
use lasthop_model::Basis;

/// The most ways made of one packet that was sent.
const MAX_WAYS: usize = 16;

/// A packet from its sender to its end.
pub struct Way {
    pub packet: Packet,
    /// Its part on each node, and the index in `packet.hops` at which that part begins.
    pub parts: Vec<(PacketAt, usize)>,
}

impl Way {
    pub fn last_part(&self) -> Option<PacketAt> {
        self.parts.last().map(|part| part.0)
    }
}

/// The ways of a group of flows, in the order of their sending. Times count from the start of the first flow.
pub fn ways(cluster: &Cluster, group: &[FlowAt]) -> Vec<Way> {
    let Cluster { nodes, crossings, .. } = cluster;
    let all = group.iter().flat_map(|at| (0..flow(nodes, *at).packets.len()).map(|index| (*at, index)));
    let mut ways = Vec::new();
    for start in all.filter(|at| !crossings.is_continuation(*at)) {
        let (mut open, limit) = (vec![vec![start]], ways.len() + MAX_WAYS);
        while let Some(chain) = open.pop().filter(|_| ways.len() < limit) {
            let next: Vec<PacketAt> =
                crossings.after(chain[chain.len() - 1]).filter(|to| !chain.contains(to)).collect();
            if next.is_empty() {
                ways.push(lay(cluster, group[0], &chain));
            }
            open.extend(next.into_iter().rev().map(|to| [&chain[..], &[to]].concat()));
        }
    }
    if group.len() > 1 {
        ways.sort_by_key(|way| way.packet.hops.first().map(|hop| hop.time));
    }
    ways
}

fn lay(cluster: &Cluster, origin: FlowAt, chain: &[PacketAt]) -> Way {
    let nodes = &cluster.nodes;
    let mut way = Way { packet: Packet { hops: Vec::new(), ..packet(nodes, chain[0]).clone() }, parts: Vec::new() };
    // A node that began to watch in mid-flow may take the replies for the requests.
    let on_origin = chain.iter().find(|at| at.0 == origin);
    way.packet.direction = on_origin.map_or(way.packet.direction, |at| packet(nodes, *at).direction);
    for &at in chain {
        let (part, hops) = (packet(nodes, at), &mut way.packet.hops);
        if let Some((last, previous)) = hops.last().zip(way.parts.last()) {
            let step = Step::Wire { from: nodes[previous.0.0.0].name.clone(), to: nodes[at.0.0].name.clone() };
            hops.push(Hop { step, device: None, basis: Basis::Observed, ..last.clone() });
        }
        way.parts.push((at, hops.len()));
        let began =
            cluster.clocks.convert(flow(nodes, at.0).began, at.0.0, origin.0) - i128::from(flow(nodes, origin).began);
        for hop in &part.hops {
            let time = u64::try_from(began + i128::from(hop.time)).unwrap_or(0);
            hops.push(Hop { time: time.max(hops.last().map_or(0, |last| last.time)), ..hop.clone() });
        }
        (way.packet.count, way.packet.fate) = (way.packet.count.min(part.count), part.fate);
    }
    way
}
