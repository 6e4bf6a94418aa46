//! The flows of one recording, in groups that no comparison can tell apart.
//!
//! Flows are added one at a time and not kept, so memory grows with the number of different destinations and paths,
//! and not with the number of flows.

use std::sync::Arc;

use lasthop_model::{Direction, Endpoint, Header};
use rustc_hash::FxHashMap;

use super::Options;
use super::key::{Normalizer, hash};
use super::path::Path;
use crate::journey::Kind;
use crate::report::{Flow, Outcome, Packet};

/// The indexes of the packets that are always compared: the first each way, and then the first data each way.
/// Acknowledgements and closings vary with timing, so they count only if they are lost. An outlined packet has no path.
pub(super) fn compared_packets(flow: &Flow) -> [Option<usize>; 4] {
    let first = |direction, data: bool| {
        let fits = |packet: &Packet| packet.direction == direction && (!data || packet.kind() == Some(Kind::Data));
        flow.packets.iter().position(fits).filter(|&at| !flow.packets[at].is_outlined())
    };
    let (request, reply) = (Direction::Request, Direction::Reply);
    [first(request, false), first(reply, false), first(request, true), first(reply, true)]
}

/// All of a flow that decides whether it equals another.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Profile {
    pub protocol: String,
    pub destination: Option<Endpoint>,
    pub service: Option<String>,
    pub backend: Option<String>,
    pub outcome: Outcome,
    pub cause: Option<String>,
    /// How the request failed, if it did so though it was delivered.
    pub failure: Option<String>,
    /// The hash of the [`Path`] of each of the [`compared_packets`].
    pub paths: [Option<u64>; 4],
}

pub(super) struct Group {
    pub profile: Arc<Profile>,
    /// When the flow began that was added first.
    pub began: u64,
    pub flows: u64,
}

/// One side of a comparison.
pub struct Catalog {
    pub(super) normalizer: Normalizer,
    pub(super) groups: Vec<Group>,
    pub(super) group_of: FxHashMap<Arc<Profile>, usize>,
    /// By their hash.
    pub(super) paths: FxHashMap<u64, Path>,
    pub(super) flows: u64,
    /// Some flow has packets whose paths were not recorded.
    pub(super) has_outlines: bool,
}

impl Catalog {
    /// For flows that come from the recordings `own`, and will be compared with those of `other`.
    pub fn new(own: &[Header], other: &[Header], options: Options) -> Self {
        let coarse = !own.iter().map(|header| header.probes).eq(other.iter().map(|header| header.probes));
        let hosts = own.iter().map(|header| header.host.clone()).collect();
        let normalizer = Normalizer { hosts, strict: options.strict, coarse };
        Self {
            normalizer,
            groups: Vec::new(),
            group_of: FxHashMap::default(),
            paths: FxHashMap::default(),
            flows: 0,
            has_outlines: false,
        }
    }

    /// Returns the number of the flow's group. Groups are numbered from 0, in the order of their first flows.
    pub fn add(&mut self, flow: &Flow) -> usize {
        let paths = compared_packets(flow).map(|packet| {
            let path = Path::of(&flow.packets[packet?], &self.normalizer);
            let id = hash(&path);
            self.paths.entry(id).or_insert(path);
            Some(id)
        });
        let profile = Arc::new(Profile {
            protocol: flow.original.protocol.clone(),
            destination: flow.original.to(),
            service: flow.service.clone(),
            backend: flow.backend.clone(),
            outcome: flow.verdict.outcome,
            cause: flow.verdict.cause.clone(),
            failure: flow.verdict.failure(),
            paths,
        });
        let group = *self.group_of.entry(profile.clone()).or_insert(self.groups.len());
        if group == self.groups.len() {
            self.groups.push(Group { profile, began: flow.began, flows: 0 });
        }
        self.groups[group].flows += 1;
        self.flows += 1;
        self.has_outlines |= flow.packets.iter().any(Packet::is_outlined);
        group
    }
}
