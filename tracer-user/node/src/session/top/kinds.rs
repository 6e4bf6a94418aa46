//! The kinds of loss so far, each with its count and its best example.

use std::collections::BTreeMap;
use std::sync::Arc;

use lasthop_analysis::report::{Coverage, Flow};
use lasthop_analysis::top::{Count, Kind, Losses, Row};
use lasthop_model::{Basis, Record};
use rustc_hash::FxHashSet;

use super::Snapshot;
use crate::capture::Trip;
use crate::session::clock::SECOND;

/// Beyond so many, a kind that has not been seen for a while makes room, or else the new one is not examined.
const MAX_KINDS: usize = 256;
const FORGOTTEN_AFTER: u64 = 600 * SECOND;
/// If a loss at one place has more destinations than this, the further ones are one kind.
const MAX_ADDRESSES: usize = 16;
/// A recording gets no more examples than this.
const MAX_RECORDED: usize = 4096;
const RATE_SECONDS: usize = 10;

pub type KindId = u64;

pub struct Counted {
    /// As a lost packet alone shows it. A later one that shows the same is counted here.
    inferred: Kind,
    /// As it is best explained.
    pub kind: Kind,
    pub example: Arc<Flow>,
    /// Those of the example, until they have been handed on.
    records: Vec<Record>,
    pub basis: Basis,
    pub recovers: bool,
    /// The latest loss, which tells what to observe.
    pub latest: Trip,
    /// Its pod is the client, so that another client's loss is of another kind.
    pub is_of_a_client: bool,
    pub last_seen: u64,
    /// The earliest time at which a loss is a reason to observe, and how often that has failed.
    pub next_look: u64,
    pub failed_looks: u32,
    /// A retry has been observed, and no rule was to blame. Only a flow's first packet shows its nat rules.
    pub awaits_a_first_try: bool,
    flows: u64,
    estimated: u64,
    first_seen: u64,
    /// The flows of the latest seconds, each with its second.
    recent: [(u64, u64); RATE_SECONDS],
}

impl Counted {
    /// Takes an observed flow for its example.
    pub fn explain(&mut self, example: Flow, records: Vec<Record>, service: Option<String>) {
        let observed = Kind::of(&example);
        // A flow that was followed only from behind its translation names no Service.
        let service = service.or(self.kind.service.take());
        let address = observed.address.clone().filter(|_| service.is_none() && self.kind.address.is_some());
        self.kind = Kind { service, address, pod: self.kind.pod.take(), ..observed };
        (self.example, self.records, self.basis, self.recovers) = (Arc::new(example), records, Basis::Observed, false);
    }

    fn row(&self, now: u64) -> Row {
        let second = now / SECOND;
        let recent = self.recent.iter().filter(|(at, _)| second - at < RATE_SECONDS as u64).map(|(_, flows)| flows);
        let since = (second + 1).saturating_sub(RATE_SECONDS as u64) * SECOND;
        let seconds = (now - since.max(self.first_seen).min(now)).max(SECOND) as f64 / SECOND as f64;
        let Self { flows, estimated, basis, recovers, .. } = *self;
        let (rate, last_seen) = (recent.sum::<u64>() as f64 / seconds, now.saturating_sub(self.last_seen) / SECOND);
        let rate = (rate * 100.0).round() / 100.0;
        let count = Count { flows, estimated, rate, last_seen, kind: self.kind.clone(), basis, recovers, node: None };
        Row { count, example: self.example.clone() }
    }
}

#[derive(Default)]
pub struct Kinds {
    pub all: BTreeMap<KindId, Counted>,
    /// Since the last snapshot.
    pub has_changed: bool,
    last_id: KindId,
    unexamined: u64,
    /// The flows of the kinds that made room.
    forgotten: u64,
    recorded: FxHashSet<Kind>,
}

impl Kinds {
    /// The id of a kind, which is added unless it is known. None if there is no room for it.
    pub fn id(
        &mut self,
        mut kind: Kind,
        (example, records): (Flow, Vec<Record>),
        trip: &Trip,
        now: u64,
    ) -> Option<KindId> {
        let known = |kind: &Kind| self.all.iter().find(|(_, counted)| counted.inferred == *kind).map(|(id, _)| *id);
        let anywhere = |kind: &Kind| Kind { address: None, ..kind.clone() };
        if known(&kind).is_none()
            && self.all.values().filter(|other| anywhere(&other.inferred) == anywhere(&kind)).count() >= MAX_ADDRESSES
        {
            kind.address = None;
        }
        if let Some(id) = known(&kind) {
            return Some(id);
        }
        if self.all.len() >= MAX_KINDS {
            let (&oldest, _) = self
                .all
                .iter()
                .min_by_key(|(_, counted)| counted.last_seen)
                .filter(|(_, oldest)| now - oldest.last_seen > FORGOTTEN_AFTER)?;
            self.forgotten += self.all.remove(&oldest)?.flows;
        }
        let counted = Counted {
            inferred: kind.clone(),
            kind,
            example: Arc::new(example),
            records,
            basis: Basis::Inferred,
            recovers: false,
            latest: trip.clone(),
            is_of_a_client: false,
            last_seen: now,
            next_look: 0,
            failed_looks: 0,
            awaits_a_first_try: false,
            flows: 0,
            estimated: 0,
            first_seen: now,
            recent: Default::default(),
        };
        self.last_id += 1;
        self.all.insert(self.last_id, counted);
        Some(self.last_id)
    }

    /// Counts flows, as of no known kind if there is no `id`. They are `estimated` if they were not examined.
    pub fn count(&mut self, id: Option<KindId>, flows: u64, estimated: bool, now: u64) {
        self.has_changed = true;
        let Some(counted) = id.and_then(|id| self.all.get_mut(&id)) else { return self.unexamined += flows };
        counted.flows += flows;
        counted.estimated += if estimated { flows } else { 0 };
        let second = now / SECOND;
        let slot = &mut counted.recent[second as usize % RATE_SECONDS];
        *slot = (second, flows + if slot.0 == second { slot.1 } else { 0 });
        if estimated {
            counted.last_seen = now;
        }
    }

    /// The records of the kinds that have got an observed example, or at the `end` of all that have not been handed on.
    pub fn take_examples(&mut self, end: bool) -> Vec<Record> {
        let is_due = |counted: &&mut Counted| {
            counted.flows > 0 && !counted.records.is_empty() && (end || counted.basis == Basis::Observed)
        };
        let mut records = Vec::new();
        for counted in self.all.values_mut().filter(is_due) {
            let example = std::mem::take(&mut counted.records);
            if self.recorded.len() < MAX_RECORDED && self.recorded.insert(counted.kind.clone()) {
                records.extend(example);
            }
        }
        records
    }

    pub fn snapshot(&mut self, now: u64, coverage: Coverage, observing: bool) -> Snapshot {
        self.has_changed = false;
        let counted = || self.all.iter().filter(|(_, counted)| counted.flows > 0);
        let rows = counted().map(|(_, counted)| counted.row(now)).collect();
        Snapshot {
            losses: Losses::new(rows, self.unexamined + self.forgotten, coverage),
            tallies: counted().map(|(id, counted)| (*id, counted.kind.clone(), counted.flows)).collect(),
            unexamined: self.unexamined,
            observing,
        }
    }
}
