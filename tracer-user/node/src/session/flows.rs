//! The flows that have no verdict yet, and the bounds on how many there may be.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use lasthop_analysis::report::Analysis;
use lasthop_model::FlowId;
use rustc_hash::FxHashSet;

use super::status::Status;
use crate::capture::Capture;

/// Beyond either of these, new flows are shed whole, and counted.
const MAX_OPEN_FLOWS: usize = 20_000;
const MAX_SIGHTINGS: usize = 2_000_000;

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
    /// The value of [`Capture::learnt`] at its last sighting.
    pub learnt: u64,
    /// When `status` was last computed.
    updated_at: u64,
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
    /// Defer every flow's sightings. Otherwise only those of a flow that continues an earlier one are deferred.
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
                self.shed += u64::from(self.newly_shed.insert(flow));
                return None;
            }
            Entry::Vacant(place) => {
                let deferred = self.defer_all || capture.continues(flow).is_some();
                place.insert(OpenFlow {
                    first: time,
                    last: time,
                    status: None,
                    stale: true,
                    deferred,
                    learnt: 0,
                    updated_at: 0,
                })
            }
        };
        (open.last, open.learnt, open.stale) = (open.last.max(time), self.learnt, true);
        self.sightings += 1;
        Some(open)
    }

    /// Tells the capture to ignore the flows that [`Self::admit`] has shed since the last call.
    pub fn finish_batch(&mut self, capture: &mut Capture) {
        self.newly_shed.drain().for_each(|flow| capture.shed_flow(flow));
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
                (open.status, open.updated_at, open.stale) = (Status::of(sightings), now, false);
            }
        }
    }

    /// Removes a flow. Call it while the analysis still holds the flow's sightings.
    pub fn remove(&mut self, flow: FlowId, analysis: &Analysis) -> Option<OpenFlow> {
        self.sightings -= analysis.sightings(flow).len();
        self.open.remove(&flow)
    }
}
