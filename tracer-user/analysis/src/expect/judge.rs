//! Tests expectations against the flows of a recording.
//!
//! `outcome` and `cause` are about the worst flows, as the exit status is, so `outcome=delivered` means all of them.
//! `losses` counts over all flows. The other keys are about the flows to the leading flow's destination, so a name lookup
//! cannot satisfy them. `via` and `backend` need one of those; `rule`, `place` and `owner` are about the leading flow
//! itself; `answer` and `time` must hold of each. `!=` holds if none of the flows to that destination has the value.
//! In a recording of many tries, `!=`, `answer` and `time` are about every destination that was tried.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::rc::Rc;

use lasthop_model::{Header, Mode};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Expectation, shown};
use crate::report::{Coverage, Effect, Flow, Outcome, Report};

const MAX_LISTED: usize = 40;
const UNSEEN: &str = "a flow whose end is unknown";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub expected: Expectation,
    pub holds: bool,
    pub seen: String,
}

/// Nothing holds of a recording that has no flow, is incomplete, shed flows or lost events.
pub fn judge(report: &Report, expectations: &[Expectation]) -> Vec<Finding> {
    let mut checker = Checker::new(expectations);
    report.flows.iter().for_each(|flow| checker.add(flow));
    checker.count_tries(&report.recordings);
    checker.findings(&report.coverage)
}

/// Takes flows one at a time, in any order, and keeps only what the expectations ask about.
#[derive(Default)]
pub struct Checker<'a> {
    expectations: &'a [Expectation],
    leading: Option<Flow>,
    /// Each combination of an outcome and a cause that some flow had.
    verdicts: Vec<(Outcome, Option<String>)>,
    losses: u64,
    /// A try's target or source was not found.
    not_found: bool,
    /// The numbers and the destinations of the tries that were seen, and how many more were planned.
    tried: FxHashSet<u32>,
    tried_destinations: BTreeSet<String>,
    untried: usize,
    /// For each expectation, what the flows to a destination showed. Until the last flow, any destination may lead.
    by_destination: FxHashMap<String, Rc<[Observed]>>,
    /// The values of `by_destination`. Most destinations have the same one, and share it.
    shared: FxHashSet<Rc<[Observed]>>,
}

/// What some flows showed about one expectation.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Observed {
    some_fit: bool,
    some_differ: bool,
    /// The first values that were seen, each once. There is one more than is listed, to show that some are left out.
    values: Vec<String>,
}

impl Observed {
    /// Whether [`Self::add`] would change anything.
    fn lacks(&self, value: &str, fits: bool) -> bool {
        !if fits { self.some_fit } else { self.some_differ } || self.would_list(value)
    }

    fn would_list(&self, value: &str) -> bool {
        let has_room = self.values.len() <= MAX_LISTED || value == shown::LEFT_OUT;
        !value.is_empty() && has_room && !self.values.iter().any(|known| known == value)
    }

    fn merge(&mut self, other: &Self) {
        (self.some_fit, self.some_differ) = (self.some_fit || other.some_fit, self.some_differ || other.some_differ);
        for value in &other.values {
            self.values.extend(self.would_list(value).then(|| value.clone()));
        }
    }

    fn add(&mut self, value: &str, fits: bool) {
        *if fits { &mut self.some_fit } else { &mut self.some_differ } = true;
        if self.would_list(value) {
            self.values.push(value.to_owned());
        }
    }

    fn list(&self) -> String {
        match self.values.len() {
            0 => "nothing".into(),
            1..=MAX_LISTED => self.values.join(", "),
            _ => self.values[..MAX_LISTED].join(", ") + ", …",
        }
    }
}

/// Whether it is judged by all the flows to one destination.
fn is_by_destination(expected: &Expectation) -> bool {
    use Expectation::{Answer, Backend, Losses, Not, Time, Via};
    matches!(expected, Via(_) | Backend(_) | Answer(_) | Time(..) | Not(_)) && !matches!(expected.subject(), Losses(..))
}

impl<'a> Checker<'a> {
    pub fn new(expectations: &'a [Expectation]) -> Self {
        Self { expectations, ..Self::default() }
    }

    /// After the last flow of these recordings, notes whether they planned tries that they do not have.
    pub fn count_tries(&mut self, recordings: &[Header]) {
        let planned = |header: &Header| if let Mode::Tries { planned, .. } = header.mode { planned } else { 0 };
        self.untried = (recordings.iter().map(planned).max().unwrap_or(0) as usize).saturating_sub(self.tried.len());
    }

    /// The flow that [`Report::leading_flow`] would give, of those that were added.
    pub fn leading_flow(&self) -> Option<&Flow> {
        self.leading.as_ref()
    }

    pub fn add(&mut self, flow: &Flow) {
        if self.leading.as_ref().is_none_or(|leading| flow.rank() > leading.rank()) {
            self.leading = Some(flow.clone());
        }
        let verdict = (flow.verdict.outcome, flow.verdict.cause.clone());
        if !self.verdicts.contains(&verdict) {
            self.verdicts.push(verdict);
        }
        self.losses += flow.losses().map(|loss| loss.count).sum::<u64>().max(flow.verdict.repaired_losses);
        self.not_found |= flow.was_not_found();
        if let Some(tried) = &flow.request.tried {
            self.tried.insert(tried.number);
            if flow.parent().is_none() && (!flow.is_lookup() || tried.target.starts_with("dns://")) {
                self.tried_destinations.insert(flow.original.destination.clone());
            }
        }
        // The misses on a resolver's search path are no part of its answer.
        if flow.verdict.effect() != Effect::Expected || self.leading.as_ref() == Some(flow) {
            self.observe(flow);
        }
    }

    /// Notes what the flow shows about the expectations that are judged by destination.
    fn observe(&mut self, flow: &Flow) {
        let mut observed = match self.by_destination.get(&flow.original.destination) {
            Some(known) => Cow::Borrowed(&**known),
            None => Cow::Owned(vec![Observed::default(); self.expectations.len()]),
        };
        let mut asked = false;
        for (index, expected) in self.expectations.iter().enumerate().filter(|one| is_by_destination(one.1)) {
            shown::values(flow, expected, |value, fits| {
                asked = true;
                if observed[index].lacks(value, fits) {
                    observed.to_mut()[index].add(value, fits);
                }
            });
        }
        if let (true, Cow::Owned(changed)) = (asked, observed) {
            let changed = self.shared.get(&changed[..]).cloned().unwrap_or_else(|| changed.into());
            self.shared.insert(changed.clone());
            self.by_destination.insert(flow.original.destination.clone(), changed);
        }
    }

    /// Why nothing can be asserted, if that is so.
    pub fn obstacle(&self, coverage: &Coverage) -> Option<String> {
        match coverage.describe_gaps() {
            _ if coverage.incomplete => Some("an incomplete recording".into()),
            Some(gaps) => Some(format!("a recording that {gaps}: what was not seen cannot be asserted")),
            None if self.untried > 0 => Some("a run that was stopped before its last try".into()),
            None if self.not_found => Some("a target that was not tried".into()),
            None => self.leading.is_none().then(|| "no flow".into()),
        }
    }

    /// A finding for each expectation, given what the recording could not see.
    pub fn findings(&self, coverage: &Coverage) -> Vec<Finding> {
        let finding = |(index, expected): (usize, &Expectation)| {
            let (holds, seen) = match (self.obstacle(coverage), &self.leading) {
                (None, Some(leading)) => self.weigh(index, leading),
                (obstacle, _) => (false, obstacle.unwrap_or_default()),
            };
            Finding { expected: expected.clone(), holds, seen }
        };
        self.expectations.iter().enumerate().map(finding).collect()
    }

    /// Whether an expectation holds, and what was seen.
    fn weigh(&self, index: usize, leading: &Flow) -> (bool, String) {
        let expected = &self.expectations[index];
        let is_denial = matches!(expected, Expectation::Not(_));
        let is_unseen = |outcome: Outcome| matches!(outcome, Outcome::Unknown | Outcome::LeftNode);
        let has_unseen = self.verdicts.iter().any(|(outcome, _)| is_unseen(*outcome));
        if let Expectation::Losses(relation, count) = expected.subject() {
            let holds = |losses: u64| relation.holds(losses, *count) != is_denial;
            // A packet whose end was not seen may be one more.
            return match has_unseen && holds(self.losses) && !holds(self.losses + 1) {
                true => (false, UNSEEN.into()),
                false => (holds(self.losses), self.losses.to_string()),
            };
        }
        let is_unseen = is_unseen(leading.verdict.outcome) || (has_unseen && !self.tried.is_empty());
        let is_unresolved = leading.verdict.effect() == Effect::Unresolved;
        if is_unresolved && (is_denial || *expected == Expectation::Outcome(Outcome::Delivered)) {
            return (false, "a name that did not resolve".into());
        }
        let observed = self.observed(index, leading);
        let holds = match expected {
            // What a packet did not do is known only if its end is.
            Expectation::Not(_) if is_unseen && !observed.some_fit => return (false, UNSEEN.into()),
            Expectation::Not(_) => !observed.some_fit && !observed.values.iter().any(|seen| seen == shown::LEFT_OUT),
            Expectation::Cause(None) | Expectation::Answer(_) | Expectation::Time(..) => {
                observed.some_fit && !observed.some_differ
            }
            _ => observed.some_fit,
        };
        match (expected, leading.request.timing.total) {
            (Expectation::Time(..), Some(total)) if holds => (true, crate::request::words::milliseconds(total)),
            _ => (holds, observed.list()),
        }
    }

    fn observed(&self, index: usize, leading: &Flow) -> Observed {
        let severity = self.verdicts.iter().map(|(outcome, _)| outcome.severity()).max();
        let worst = self.verdicts.iter().filter(|(outcome, _)| Some(outcome.severity()) == severity);
        let expected = &self.expectations[index];
        let known = self.by_destination.get(&leading.original.destination);
        let mut observed = known.map(|known| known[index].clone()).unwrap_or_default();
        if matches!(expected, Expectation::Not(_) | Expectation::Answer(_) | Expectation::Time(..)) {
            let tried = self.tried_destinations.iter().filter_map(|destination| self.by_destination.get(destination));
            tried.for_each(|other| observed.merge(&other[index]));
        }
        match expected.subject() {
            Expectation::Outcome(expected) => {
                worst.for_each(|(outcome, _)| observed.add(&outcome.to_string(), outcome == expected));
            }
            Expectation::Cause(expected) => {
                let causes = worst.map(|(_, cause)| cause.as_deref());
                causes.for_each(|cause| observed.add(cause.unwrap_or("none"), cause == *expected));
            }
            _ if is_by_destination(expected) => {}
            _ => shown::values(leading, expected, |value, fits| observed.add(value, fits)),
        }
        observed
    }
}
