//! Tests expectations against a report.
//!
//! `outcome` and `cause` are about the worst flows, as the exit status is, so `outcome=delivered` means all of them.
//! `via` and `backend` are about the flows to the leading flow's destination, so a name lookup cannot satisfy them.

use rustc_hash::FxHashSet;

use super::Expectation;
use crate::report::{Flow, Hop, Report, Step};
use lasthop_model::Endpoint;

const MAX_LISTED: usize = 40;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub expected: Expectation,
    pub holds: bool,
    pub seen: String,
}

/// Nothing holds of a recording that is incomplete or has no flow.
pub fn judge(report: &Report, expectations: &[Expectation]) -> Vec<Finding> {
    let finding = |expected: &Expectation| {
        let (holds, seen) = match report.leading_flow() {
            _ if report.coverage.incomplete => (false, "an incomplete recording".into()),
            None => (false, "no flow".into()),
            Some(leading) => test(expected, leading, &report.flows),
        };
        Finding { expected: expected.clone(), holds, seen }
    };
    expectations.iter().map(finding).collect()
}

fn test(expected: &Expectation, leading: &Flow, flows: &[Flow]) -> (bool, String) {
    let mut worst = flows.iter().map(|flow| &flow.verdict);
    let mut worst = worst.by_ref().filter(|verdict| verdict.outcome.severity() == leading.verdict.outcome.severity());
    let alike = flows.iter().filter(|flow| flow.original.destination == leading.original.destination);
    match expected {
        Expectation::Outcome(outcome) => {
            let seen: Vec<_> = worst.map(|verdict| verdict.outcome).collect();
            (seen.contains(outcome), list(seen.iter().map(ToString::to_string)))
        }
        Expectation::Cause(cause) => {
            let seen: Vec<_> = worst.by_ref().map(|verdict| verdict.cause.as_deref()).collect();
            let holds = if cause.is_some() { seen.contains(cause) } else { seen.iter().all(Option::is_none) };
            (holds, list(seen.iter().map(|cause| cause.unwrap_or("none").to_owned())))
        }
        Expectation::Via(name) => {
            let hops = alike.flat_map(|flow| &flow.packets).flat_map(|packet| &packet.hops);
            let seen = hops.flat_map(names);
            (seen.clone().any(|seen| seen.eq_ignore_ascii_case(name)), list(seen.map(str::to_owned)))
        }
        Expectation::Backend(backend) => {
            let seen = alike.map(|flow| flow.backend.as_deref().unwrap_or("none"));
            (seen.clone().any(|seen| is_backend(seen, backend)), list(seen.map(str::to_owned)))
        }
    }
}

/// The namespace, devices and chain that a packet passed at this hop. A device that it was only routed to is left out.
fn names(hop: &Hop) -> impl Iterator<Item = &str> + Clone {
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

/// Each item once, in order.
fn list(items: impl Iterator<Item = String>) -> String {
    let mut known = FxHashSet::default();
    let mut items: Vec<String> = items.filter(|item| known.insert(item.clone())).take(MAX_LISTED + 1).collect();
    if items.len() > MAX_LISTED {
        items[MAX_LISTED] = "…".into();
    }
    if items.is_empty() { "nothing".into() } else { items.join(", ") }
}
