//! Paths across nodes: a packet's hops on one node, a hop for the network between, and its hops on the next node.

use super::crossing::{flow, packet};
use super::{Cluster, FlowAt, PacketAt};
use crate::report::{Hop, Packet, Step};
use lasthop_model::Basis;

/// The most paths that are made of one packet that was sent.
const MAX_PATHS: usize = 16;

/// A packet from its sender to its end.
pub struct JoinedPath {
    pub packet: Packet,
    /// Its part on each node, and the index in `packet.hops` at which that part begins.
    pub parts: Vec<(PacketAt, usize)>,
}

impl JoinedPath {
    pub fn last_part(&self) -> Option<PacketAt> {
        self.parts.last().map(|part| part.0)
    }
}

/// The paths of a group of flows, in the order of their sending. Times count from the start of the first flow.
pub fn joined_paths(cluster: &Cluster, group: &[FlowAt]) -> Vec<JoinedPath> {
    let Cluster { nodes, crossings, .. } = cluster;
    let all = group.iter().flat_map(|at| (0..flow(nodes, *at).packets.len()).map(|index| (*at, index)));
    let mut paths = Vec::new();
    for start in all.filter(|at| !crossings.is_continuation(*at)) {
        let (mut open, limit) = (vec![vec![start]], paths.len() + MAX_PATHS);
        while let Some(chain) = open.pop().filter(|_| paths.len() < limit) {
            let next: Vec<PacketAt> =
                crossings.after(chain[chain.len() - 1]).filter(|to| !chain.contains(to)).collect();
            if next.is_empty() {
                paths.push(concatenate(cluster, group[0], &chain));
            }
            open.extend(next.into_iter().rev().map(|to| [&chain[..], &[to]].concat()));
        }
    }
    if group.len() > 1 {
        paths.sort_by_key(|path| path.packet.hops.first().map(|hop| hop.time));
    }
    paths
}

fn concatenate(cluster: &Cluster, origin: FlowAt, chain: &[PacketAt]) -> JoinedPath {
    let nodes = &cluster.nodes;
    let mut path =
        JoinedPath { packet: Packet { hops: Vec::new(), ..packet(nodes, chain[0]).clone() }, parts: Vec::new() };
    // A node that began to watch in mid-flow may take the replies for the requests.
    let on_origin = chain.iter().find(|at| at.0 == origin);
    path.packet.direction = on_origin.map_or(path.packet.direction, |at| packet(nodes, *at).direction);
    for &at in chain {
        let (part, hops) = (packet(nodes, at), &mut path.packet.hops);
        if let Some((last, previous)) = hops.last().zip(path.parts.last()) {
            let step = Step::Wire { from: nodes[previous.0.0.0].name.clone(), to: nodes[at.0.0].name.clone() };
            hops.push(Hop { step, device: None, basis: Basis::Observed, ..last.clone() });
        }
        path.parts.push((at, hops.len()));
        let began =
            cluster.clocks.convert(flow(nodes, at.0).began, at.0.0, origin.0) - i128::from(flow(nodes, origin).began);
        for hop in &part.hops {
            let time = u64::try_from(began + i128::from(hop.time)).unwrap_or(0);
            hops.push(Hop { time: time.max(hops.last().map_or(0, |last| last.time)), ..hop.clone() });
        }
        (path.packet.count, path.packet.fate) = (path.packet.count.min(part.count), part.fate);
    }
    path
}
