//! The flows that have no verdict yet, and the bounds on how many there may be.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use lasthop_analysis::report::Analysis;
use lasthop_model::{FlowId, Observed, Sighting, TcpFlags, Transport};
use rustc_hash::FxHashSet;

use super::clock::{MILLISECOND, SECOND};
use super::links::{Links, OpenFlows};
use super::status::Status;
use crate::capture::Capture;

/// Beyond either of these, new flows are shed whole, and counted.
const MAX_OPEN_FLOWS: usize = 20_000;
const MAX_SIGHTINGS: usize = 2_000_000;
/// A server's flow may show whose it is only with its request, after a SYN that was sent three times.
const UNLINKED_LIFE: u64 = 4 * SECOND;

#[derive(Debug)]
pub struct OpenFlow {
    /// The time of its first sighting.
    pub first: u64,
    /// The time of its last sighting.
    pub last: u64,
    pub status: Option<Status>,
    /// It has sightings that `status` does not yet take into account.
    pub stale: bool,
    /// Its sightings are written to the recording only when it ends, and only if it is reported.
    pub deferred: bool,
    /// It is followed only because a server opened it, and is reported only as part of another flow's story.
    pub unselected: bool,
    /// The value of [`Capture::learnt`] at its last sighting.
    pub learnt: u64,
    /// When `status` was last computed.
    updated_at: u64,
    sightings: usize,
}

/// The moment from which new flows are no part of the session.
#[derive(Clone, Copy)]
struct Stopped {
    time: u64,
    shed_by_probes: u64,
}

#[derive(Default)]
pub struct Flows {
    pub open: BTreeMap<FlowId, OpenFlow>,
    pub links: Links,
    /// Defer every flow's sightings. Otherwise only those of an unselected flow are, or of one that continues another.
    pub defer_all: bool,
    /// How many flows the session has shed. The probes keep a count of their own.
    pub shed: u64,
    stopped: Option<Stopped>,
    /// The flows that were shed in this batch of events. The capture has yet to be told to ignore them.
    newly_shed: FxHashSet<FlowId>,
    /// How many sightings the open flows have in all.
    sightings: usize,
    /// The value of [`Capture::learnt`] for this batch of events.
    learnt: u64,
}

impl Flows {
    pub fn start_batch(&mut self, capture: &Capture) {
        self.learnt = capture.learnt();
    }

    /// Counts a sighting, and opens its flow if that is new. Returns None if the flow is not followed.
    pub fn admit(&mut self, flow: FlowId, time: u64, capture: &Capture) -> Option<&OpenFlow> {
        let is_full = self.open.len() >= MAX_OPEN_FLOWS || self.sightings >= MAX_SIGHTINGS;
        let open = match self.open.entry(flow) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(_) if self.stopped.is_some_and(|stopped| time > stopped.time) => return None,
            Entry::Vacant(_) if is_full || self.newly_shed.contains(&flow) => {
                self.shed += u64::from(self.newly_shed.insert(flow) && !capture.is_unselected(flow));
                return None;
            }
            Entry::Vacant(place) => {
                let unselected = capture.is_unselected(flow);
                let deferred = self.defer_all || unselected || capture.continues(flow).is_some();
                place.insert(OpenFlow {
                    first: time,
                    last: time,
                    status: None,
                    stale: true,
                    deferred,
                    unselected,
                    learnt: 0,
                    updated_at: 0,
                    sightings: 0,
                })
            }
        };
        (open.last, open.learnt, open.stale) = (open.last.max(time), self.learnt, true);
        open.unselected = open.unselected && capture.is_unselected(flow);
        open.sightings += 1;
        self.sightings += 1;
        Some(open)
    }

    /// Tells the capture to ignore the flows that [`Self::admit`] has shed since the last call, and updates the links.
    pub fn finish_batch(&mut self, capture: &mut Capture, analysis: &Analysis) {
        self.newly_shed.drain().for_each(|flow| capture.shed_flow(flow));
        let open = Lookup { open: &self.open, analysis };
        capture.take_activity().into_iter().for_each(|activity| self.links.take(activity, &open));
    }

    /// Whether it stands alone, or begins a story. Any other flow ends with the one that it is linked to.
    pub fn is_root(&self, flow: FlowId) -> bool {
        self.open.get(&flow).is_some_and(|open| !open.unselected) && self.links.parent(flow).is_none()
    }

    /// A flow, and all the flows that are linked to it directly or through others.
    pub fn story(&self, root: FlowId) -> Vec<(FlowId, &OpenFlow)> {
        let mut story = Vec::from_iter(self.open.get(&root).map(|open| (root, open)));
        let mut next = 0;
        while let Some(&(flow, _)) = story.get(next) {
            story.extend(self.links.onward(flow).filter_map(|onward| Some((onward, self.open.get(&onward)?))));
            next += 1;
        }
        story
    }

    /// The unselected flows that are part of no story, and will not come to be.
    pub fn strangers(&self, now: u64) -> Vec<FlowId> {
        let is_spent = |open: &OpenFlow| {
            let closed =
                open.status.is_some_and(|status| status.closed) && now.saturating_sub(open.last) > 50 * MILLISECOND;
            closed || now.saturating_sub(open.first) > UNLINKED_LIFE
        };
        let spent = self.open.iter().filter(|(_, open)| open.unselected && is_spent(open)).map(|(&flow, _)| flow);
        spent.filter(|&flow| !self.links.ancestry(flow).any(|ancestor| self.is_root(ancestor))).collect()
    }

    /// From now on, a new flow is neither followed nor counted as shed. Returns the time.
    pub fn stop_admitting(&mut self, capture: &Capture) -> u64 {
        self.stopped.insert(Stopped { time: capture.now(), shed_by_probes: capture.shed() }).time
    }

    /// How many flows the session and the probes have shed between them.
    pub fn total_shed(&self, capture: &Capture) -> u64 {
        self.shed + self.stopped.map_or_else(|| capture.shed(), |stopped| stopped.shed_by_probes)
    }

    /// Recomputes each stale status. That takes longer the longer a flow is, so a long flow is updated less often,
    /// unless `all` is set.
    pub fn update_statuses(&mut self, analysis: &Analysis, now: u64, all: bool) {
        const INTERVAL_PER_SIGHTING: u64 = 2_000;
        for (&flow, open) in self.open.iter_mut().filter(|(_, open)| open.stale) {
            let sightings = analysis.sightings(flow);
            if all || now.saturating_sub(open.updated_at) >= sightings.len() as u64 * INTERVAL_PER_SIGHTING {
                (open.status, open.updated_at, open.stale) =
                    (Status::of(sightings, analysis.observations(flow)), now, false);
            }
        }
    }

    pub fn remove(&mut self, flow: FlowId) -> Option<OpenFlow> {
        self.links.remove(flow);
        self.open.remove(&flow).inspect(|open| self.sightings -= open.sightings)
    }
}

struct Lookup<'a> {
    open: &'a BTreeMap<FlowId, OpenFlow>,
    analysis: &'a Analysis,
}

impl OpenFlows for Lookup<'_> {
    fn is_unselected(&self, flow: FlowId) -> Option<bool> {
        self.open.get(&flow).map(|open| open.unselected)
    }

    fn was_answered(&self, flow: FlowId, from: u64, until: u64) -> bool {
        // A TLS server sends session tickets after it has read the request, and they look like any answer.
        let is_tls = self.analysis.observations(flow).iter().any(|one| one.what == Observed::TlsHello);
        let answers = |sighting: &Sighting| match sighting.headers.own().transport {
            Transport::Tcp(tcp) => {
                (tcp.payload > 0 && !is_tls) || tcp.flags.has(TcpFlags::FIN) || tcp.flags.has(TcpFlags::RST)
            }
            _ => true,
        };
        let mut replies = self.analysis.sightings(flow).iter().filter(|sighting| sighting.direction.is_reply());
        replies.any(|reply| (from..until).contains(&reply.time) && answers(reply))
    }

    fn begins_at_the_server(&self, onward: FlowId, flow: FlowId) -> bool {
        let sightings = self.analysis.sightings(flow);
        let at_the_server = sightings.iter().find(|sighting| sighting.direction.is_reply()).or(sightings.last());
        at_the_server.zip(self.analysis.sightings(onward).first()).is_some_and(|(a, b)| a.namespace == b.namespace)
    }
}
