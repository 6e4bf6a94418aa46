//! The state of a running session. Each record goes both to the observer, which writes it, and to the analysis.

use std::time::Duration;

use anyhow::Result;
use lasthop_analysis::report::{Analysis, Coverage, Flow, Report};
use lasthop_model::{Answer, End, FlowId, Header, Mode, NameOf, NetnsId, Observation, Observed, Question, Record};
use rustc_hash::FxHashSet;

use super::answers::Answers;
use super::clock::MILLISECOND;
use super::flows::{Flows, OpenFlow};
use super::onward::{self, Onward};
use super::{Observer, Progress};
use crate::capture::Capture;
use crate::inventory::Inventory;

const TICK: u64 = 100 * MILLISECOND;
/// An answer can raise new questions, but no check asks more than a few in a row.
const MAX_ROUNDS: usize = 12;

pub struct Session<'a> {
    pub capture: Capture,
    pub inventory: Inventory,
    pub analysis: Analysis,
    pub flows: Flows,
    /// Every event before this time has been read.
    pub read_until: u64,
    observer: &'a mut dyn Observer,
    /// The records that came before the job had started. None once it has.
    before_start: Option<Vec<Record>>,
    /// Empty between calls of [`Self::read`], which keeps it for its capacity.
    batch: Vec<Record>,
    answers: Answers,
    /// The namespaces whose names have been asked for.
    named: FxHashSet<NetnsId>,
    /// The ended flows that belong in the final report.
    ended: Vec<Flow>,
    /// How many shed flows the recordings so far account for.
    shed_noted: u64,
    last_tick: u64,
    /// A flow has ended since the current recording began, so rotating it would not leave an empty one.
    may_rotate: bool,
}

impl<'a> Session<'a> {
    pub fn new(capture: Capture, inventory: Inventory, header: Header, observer: &'a mut dyn Observer) -> Self {
        Self {
            capture,
            inventory,
            analysis: Analysis::new(header),
            flows: Flows::default(),
            read_until: 0,
            observer,
            before_start: Some(Vec::new()),
            batch: Vec::new(),
            answers: Answers::default(),
            named: FxHashSet::default(),
            ended: Vec::new(),
            shed_noted: 0,
            last_tick: 0,
            may_rotate: false,
        }
    }

    /// Begins the recording. Call it once the job is under way, so that a job that cannot start overwrites no file.
    pub fn start(&mut self) -> Result<()> {
        let Some(records) = self.before_start.take() else { return Ok(()) };
        self.observer.started(self.analysis.header())?;
        records.iter().for_each(|record| self.observer.record(record));
        Ok(())
    }

    fn write(&mut self, record: &Record) {
        match &mut self.before_start {
            Some(records) => records.push(record.clone()),
            None => self.observer.record(record),
        }
    }

    /// Writes a record, and feeds it to the analysis.
    pub fn record(&mut self, record: Record) {
        self.write(&record);
        self.analysis.feed(record);
    }

    /// Records something about an open flow's request.
    pub fn observe(&mut self, flow: FlowId, what: Observed) {
        let record = Record::Observation(Box::new(Observation { time: self.read_until, flow, what }));
        if self.flows.open.get(&flow).is_some_and(|open| !open.deferred) {
            self.write(&record);
        }
        self.analysis.feed(record);
    }

    /// Takes in one batch of the waiting events. Returns whether more are waiting.
    pub fn read(&mut self) -> bool {
        let mut records = std::mem::take(&mut self.batch);
        let (read_until, more) = self.capture.read(&mut self.inventory, &mut records);
        self.read_until = self.read_until.max(read_until);
        self.flows.start_batch(&self.capture);
        for record in records.drain(..) {
            let (namespace, deferred) = match &record {
                Record::Sighting(sighting) => match self.flows.admit(sighting.flow, sighting.time, &self.capture) {
                    Some(open) => (Some(sighting.namespace), open.deferred),
                    None => continue,
                },
                Record::Call(call) => {
                    self.inventory.cluster.notice(call);
                    (Some(call.namespace), false)
                }
                Record::Observation(observation) => match self.flows.open.get_mut(&observation.flow) {
                    Some(open) => {
                        open.stale = true;
                        (None, open.deferred)
                    }
                    None => continue,
                },
                _ => (None, false),
            };
            // The name is read at once, since the namespace may have been deleted by the time its flow ends.
            if let Some(namespace) = namespace.filter(|&namespace| self.named.insert(namespace)) {
                self.ask(NameOf { namespace }.into());
            }
            if !deferred {
                self.write(&record);
            }
            self.analysis.feed(record);
        }
        self.batch = records;
        self.flows.finish_batch(&mut self.capture, &self.analysis);
        more
    }

    /// See [`Flows::update_statuses`].
    pub fn update_statuses(&mut self, all: bool) {
        self.flows.update_statuses(&self.analysis, self.read_until, all);
    }

    /// Asks the node, unless a fresh answer is known. Returns whether the analysis has been given a new answer.
    pub fn ask(&mut self, question: Question) -> bool {
        let now = self.capture.now();
        if self.answers.is_fresh(&question, now) {
            return false;
        }
        let answer = match &question {
            Question::NeighbourFramesFor(query) => {
                Some(Answer::NeighbourFramesFor(self.capture.neighbour_frames(query)))
            }
            _ => self.inventory.answer(&question),
        };
        for trouble in self.inventory.cluster.take_troubles(&self.inventory.namespaces) {
            self.record(Record::Blind(trouble));
        }
        let Some(fact) = self.answers.update(question, answer, now) else { return false };
        self.record(Record::Fact(Box::new(fact)));
        true
    }

    /// Runs `analyse` and answers the questions that it asked, until no answer is new. Returns its last result, and
    /// the questions that this rests on.
    fn answer_questions<T>(&mut self, analyse: impl Fn(&Analysis) -> T) -> (T, Vec<Question>) {
        let mut round = 0;
        loop {
            self.analysis.facts().note_questions();
            let result = analyse(&self.analysis);
            let asked = self.analysis.facts().take_asked();
            if round == MAX_ROUNDS || asked.iter().filter(|&question| self.ask(question.clone())).count() == 0 {
                return (result, asked);
            }
            round += 1;
        }
    }

    /// Ends a flow without reporting it. Returns its verdict, and records from which a replay makes the same one.
    pub fn take_example(&mut self, flow: FlowId, time: u64) -> Option<(Flow, Vec<Record>)> {
        let (preview, asked) = self.answer_questions(|analysis| analysis.preview(flow, time));
        let asked: FxHashSet<Question> = asked.into_iter().collect();
        let facts =
            asked.iter().filter_map(|question| self.answers.fact(question)).map(|fact| Record::Fact(Box::new(fact)));
        let records = facts.chain(records_of(&self.analysis, flow)).chain([Record::FlowEnd { flow, time }]).collect();
        let is_whole = !self.analysis.is_damaged(flow);
        self.discard(flow);
        preview.filter(|_| is_whole).map(|preview| (preview, records))
    }

    /// Ends a flow and its onward flows, and gives them their verdicts. Returns whether it was reported.
    pub fn end(&mut self, flow: FlowId) -> bool {
        self.end_at(flow, self.read_until)
    }

    /// As [`Self::end`], for a flow that lasthop waited for only until `time`.
    pub fn end_at(&mut self, flow: FlowId, time: u64) -> bool {
        let (onward, unlinked) = onward::confirm(flow, &self.flows, &self.analysis);
        unlinked.into_iter().for_each(|unlinked| self.observe(flow, unlinked));
        let Some(open) = self.close(flow) else { return false };
        if open.deferred {
            records_of(&self.analysis, flow).collect::<Vec<Record>>().iter().for_each(|record| self.write(record));
        }
        // Each ends while this flow is still open in the analysis, which gives it to this flow to hold.
        for Onward { flow, origin, times } in onward {
            self.analysis.restrict(flow, times.clone());
            self.observe(flow, Observed::OpenedFor(origin));
            self.end_at(flow, time.min(times.end));
        }
        let (preview, _) = self.answer_questions(|analysis| analysis.preview(flow, time));
        self.write(&Record::FlowEnd { flow, time });
        let Some(ended) = self.analysis.end(flow, preview) else { return false };
        self.may_rotate = true;
        match self.before_start {
            Some(_) => self.ended.push(ended),
            None => self.ended.extend(self.observer.flow(ended, &self.analysis.coverage())),
        }
        true
    }

    /// Ends a flow without reporting it. If its sightings were deferred, nothing of it reaches the recording.
    pub fn discard(&mut self, flow: FlowId) {
        self.close(flow);
        self.analysis.discard(flow);
    }

    fn close(&mut self, flow: FlowId) -> Option<OpenFlow> {
        self.capture.end_flow(flow);
        self.flows.remove(flow)
    }

    /// Does the periodic work, if it is due. Returns false if the observer wants the session to stop.
    pub fn tick(&mut self) -> bool {
        let now = self.capture.now();
        if now - self.last_tick < TICK {
            return true;
        }
        self.last_tick = now;
        self.inventory.refresh();
        self.flows.strangers(self.read_until).into_iter().for_each(|flow| self.discard(flow));
        self.capture.release_deleted_namespaces(&mut self.inventory);
        for question in self.answers.expire(now) {
            self.record(Record::Forget(Box::new(question)));
        }
        if self.may_rotate && self.observer.is_full() {
            self.rotate();
        }
        let selected = self.flows.open.values().filter(|open| !open.unselected);
        let waiting = selected.clone().find_map(|open| open.status).map(|status| status.waiting_for());
        let (elapsed, coverage) = (Duration::from_nanos(now), self.analysis.coverage());
        self.observer.tick(&Progress { elapsed, open: selected.count(), waiting, coverage })
    }

    /// Notes in a recording that is about to end how many flows were shed while it was written.
    fn write_shed_note(&mut self) {
        let total = self.flows.total_shed(&self.capture);
        if let shed @ 1.. = total - std::mem::replace(&mut self.shed_noted, total) {
            self.write(&Record::Blind(Coverage::shed_note(shed)));
        }
    }

    /// Ends the recording and begins another. The new one repeats all that the open flows' verdicts will rest on.
    fn rotate(&mut self) {
        self.write_shed_note();
        self.observer.record(&Record::End(End { time: self.capture.now(), interrupted: false }));
        self.observer.rotate(self.analysis.header());
        self.may_rotate = false;
        let Coverage { blind, added, .. } = self.analysis.coverage();
        let notes = blind.into_iter().map(Record::Blind).chain(added.into_iter().map(Record::Added));
        let facts = self.answers.facts().map(|fact| Record::Fact(Box::new(fact)));
        let sightings = |damaged: bool| {
            let (analysis, flows) = (&self.analysis, self.flows.open.iter());
            let flows = flows.filter(move |(flow, open)| !open.deferred && analysis.is_damaged(**flow) == damaged);
            flows.flat_map(|(&flow, _)| records_of(analysis, flow))
        };
        // `Lost` marks every flow that is open at that point, so the flows that lost events go before it.
        let lost = sightings(true).next().map(|_| Record::Lost(0));
        let records = notes.chain(facts).chain(sightings(true)).chain(lost).chain(sightings(false));
        records.for_each(|record| self.observer.record(&record));
    }

    /// How long to wait for events: not at all if `more` are waiting, and only briefly while a flow is open.
    pub fn poll_timeout(&self, more: bool) -> Duration {
        Duration::from_nanos(if more {
            0
        } else if self.flows.open.is_empty() {
            TICK
        } else {
            10 * MILLISECOND
        })
    }

    /// Ends the recording, and hands the report to the observer if `wanted` accepts it.
    ///
    /// A trace removes its probes only afterwards, so that its verdict is printed sooner.
    pub fn finish(mut self, interrupted: bool, wanted: impl FnOnce(&Report) -> bool) -> Result<()> {
        self.answer_questions(|analysis| analysis.not_sent(false));
        for record in self.capture.last_records() {
            self.record(record);
        }
        self.write_shed_note();
        // The live report covers the whole run, and so counts the flows that earlier recordings have noted too.
        if self.shed_noted > 0 {
            self.analysis.feed(Record::Blind(Coverage::shed_note(self.shed_noted)));
        }
        self.record(Record::End(End { time: self.capture.now(), interrupted }));
        // The reader of a watch may take any time over the rest, and the node must not carry the probes meanwhile.
        if matches!(self.analysis.header().mode, Mode::Watch { .. }) {
            drop((self.capture, self.inventory));
        }
        let report = self.analysis.finish(self.ended);
        if wanted(&report) { self.observer.finished(report, interrupted) } else { Ok(()) }
    }
}

/// All that is known of an open flow, as records.
fn records_of(analysis: &Analysis, flow: FlowId) -> impl Iterator<Item = Record> {
    let observations = analysis.observations(flow).iter().map(|one| Record::Observation(Box::new(one.clone())));
    analysis.sightings(flow).iter().cloned().map(Record::Sighting).chain(observations)
}
