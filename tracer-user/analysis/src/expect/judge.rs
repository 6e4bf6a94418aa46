//! Tests expectations against the flows of a recording.
//!
//! `outcome` and `cause` are about the worst flows, as the exit status is, so `outcome=delivered` means all of them.
//! `via` and `backend` are about the flows to the leading flow's destination, so a name lookup cannot satisfy them.

use std::borrow::Cow;
use std::rc::Rc;

use lasthop_model::Endpoint;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Expectation;
use crate::report::{Coverage, Effect, Flow, Hop, Outcome, Packet, Report, Step};

const MAX_LISTED: usize = 40;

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
    checker.findings(&report.coverage)
}

/// Takes flows one at a time, in any order, and keeps only what the expectations ask about.
pub struct Checker<'a> {
    expectations: &'a [Expectation],
    leading: Option<Flow>,
    /// Each combination of an outcome and a cause that some flow had.
    verdicts: Vec<(Outcome, Option<String>)>,
    /// For each expectation, what the flows to a destination showed. Until the last flow, any destination may lead.
    by_destination: FxHashMap<String, Rc<[Observed]>>,
    /// The values of `by_destination`. Most destinations have the same one, and share it.
    shared: FxHashSet<Rc<[Observed]>>,
}

/// What some flows showed about one expectation.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Observed {
    holds: bool,
    /// The first values that were seen, each once. There is one more than is listed, to show that some are left out.
    values: Vec<String>,
}

impl Observed {
    /// Whether [`Self::add`] would change anything.
    fn lacks(&self, value: &str, fits: bool) -> bool {
        (fits && !self.holds) || self.would_list(value)
    }

    fn would_list(&self, value: &str) -> bool {
        self.values.len() <= MAX_LISTED && !self.values.iter().any(|known| known == value)
    }

    fn add(&mut self, value: &str, fits: bool) {
        self.holds |= fits;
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

impl<'a> Checker<'a> {
    pub fn new(expectations: &'a [Expectation]) -> Self {
        let (by_destination, shared) = Default::default();
        Self { expectations, leading: None, verdicts: Vec::new(), by_destination, shared }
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
        self.observe(flow);
    }

    /// Notes what the flow shows about `via` and `backend`.
    fn observe(&mut self, flow: &Flow) {
        let mut observed = match self.by_destination.get(&flow.original.destination) {
            Some(known) => Cow::Borrowed(&**known),
            None => Cow::Owned(vec![Observed::default(); self.expectations.len()]),
        };
        let mut asked = false;
        for (index, expected) in self.expectations.iter().enumerate() {
            let mut note = |value: &str, fits: bool| {
                asked = true;
                if observed[index].lacks(value, fits) {
                    observed.to_mut()[index].add(value, fits);
                }
            };
            match expected {
                Expectation::Via(name) => {
                    let hops = flow.packets.iter().flat_map(|packet| &packet.hops);
                    hops.flat_map(names).for_each(|seen| note(seen, seen.eq_ignore_ascii_case(name)));
                    if flow.packets.iter().any(Packet::is_outlined) {
                        note("hops that a busy watch left out", false);
                    }
                }
                Expectation::Backend(backend) => {
                    let seen = flow.backend.as_deref();
                    note(seen.unwrap_or("none"), seen.is_some_and(|seen| is_backend(seen, backend)));
                }
                Expectation::Outcome(_) | Expectation::Cause(_) => {}
            }
        }
        if let (true, Cow::Owned(changed)) = (asked, observed) {
            let changed = self.shared.get(&changed[..]).cloned().unwrap_or_else(|| changed.into());
            self.shared.insert(changed.clone());
            self.by_destination.insert(flow.original.destination.clone(), changed);
        }
    }

    /// A finding for each expectation, given what the recording could not see.
    pub fn findings(&self, coverage: &Coverage) -> Vec<Finding> {
        let finding = |(index, expected): (usize, &Expectation)| {
            let (holds, seen) = match (&self.leading, coverage.describe_gaps()) {
                _ if coverage.incomplete => (false, "an incomplete recording".into()),
                (_, Some(gaps)) => (false, format!("a recording that {gaps}: what was not seen cannot be asserted")),
                (None, None) => (false, "no flow".into()),
                (Some(leading), None) => {
                    let observed = self.observed(index, leading);
                    (observed.holds, observed.list())
                }
            };
            Finding { expected: expected.clone(), holds, seen }
        };
        self.expectations.iter().enumerate().map(finding).collect()
    }

    fn observed(&self, expectation: usize, leading: &Flow) -> Observed {
        let severity = self.verdicts.iter().map(|(outcome, _)| outcome.severity()).max();
        let worst = self.verdicts.iter().filter(|(outcome, _)| Some(outcome.severity()) == severity);
        let mut observed = Observed::default();
        match &self.expectations[expectation] {
            Expectation::Outcome(Outcome::Delivered) if leading.verdict.effect() == Effect::Unresolved => {
                observed.add("a name that did not resolve", false);
            }
            Expectation::Outcome(expected) => {
                worst.for_each(|(outcome, _)| observed.add(&outcome.to_string(), outcome == expected));
            }
            Expectation::Cause(expected) => {
                let mut causes = worst.map(|(_, cause)| cause.as_deref());
                causes.clone().for_each(|cause| observed.add(cause.unwrap_or("none"), cause == *expected));
                // `cause=none` must hold of every one of the worst flows.
                observed.holds &= expected.is_some() || causes.all(|cause| cause.is_none());
            }
            Expectation::Via(_) | Expectation::Backend(_) => {
                if let Some(known) = self.by_destination.get(&leading.original.destination) {
                    observed = known[expectation].clone();
                }
            }
        }
        observed
    }
}

/// The namespace, devices and chain that a packet passed at this hop. A device that it was only routed to is left out.
fn names(hop: &Hop) -> impl Iterator<Item = &str> {
    let (first, second) = match &hop.step {
        Step::Rule { rule } => (Some(&rule.rule.chain), None),
        Step::Transmit { by } | Step::Receive { by } => (Some(by), None),
        Step::Bridge { from, to } => (Some(from), Some(to)),
        _ => (None, None),
    };
    [Some(&*hop.namespace), first.map(String::as_str), second.map(String::as_str)].into_iter().flatten()
}

fn is_backend(seen: &str, expected: &Endpoint) -> bool {
    let fits =
        |seen: Endpoint| seen.address == expected.address && (expected.port.is_none() || expected.port == seen.port);
    seen.parse().is_ok_and(fits)
}
