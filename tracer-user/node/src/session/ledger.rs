//! Keeps a session's open flows, and passes each record to both the observer and the analysis.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::status::Status;
use super::{Observer, Progress};
use crate::capture::Capture;
use crate::inventory::Inventory;
use lasthop_analysis::report::{Analysis, Coverage, Flow};
use lasthop_model::{Answer, End, Fact, FlowId, Header, NameOf, NetnsId, Question, Record};

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000 * MILLISECOND;
const TICK: u64 = 100 * MILLISECOND;
/// An answer about the node is used for this long, and kept ten times as long in case it has not changed.
const FRESH: u64 = SECOND;
/// An answer can raise new questions, but no check asks more than a few in a row.
const MAX_ROUNDS: usize = 12;
/// Beyond these, new flows are shed whole, and counted.
const MAX_OPEN_FLOWS: usize = 20_000;
const MAX_SIGHTINGS: usize = 2_000_000;

#[derive(Debug)]
pub struct Open {
    /// When its first and last sightings were.
    pub first: u64,
    pub last: u64,
    pub status: Option<Status>,
    /// Its sightings are recorded only if it is reported.
    held: bool,
    judged_at: u64,
    /// [`Capture::learnt`] at its last sighting.
    pub learnt: u64,
    /// Something has been seen since then.
    pub news: bool,
}

pub struct Ledger<'a> {
    pub capture: Capture,
    pub inventory: Inventory,
    pub analysis: Analysis,
    pub open: BTreeMap<FlowId, Open>,
    /// Every event before this time has been read.
    pub horizon: u64,
    /// Hold back every flow's sightings, not only those of flows that continue an earlier one.
    pub hold_all: bool,
    observer: &'a mut dyn Observer,
    /// The records so far, until the job has started.
    early: Option<Vec<Record>>,
    answers: FxHashMap<Question, (u64, Option<Answer>)>,
    named: FxHashSet<NetnsId>,
    kept: Vec<Flow>,
    sightings: usize,
    /// Flows that were shed lately, and how many were in all.
    shedding: FxHashSet<FlowId>,
    shed: u64,
    ticked: u64,
    /// A flow has ended since the recording began.
    worth_keeping: bool,
}

impl<'a> Ledger<'a> {
    pub fn new(capture: Capture, inventory: Inventory, header: Header, observer: &'a mut dyn Observer) -> Self {
        Self {
            capture,
            inventory,
            analysis: Analysis::new(header),
            open: BTreeMap::new(),
            horizon: 0,
            hold_all: false,
            observer,
            early: Some(Vec::new()),
            answers: FxHashMap::default(),
            named: FxHashSet::default(),
            kept: Vec::new(),
            sightings: 0,
            shedding: FxHashSet::default(),
            shed: 0,
            ticked: 0,
            worth_keeping: false,
        }
    }

    /// The job is under way, so the recording may begin.
    pub fn start(&mut self) -> Result<()> {
        let Some(early) = self.early.take() else { return Ok(()) };
        self.observer.started(self.analysis.header())?;
        early.iter().for_each(|record| self.observer.record(record));
        Ok(())
    }

    fn write(&mut self, record: &Record) {
        match &mut self.early {
            Some(early) => early.push(record.clone()),
            None => self.observer.record(record),
        }
    }

    pub fn record(&mut self, record: Record) -> Option<Flow> {
        self.write(&record);
        self.analysis.feed(record)
    }

    /// Takes in some of the waiting events. Returns whether more are waiting.
    pub fn read(&mut self) -> bool {
        let mut records = Vec::new();
        let (horizon, more) = self.capture.read(&mut self.inventory, &mut records);
        self.horizon = self.horizon.max(horizon);
        for record in records {
            let (namespace, held) = match &record {
                Record::Sighting(sighting) => match self.admit(sighting.flow, sighting.time) {
                    Some(held) => (Some(sighting.namespace), held),
                    None => continue,
                },
                Record::Call(call) => {
                    self.inventory.cluster.notice(call);
                    (Some(call.namespace), false)
                }
                _ => (None, false),
            };
            // Asked at once, since a namespace may be gone by the time its flow ends.
            if let Some(namespace) = namespace.filter(|&namespace| self.named.insert(namespace)) {
                self.ask(NameOf { namespace }.into());
            }
            if !held {
                self.write(&record);
            }
            self.analysis.feed(record);
        }
        self.shedding.drain().for_each(|flow| self.capture.shed_flow(flow));
        more
    }

    /// Returns whether the flow's sightings are held back, or None if it is shed.
    fn admit(&mut self, flow: FlowId, time: u64) -> Option<bool> {
        if !self.open.contains_key(&flow) {
            if self.shedding.contains(&flow) || self.open.len() >= MAX_OPEN_FLOWS || self.sightings >= MAX_SIGHTINGS {
                self.shed += u64::from(self.shedding.insert(flow));
                return None;
            }
            let held = self.hold_all || self.capture.continues(flow).is_some();
            let open = Open { first: time, last: time, status: None, held, judged_at: 0, learnt: 0, news: true };
            self.open.insert(flow, open);
        }
        let open = self.open.get_mut(&flow)?;
        (open.last, open.learnt, open.news) = (open.last.max(time), self.capture.learnt(), true);
        self.sightings += 1;
        Some(open.held)
    }

    /// Brings the status of each flow that has news up to date. A long flow is judged less often, unless `all`.
    pub fn judge(&mut self, all: bool) {
        const NANOSECONDS_A_SIGHTING: u64 = 2_000;
        for (&flow, open) in self.open.iter_mut().filter(|(_, open)| open.news) {
            let sightings = self.analysis.sightings(flow);
            if all || self.horizon.saturating_sub(open.judged_at) >= sightings.len() as u64 * NANOSECONDS_A_SIGHTING {
                (open.status, open.judged_at, open.news) = (Status::of(sightings), self.horizon, false);
            }
        }
    }

    /// Reads the node's answer, unless a fresh one is known. Returns whether it is news.
    pub fn ask(&mut self, question: Question) -> bool {
        let now = self.capture.now();
        if self.answers.get(&question).is_some_and(|(time, _)| now - time < FRESH) {
            return false;
        }
        let answer = self.inventory.answer(&question);
        for trouble in self.inventory.cluster.take_troubles(&self.inventory.namespaces) {
            self.record(Record::Blind(trouble));
        }
        let known = self.answers.get(&question);
        // A namespace that is gone keeps its name.
        let same = known
            .is_some_and(|(_, old)| *old == answer || (answer.is_none() && matches!(question, Question::NameOf(_))));
        if same {
            self.answers.entry(question).and_modify(|known| known.0 = now);
            return false;
        }
        self.answers.insert(question.clone(), (now, answer.clone()));
        self.record(Record::Fact(Box::new(Fact { question, answer })));
        true
    }

    /// Answers the questions that `analyse` puts, until it has no new one.
    fn gather(&mut self, analyse: impl Fn(&Analysis)) {
        for _ in 0..MAX_ROUNDS {
            self.analysis.facts().note_questions();
            analyse(&self.analysis);
            let asked = self.analysis.facts().take_asked();
            if asked.into_iter().filter(|question| self.ask(question.clone())).count() == 0 {
                break;
            }
        }
    }

    /// Gives a flow its verdict. Returns whether it was reported.
    pub fn end(&mut self, flow: FlowId) -> bool {
        let Some(open) = self.forget(flow) else { return false };
        if open.held {
            let sightings = self.analysis.sightings(flow).to_vec();
            sightings.into_iter().for_each(|sighting| self.write(&Record::Sighting(sighting)));
        }
        let time = self.horizon;
        self.gather(|analysis| drop(analysis.preview(flow, time)));
        let Some(ended) = self.record(Record::FlowEnd { flow, time }) else { return false };
        self.worth_keeping = true;
        match self.early {
            Some(_) => self.kept.push(ended),
            None => self.kept.extend(self.observer.flow(ended, &self.analysis.coverage())),
        }
        true
    }

    /// Ends a flow that is not worth reporting. Only one whose sightings are held back can leave no trace.
    pub fn pass_over(&mut self, flow: FlowId) {
        self.forget(flow);
        self.analysis.discard(flow);
    }

    fn forget(&mut self, flow: FlowId) -> Option<Open> {
        self.capture.end_flow(flow);
        self.sightings -= self.analysis.sightings(flow).len();
        self.open.remove(&flow)
    }

    pub fn count_as_shed(&mut self) {
        self.shed += 1;
    }

    /// Does what is due a few times a second. Returns false if the observer has had enough.
    pub fn tick(&mut self) -> bool {
        let now = self.capture.now();
        if now - self.ticked < TICK {
            return true;
        }
        self.ticked = now;
        self.inventory.refresh();
        self.capture.release_deleted_namespaces(&mut self.inventory);
        let passing = |question: &Question| !matches!(question, Question::NameOf(_) | Question::LinkAt(_));
        let old = self.answers.extract_if(|question, (time, _)| now - *time > 10 * FRESH && passing(question));
        for question in old.map(|(question, _)| question).collect::<Vec<Question>>() {
            self.record(Record::Forget(Box::new(question)));
        }
        if self.worth_keeping && self.observer.is_full() {
            self.rotate();
        }
        let waiting = self.open.values().find_map(|open| open.status).map(|status| status.waiting_for());
        let (elapsed, coverage) = (Duration::from_nanos(now), self.analysis.coverage());
        self.observer.tick(&Progress { elapsed, open: self.open.len(), waiting, coverage })
    }

    /// Ends the recording, and begins one with all that the open flows' verdicts will rest on.
    fn rotate(&mut self) {
        self.observer.record(&Record::End(End { time: self.capture.now(), interrupted: false }));
        self.observer.rotate(self.analysis.header());
        self.worth_keeping = false;
        let Coverage { blind, added, .. } = self.analysis.coverage();
        let notes = blind.into_iter().map(Record::Blind).chain(added.into_iter().map(Record::Added));
        let facts = self.answers.iter().map(|(question, (_, answer))| {
            Record::Fact(Box::new(Fact { question: question.clone(), answer: answer.clone() }))
        });
        let sightings = |damaged: bool| {
            let analysis = &self.analysis;
            let flows =
                self.open.iter().filter(move |(flow, open)| !open.held && analysis.is_damaged(**flow) == damaged);
            flows.flat_map(|(&flow, _)| analysis.sightings(flow)).cloned().map(Record::Sighting)
        };
        // A loss casts doubt on the flows that come before it.
        let lost = sightings(true).next().map(|_| Record::Lost(0));
        let records = notes.chain(facts).chain(sightings(true)).chain(lost).chain(sightings(false));
        records.for_each(|record| self.observer.record(&record));
    }

    /// How long to wait for events: not at all if some are waiting, and briefly while a verdict is.
    pub fn patience(&self, more: bool) -> Duration {
        Duration::from_nanos(if more {
            0
        } else if self.open.is_empty() {
            TICK
        } else {
            10 * MILLISECOND
        })
    }

    /// Ends the recording and hands over the report, if `wanted` accepts it. The probes go afterwards.
    pub fn finish(
        mut self,
        interrupted: bool,
        wanted: impl FnOnce(&lasthop_analysis::report::Report) -> bool,
    ) -> Result<()> {
        self.gather(|analysis| drop(analysis.not_sent(false)));
        let shed = self.shed + self.capture.shed();
        let shed = (shed > 0).then(|| Coverage::shed_note(shed));
        for record in self.capture.last_records().into_iter().chain(shed.map(Record::Blind)) {
            self.record(record);
        }
        self.record(Record::End(End { time: self.capture.now(), interrupted }));
        let report = self.analysis.finish(self.kept);
        if wanted(&report) { self.observer.finished(report, interrupted) } else { Ok(()) }
    }
}
