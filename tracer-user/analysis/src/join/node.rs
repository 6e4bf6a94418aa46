//! One node's side of a join.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::report::{self, Flow, Report};
use lasthop_model::{Answer, FlowId, Header, Mac, Record, Stage};

/// What a join needs from a recording that its report does not keep.
#[derive(Debug, Default)]
pub struct Witness {
    /// The addresses of the node's devices. Dummy devices are left out, because they hold Service addresses, which
    /// every node has.
    pub(super) addresses: FxHashSet<IpAddr>,
    pub(super) pod_ranges: Vec<IpNet>,
    pub(super) macs: FxHashSet<Mac>,
    /// By fingerprint: when a packet was first received, and when it was last transmitted.
    pub(super) received: FxHashMap<u32, u64>,
    pub(super) transmitted: FxHashMap<u32, u64>,
    /// Some flow was too busy for each of its packets to be reported.
    pub(super) sampled: bool,
    pub(super) end: Option<u64>,
    /// The time at which each flow got its verdict, keyed by the time at which it began. A watch may not record what a
    /// connection does after its verdict.
    pub(super) flow_ends: FxHashMap<u64, u64>,
    open: FxHashMap<FlowId, u64>,
}

impl Witness {
    pub fn see(&mut self, record: &Record) {
        if let Record::Sighting(sighting) = record {
            self.open.entry(sighting.flow).or_insert(sighting.time);
        }
        match record {
            Record::FlowEnd { flow, time } => self.flow_ends.extend(self.open.remove(flow).map(|began| (began, *time))),
            Record::Sighting(sighting) => match sighting.stage {
                Stage::Receive { .. } => drop(self.received.entry(sighting.state.fingerprint).or_insert(sighting.time)),
                Stage::Transmit => drop(self.transmitted.insert(sighting.state.fingerprint, sighting.time)),
                Stage::Unreported => self.sampled = true,
                _ => {}
            },
            Record::Fact(fact) => {
                if let Some(Answer::PodRangesIn(ranges)) = &fact.answer {
                    self.pod_ranges.clone_from(ranges);
                }
                if let Some(Answer::LinkAt(Some(link))) = &fact.answer
                    && link.kind.as_deref() != Some("dummy")
                {
                    self.addresses.extend(link.addresses.iter().map(|net| net.addr()).filter(|ip| !ip.is_loopback()));
                    self.macs.extend(link.mac.filter(|mac| *mac != Mac::default()));
                }
            }
            Record::End(end) => self.end = Some(end.time),
            _ => {}
        }
    }
}

pub struct Node {
    /// Its host's name, unless another has the same.
    pub(super) name: String,
    file: String,
    header: Header,
    pub(super) report: Report,
    pub(super) witness: Witness,
}

impl Node {
    pub fn new(file: String, header: Header, report: Report, witness: Witness) -> Self {
        Self { name: header.host.clone(), file, header, report, witness }
    }

    pub(super) fn header(&self) -> &Header {
        &self.header
    }
}

/// Two recordings that were made on one kernel hold the same flow twice. It is kept only in the first.
pub(super) fn remove_duplicate_flows(nodes: &mut [Node]) {
    let identity = |host: &str, flow: &Flow| {
        let packet = flow.packets.first()?;
        let first = packet.hops.first()?;
        let start = (first.namespace.clone(), first.headers.clone(), first.step.clone());
        Some((host.to_owned(), *packet.fingerprints.first()?, start, packet.hops.len()))
    };
    let mut known = FxHashMap::default();
    for (index, node) in nodes.iter_mut().enumerate() {
        let host = &node.header.host;
        let mut flows: Vec<(usize, Flow)> = std::mem::take(&mut node.report.flows).into_iter().enumerate().collect();
        flows.retain(|(_, flow)| identity(host, flow).is_none_or(|key| *known.entry(key).or_insert(index) == index));
        node.report.flows = report::rearrange(flows);
    }
}

/// Gives nodes, and namespaces on different nodes, different names.
pub(super) fn disambiguate_names(nodes: &mut [Node]) {
    let hosts: Vec<String> = nodes.iter().map(|node| node.header.host.clone()).collect();
    let mut nodes_with_name: FxHashMap<Arc<str>, FxHashSet<usize>> = FxHashMap::default();
    for (index, node) in nodes.iter_mut().enumerate() {
        if hosts.iter().filter(|host| **host == node.name).count() > 1 {
            node.name = node.file.clone();
        }
        for hop in node.report.flows.iter().flat_map(|flow| &flow.packets).flat_map(|packet| &packet.hops) {
            nodes_with_name.entry(hop.namespace.clone()).or_default().insert(index);
        }
    }
    for Node { name: node, header, report, .. } in nodes {
        let qualified = |name: &str| {
            nodes_with_name.get(name).filter(|nodes_with_name| nodes_with_name.len() > 1)?;
            Some(if name == header.host { node.clone() } else { format!("{name} on {node}") })
        };
        for flow in &mut report.flows {
            for hop in flow.packets.iter_mut().flat_map(|packet| &mut packet.hops) {
                hop.namespace = qualified(&hop.namespace).map_or(hop.namespace.clone(), Arc::from);
            }
            let verdict = &mut flow.verdict;
            let rules = [&mut verdict.last_rule, &mut verdict.deciding_rule, &mut verdict.shadowed_rule];
            for name in
                rules.into_iter().flatten().map(|rule| &mut rule.namespace).chain([&mut verdict.place.namespace])
            {
                *name = qualified(name).unwrap_or(name.clone());
            }
        }
    }
}
