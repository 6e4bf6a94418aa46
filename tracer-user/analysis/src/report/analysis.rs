//! Replays records into a report. A live trace feeds it the same records that it writes, so a replay says the same.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::flow::{self, Doubt, Setting};
use super::tried::{self, Pending};
use super::{CommandResult, Coverage, Flow, Report, conclusion, not_sent, notes, story};
use crate::journey::Journey;
use lasthop_model::{
    Call, Exit, Facts, FlowId, Header, Mode, Observation, Observed, PacketId, Protocol, Record, Sighting, SocketId,
};

/// Beyond this many sockets that have sent nothing, further calls are ignored.
const MAX_CALLS: usize = 65_536;

#[derive(Debug, Default)]
struct OpenFlow {
    sightings: Vec<Sighting>,
    /// Events were lost while it was open.
    damaged: bool,
    observations: Vec<Observation>,
    /// The flows that were opened for it, and have ended.
    onward: Vec<Flow>,
}

impl OpenFlow {
    /// The flow that it was opened for.
    fn parent(&self) -> Option<FlowId> {
        self.observations
            .iter()
            .find_map(|one| if let Observed::OpenedFor(origin) = &one.what { Some(origin.flow) } else { None })
    }
}

#[derive(Debug)]
pub struct Analysis {
    header: Header,
    facts: Facts,
    open: FxHashMap<FlowId, OpenFlow>,
    /// Each socket's last call, until it opens a flow.
    calls: FxHashMap<SocketId, Call>,
    /// Calls that failed, of sockets that never sent.
    failed: FxHashMap<SocketId, Call>,
    /// The calls that opened the open flows.
    opened: FxHashMap<FlowId, Call>,
    coverage: Coverage,
    ended: bool,
    command: Option<CommandResult>,
    unresolved: bool,
    tries: Pending,
}

impl Analysis {
    pub fn new(header: Header) -> Self {
        Self {
            header,
            facts: Facts::default(),
            open: FxHashMap::default(),
            calls: FxHashMap::default(),
            failed: FxHashMap::default(),
            opened: FxHashMap::default(),
            coverage: Coverage::default(),
            ended: false,
            command: None,
            unresolved: false,
            tries: Pending::default(),
        }
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    pub fn facts(&self) -> &Facts {
        &self.facts
    }

    pub fn coverage(&self) -> Coverage {
        self.coverage.clone()
    }

    /// Returns the flow that this record ends. An onward flow is not returned, but held by the flow that led to it.
    pub fn feed(&mut self, record: Record) -> Option<Flow> {
        let once = |list: &mut Vec<String>, text: String| {
            if !list.contains(&text) {
                list.push(text);
            }
        };
        match record {
            Record::Sighting(sighting) => {
                if let lasthop_model::Stage::Opened(socket) = sighting.stage {
                    self.failed.remove(&socket);
                    self.opened.extend(self.calls.remove(&socket).map(|call| (sighting.flow, call)));
                }
                self.open.entry(sighting.flow).or_default().sightings.push(sighting);
            }
            Record::Call(call) => self.call(call),
            Record::Fact(fact) => self.facts.learn(*fact),
            Record::Forget(question) => self.facts.forget(&question),
            Record::Blind(what) => once(&mut self.coverage.blind, what),
            Record::Added(what) => once(&mut self.coverage.added, what),
            Record::Lost(count) => {
                self.coverage.lost_events = self.coverage.lost_events.saturating_add(count);
                self.open.values_mut().for_each(|flow| flow.damaged = true);
            }
            Record::FlowEnd { flow, time } => return self.end(flow, self.preview(flow, time)),
            Record::End(_) => self.ended = true,
            Record::Observation(observation) => {
                self.open
                    .get_mut(&observation.flow)
                    .into_iter()
                    .for_each(|open| open.observations.push((*observation).clone()));
            }
            Record::Exit(Exit { status, signal, duration }) => {
                self.command = Some(CommandResult { status, signal, duration })
            }
            Record::Unresolved => self.unresolved = true,
            Record::Try(tried) => self.tries.add(*tried),
        }
        None
    }

    /// Ends a flow as its [`Record::FlowEnd`] does, for a caller that has just made its [`Self::preview`].
    pub fn end(&mut self, flow: FlowId, preview: Option<Flow>) -> Option<Flow> {
        self.opened.remove(&flow);
        let (open, mut ended) = (self.open.remove(&flow)?, preview?);
        self.tries.reported(&ended);
        let parent = open.parent();
        // Each flow is taken from the map before it is held by another, so no damaged recording can make a circle.
        if open.onward.iter().all(|onward| onward.depth() < story::MAX_DEPTH) {
            ended.request.onward = open.onward;
        }
        if let Some(parent) = parent.and_then(|parent| self.open.get_mut(&parent)) {
            parent.onward.push(ended);
            return None;
        }
        let all = !matches!(self.header.mode, Mode::Watch { losses: true, .. });
        Some(ended).filter(|ended| all || ended.lost_a_packet())
    }

    fn call(&mut self, call: Call) {
        if call.error.is_none() && self.calls.len() < MAX_CALLS {
            self.calls.insert(call.socket, call);
        } else if self.failed.len() < MAX_CALLS && self.calls.remove(&call.socket).is_some() {
            // A call that has sent a packet is no longer among `calls`, and its packets tell the story.
            self.failed.insert(call.socket, call);
        }
    }

    /// An open flow's sightings so far.
    pub fn sightings(&self, flow: FlowId) -> &[Sighting] {
        self.open.get(&flow).map_or(&[], |open| &open.sightings)
    }

    /// What has been learnt of an open flow's request so far.
    pub fn observations(&self, flow: FlowId) -> &[Observation] {
        self.open.get(&flow).map_or(&[], |open| &open.observations)
    }

    /// Keeps only the packets of an open flow that were last seen within these times. A connection from a proxy's pool
    /// carries other clients' requests before and after the one that is traced.
    pub fn restrict(&mut self, flow: FlowId, times: Range<u64>) {
        let Some(open) = self.open.get_mut(&flow) else { return };
        let last_seen: FxHashMap<PacketId, u64> = open.sightings.iter().map(|one| (one.packet, one.time)).collect();
        open.sightings.retain(|sighting| times.contains(&last_seen[&sighting.packet]));
        open.observations.retain(|observation| times.contains(&observation.time));
    }

    pub fn is_damaged(&self, flow: FlowId) -> bool {
        self.open.get(&flow).is_some_and(|open| open.damaged)
    }

    /// An open flow as it would be reported if it ended at that time.
    pub fn preview(&self, flow: FlowId, ended: u64) -> Option<Flow> {
        self.report(flow, ended, self.is_damaged(flow).then_some(Doubt::LostEvents))
    }

    fn report(&self, flow: FlowId, ended: u64, doubt: Option<Doubt>) -> Option<Flow> {
        let journey = Journey::with_facts(self.sightings(flow), &self.facts);
        let tried = journey.socket.and_then(|socket| self.tries.of(socket));
        let setting = Setting {
            tried,
            header: &self.header,
            facts: &self.facts,
            call: self.opened.get(&flow),
            ended,
            doubt,
            observations: self.observations(flow),
            sightings: self.sightings(flow),
            has_onward_flows: self.open.get(&flow).is_some_and(|open| !open.onward.is_empty()),
            command_failed: self.command.is_some_and(|command| command.status != Some(0)),
        };
        flow::flow(&journey, setting).map(|flow| tried::mark(flow, tried))
    }

    /// Forgets a flow that is not to be reported.
    pub fn discard(&mut self, flow: FlowId) {
        self.open.remove(&flow);
        self.opened.remove(&flow);
    }

    /// The flows that failed before they had a packet.
    ///
    /// `ping` and the resolver connect datagram sockets only to learn a route, so such a failure counts only if
    /// nothing else happened.
    pub fn not_sent(&self, others: bool) -> Vec<Flow> {
        let counts =
            |call: &&Call| call.protocol == Protocol::TCP || !call.connect || self.tries.of(call.socket).is_some();
        let others = others || self.failed.values().any(|call| counts(&call));
        let calls = self.failed.values().filter(|call| counts(call) || !others);
        let flow =
            |call: &Call| Some(tried::mark(not_sent::flow(call, call.error?, &self.facts), self.tries.of(call.socket)));
        calls.filter_map(flow).collect()
    }

    /// The whole report, given the flows that [`Self::feed`] returned.
    pub fn finish(mut self, mut flows: Vec<Flow>) -> Report {
        self.coverage.incomplete = !self.ended;
        // In a whole recording, a flow without an end is one that `watch -c` had no use for.
        if !self.ended {
            let mut unfinished: Vec<FlowId> = self.open.keys().copied().collect();
            // An onward flow is newer than the flow that is to hold it.
            unfinished.sort_unstable_by(|one, other| other.cmp(one));
            for flow in unfinished {
                flows.extend(self.end(flow, self.report(flow, 0, Some(Doubt::CutShort))));
            }
        } else if self.coverage.lost_events == 0 {
            // A lost event may have been the packet.
            flows.extend(self.not_sent(!flows.is_empty()));
        }
        flows.iter().for_each(|flow| self.tries.reported(flow));
        flows.extend(self.tries.into_stand_ins());
        let mut all = Vec::with_capacity(flows.len());
        flows.into_iter().for_each(|flow| story::flatten(flow, None, &mut all));
        let mut all: Vec<(usize, Flow)> = all.into_iter().enumerate().collect();
        all.sort_by(|(_, one), (_, other)| {
            (one.began, &one.original.source).cmp(&(other.began, &other.original.source))
        });
        let flows = story::rearrange(all);
        let notes = notes::notes(&self.header.mode, &flows, self.ended);
        let empty = Report::empty(vec![self.header], self.coverage, notes);
        let mut report = Report { flows, command: self.command, unresolved: self.unresolved, ..empty };
        conclusion::conclude(&mut report);
        report
    }
}
