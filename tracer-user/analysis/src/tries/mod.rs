//! The result of many tries: which worked, and the failures grouped by what caused them.

mod fault;
pub mod matrix;
mod thinning;

use std::cmp::Reverse;

use lasthop_model::{Direction, Mode, Protocol};
use rustc_hash::FxHashMap;

use self::fault::Fault;
pub use self::thinning::Thinning;
use crate::report::{Fate, Flow, Outcome, Report, Tried};

/// One try: a connection, with its look-ups and its onward flows.
#[derive(Clone, Debug)]
pub struct Attempt<'a> {
    pub tried: &'a Tried,
    pub flows: Vec<&'a Flow>,
    /// The one of them that best explains how the try went.
    pub leading: &'a Flow,
}

#[derive(Clone, Debug)]
pub struct Tries<'a> {
    /// In the order in which they were planned.
    pub attempts: Vec<Attempt<'a>>,
    /// How many were planned and not finished.
    pub untried: usize,
    pub is_sweep: bool,
}

/// The tries that failed for one cause.
#[derive(Clone, Debug)]
pub struct Failure<'a> {
    /// The flow whose verdict says most.
    pub example: &'a Flow,
    pub attempts: Vec<&'a Attempt<'a>>,
}

impl Flow {
    /// Whether it only stands for a try whose target or source was not found.
    pub fn was_not_found(&self) -> bool {
        self.request.tried.as_ref().is_some_and(|tried| tried.not_found)
    }

    /// Whether it is a sweep's datagram that was neither answered nor seen to be lost. Many servers answer only their own
    /// protocol, or nothing. A DNS server was sent a query, so it is expected to answer.
    pub fn is_a_silent_port(&self) -> bool {
        let is_answered = self.packets.iter().any(|one| one.direction == Direction::Reply && one.fate == Fate::Arrived);
        self.request.tried.as_ref().is_some_and(|tried| tried.purpose.tests_only_the_port())
            && self.original.protocol == Protocol::UDP.to_string()
            && matches!(self.verdict.outcome, Outcome::Delivered | Outcome::LeftNode)
            && self.verdict.cause.is_none()
            && !self.is_lookup()
            && !is_answered
    }
}

impl Failure<'_> {
    /// Whether its tries failed alike, but each at its own server or Service, so that mending the example mends no other.
    pub fn has_several_places(&self) -> bool {
        fn place(flow: &Flow) -> (&String, Option<&String>) {
            let is_the_services = flow.backend.is_none() && flow.verdict.owner.is_some();
            (&flow.verdict.place.namespace, flow.service.as_ref().filter(|_| is_the_services))
        }
        matches!(Fault::of(self.example), Fault::Cause(_) | Fault::Answer(_))
            && self.attempts.iter().any(|attempt| place(attempt.leading) != place(self.example))
    }
}

impl Attempt<'_> {
    pub fn is_silent(&self) -> bool {
        self.leading.is_a_silent_port()
    }

    pub fn has_failed(&self) -> bool {
        !self.leading.succeeded() && !self.is_silent()
    }

    /// The Service that was tried, which need not be that of the leading flow.
    pub fn service(&self) -> Option<&str> {
        self.flows.iter().rev().find(|flow| flow.parent().is_none())?.service.as_deref()
    }
}

impl<'a> Tries<'a> {
    /// None unless the report is of a sweep, or of a trace of several targets.
    pub fn of(report: &'a Report) -> Option<Self> {
        let plans = report.recordings.iter().filter_map(|header| match header.mode {
            Mode::Tries { sweep, planned } => Some((sweep, planned as usize)),
            _ => None,
        });
        let (is_sweep, planned) = plans.reduce(|all, one| (all.0 || one.0, all.1 + one.1))?;
        let (mut attempts, mut places) = (Vec::<Attempt<'a>>::new(), FxHashMap::default());
        for flow in &report.flows {
            let Some(tried) = &flow.request.tried else { continue };
            // In a join, each recording has its own numbers.
            let place = *places.entry((tried.number, &tried.from, &tried.target)).or_insert(attempts.len());
            match attempts.get_mut(place) {
                Some(attempt) => {
                    attempt.flows.push(flow);
                    attempt.leading = if flow.rank() > attempt.leading.rank() { flow } else { attempt.leading };
                }
                None => attempts.push(Attempt { tried, flows: vec![flow], leading: flow }),
            }
        }
        attempts.sort_by_key(|attempt| attempt.tried.number);
        Some(Self { untried: planned.saturating_sub(attempts.len()), attempts, is_sweep })
    }

    /// The outcomes that decide the exit status. What was not tried is unknown, and a silent port counts as delivered.
    pub(crate) fn outcomes(&self) -> impl Iterator<Item = Outcome> {
        let flows = self.attempts.iter().flat_map(|attempt| &attempt.flows);
        let outcomes =
            flows.map(|flow| if flow.is_a_silent_port() { Outcome::Delivered } else { flow.verdict.outcome });
        outcomes.chain((self.untried > 0).then_some(Outcome::Unknown))
    }

    /// The gravest first, and of those the most common.
    pub fn failures(&self) -> Vec<Failure<'_>> {
        let (mut failures, mut places) = (Vec::<Failure<'_>>::new(), FxHashMap::default());
        // A pod that is gone shows as a stale rule through its Service, and as a silent neighbour at its own address.
        let leading = self.attempts.iter().map(|attempt| attempt.leading);
        let stale = leading.filter(|flow| flow.verdict.cause.as_deref() == Some("stale-dnat"));
        let gone: FxHashMap<&String, &Flow> = stale.filter_map(|flow| Some((flow.backend.as_ref()?, flow))).collect();
        for attempt in self.attempts.iter().filter(|attempt| attempt.has_failed()) {
            let flow = attempt.leading;
            let is_unanswered = flow.verdict.cause.as_deref() == Some("neighbour-unreachable");
            let fault = Fault::of(gone.get(&flow.original.destination).filter(|_| is_unanswered).unwrap_or(&flow));
            let place = *places.entry(fault).or_insert(failures.len());
            let says = |flow: &Flow| (flow.verdict.deciding_rule.is_some(), flow.has_hops());
            match failures.get_mut(place) {
                Some(failure) => {
                    failure.attempts.push(attempt);
                    failure.example = if says(flow) > says(failure.example) { flow } else { failure.example };
                }
                None => failures.push(Failure { example: flow, attempts: vec![attempt] }),
            }
        }
        failures.sort_by_key(|failure| Reverse((failure.example.verdict.outcome.severity(), failure.attempts.len())));
        failures
    }
}
