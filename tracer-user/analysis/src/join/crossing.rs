//! Matches the packets that left one node with the packets that came into another.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{FlowAt, Node, PacketAt};
use crate::report::{Fate, Flow, Packet, Step};
use lasthop_model::{Endpoint, Ip, Protocol};

/// The most arrivals that are tried for one departure. It keeps the join fast on a recording of many identical packets.
const MAX_TRIED: usize = 16;

pub fn flow(nodes: &[Node], (node, flow): FlowAt) -> &Flow {
    &nodes[node].report.flows[flow]
}

pub fn packet(nodes: &[Node], (at, packet): PacketAt) -> &Packet {
    &flow(nodes, at).packets[packet]
}

/// The flow's own header as the packet left the node. None if it did not leave.
pub fn departure(packet: &Packet) -> Option<&Ip> {
    packet.hops.last().filter(|_| packet.fate == Fate::Left).map(|hop| hop.headers.own())
}

/// The flow's own header as the packet came into the node. None if the node itself sent the packet.
pub fn arrival(packet: &Packet) -> Option<&Ip> {
    packet.hops.first().filter(|hop| !matches!(hop.step, Step::Send { .. })).map(|hop| hop.headers.own())
}

pub type Tuple = (Protocol, Endpoint, Endpoint);

pub fn tuple(ip: &Ip) -> Tuple {
    (ip.protocol, ip.from(), ip.to())
}

#[derive(Default)]
pub struct Crossings {
    onward: BTreeMap<PacketAt, BTreeSet<PacketAt>>,
    continued: FxHashSet<PacketAt>,
    /// The addresses and ports of all that came into each node.
    pub arrived: FxHashSet<(usize, Tuple)>,
}

impl Crossings {
    pub fn find(nodes: &[Node]) -> Self {
        let mut all: Vec<PacketAt> = Vec::new();
        for (node, flows) in nodes.iter().map(|node| &node.report.flows).enumerate() {
            for (index, flow) in flows.iter().enumerate() {
                all.extend((0..flow.packets.len()).map(|packet| ((node, index), packet)));
            }
        }
        let mut this = Self::default();
        let mut by_tuple: FxHashMap<Tuple, Vec<PacketAt>> = FxHashMap::default();
        let mut by_fingerprint: FxHashMap<u32, Vec<PacketAt>> = FxHashMap::default();
        for (at, came) in all.iter().filter_map(|at| Some((*at, arrival(packet(nodes, *at))?))) {
            this.arrived.insert((at.0.0, tuple(came)));
            by_tuple.entry(tuple(came)).or_default().push(at);
            packet(nodes, at)
                .fingerprints
                .iter()
                .for_each(|fingerprint| by_fingerprint.entry(*fingerprint).or_default().push(at));
        }

        let (mut linked, mut alike) = (FxHashSet::default(), Vec::new());
        for (from, left) in all.iter().filter_map(|at| Some((*at, departure(packet(nodes, *at))?))) {
            let sent = packet(nodes, from);
            let lists = sent
                .fingerprints
                .iter()
                .map(|fingerprint| by_fingerprint.get(fingerprint))
                .chain([by_tuple.get(&tuple(left))]);
            for &to in lists.flatten().flat_map(|list| list.iter().take(MAX_TRIED)).filter(|to| to.0.0 != from.0.0) {
                let got = packet(nodes, to);
                let Some(came) = arrival(got).filter(|came| came.ttl <= left.ttl) else { continue };
                let same_fingerprint =
                    got.fingerprints.iter().any(|fingerprint| sent.fingerprints.contains(fingerprint));
                let same_addresses = tuple(came) == tuple(left) && got.packet_type() == sent.packet_type();
                let same_sequence = came.tcp().zip(left.tcp()).is_some_and(|(a, b)| (a.seq, a.ack) == (b.seq, b.ack));
                // Two of the three signs are enough, because NAT between the nodes changes the addresses, and a
                // retransmission has another fingerprint.
                if u8::from(same_fingerprint) + u8::from(same_addresses) + u8::from(same_sequence) >= 2 {
                    this.add(from, to);
                    linked.insert((from.0, to.0));
                    linked.insert((to.0, from.0));
                } else if same_addresses {
                    alike.push((from, to));
                }
            }
        }
        // Segmentation and coalescing turn the same data into different packets. So between two flows that already
        // share a packet, equal addresses and an equal type are enough.
        alike.retain(|(from, to)| linked.contains(&(from.0, to.0)) && !this.is_continuation(*to));
        alike.into_iter().for_each(|(from, to)| this.add(from, to));
        this.drop_shortcuts();
        this
    }

    fn add(&mut self, from: PacketAt, to: PacketAt) {
        self.onward.entry(from).or_default().insert(to);
        self.continued.insert(to);
    }

    /// If a packet matches one on a recorded router and one on the node behind that router, keeps only the step to the
    /// router.
    fn drop_shortcuts(&mut self) {
        let before = self.onward.clone();
        for next in self.onward.values_mut() {
            let later: Vec<PacketAt> = next.iter().filter_map(|via| before.get(via)).flatten().copied().collect();
            next.retain(|to| !later.contains(to));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.onward.is_empty()
    }

    pub fn all(&self) -> impl Iterator<Item = (PacketAt, PacketAt)> {
        self.onward.iter().flat_map(|(from, next)| next.iter().map(|to| (*from, *to)))
    }

    pub fn after(&self, from: PacketAt) -> impl Iterator<Item = PacketAt> {
        self.onward.get(&from).into_iter().flatten().copied()
    }

    pub fn is_continuation(&self, packet: PacketAt) -> bool {
        self.continued.contains(&packet)
    }

    /// The flows that share packets, each group in the order in which its first packet met them.
    pub fn groups(&self, nodes: &[Node]) -> Vec<Vec<FlowAt>> {
        let mut neighbours: BTreeMap<FlowAt, BTreeSet<FlowAt>> = BTreeMap::new();
        for (from, to) in self.all() {
            neighbours.entry(from.0).or_default().insert(to.0);
            neighbours.entry(to.0).or_default().insert(from.0);
        }
        let flows =
            nodes.iter().enumerate().flat_map(|(index, node)| (0..node.report.flows.len()).map(move |at| (index, at)));
        let mut flows: Vec<FlowAt> = flows.collect();
        flows.sort_by_key(|flow| self.is_continuation((*flow, 0)));
        let (mut grouped, mut groups) = (FxHashSet::default(), Vec::new());
        for origin in flows {
            let mut group: Vec<FlowAt> = grouped.insert(origin).then_some(origin).into_iter().collect();
            let mut done = 0;
            while let Some(member) = group.get(done) {
                group.extend(neighbours.get(member).into_iter().flatten().filter(|other| grouped.insert(**other)));
                done += 1;
            }
            groups.extend((!group.is_empty()).then_some(group));
        }
        groups
    }
}
