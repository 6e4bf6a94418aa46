//! What one flow shows about an expectation.

use lasthop_model::Endpoint;

use super::Expectation;
use crate::report::{Answer, Flow, Hop, Outcome, Owner, Packet, Step, Verdict};

/// Stands among the places that a packet passed, if some are not known.
pub(super) const LEFT_OUT: &str = "hops that a busy watch left out";
const NONE: &str = "none";

/// Calls `note` with each value that the flow has for the expectation's key, and whether that is the one expected.
pub(super) fn values(flow: &Flow, expected: &Expectation, mut note: impl FnMut(&str, bool)) {
    let verdict = &flow.verdict;
    match expected.subject() {
        Expectation::Outcome(outcome) => note(&verdict.outcome.to_string(), verdict.outcome == *outcome),
        Expectation::Cause(cause) => note(verdict.cause.as_deref().unwrap_or(NONE), verdict.cause.as_deref() == *cause),
        Expectation::Via(name) => {
            let hops = flow.packets.iter().flat_map(|packet| &packet.hops);
            hops.flat_map(names).for_each(|seen| note(seen, seen.eq_ignore_ascii_case(name)));
            if flow.packets.iter().any(Packet::is_outlined) {
                note(LEFT_OUT, false);
            }
        }
        Expectation::Backend(backend) => {
            let seen = flow.backend.as_deref();
            note(seen.unwrap_or(NONE), seen.is_some_and(|seen| is_backend(seen, backend)));
        }
        Expectation::Rule(name) => {
            let seen = rule(verdict);
            note(&seen, seen.eq_ignore_ascii_case(name));
        }
        Expectation::Place(name) => {
            let places = [&verdict.place.namespace].into_iter().chain(&verdict.place.device);
            places.for_each(|seen| note(seen, seen.eq_ignore_ascii_case(name)));
        }
        Expectation::Owner(name) => match &verdict.owner {
            Some(Owner { program, objects, .. }) => {
                note(program, program.eq_ignore_ascii_case(name));
                for object in objects {
                    let [whole, by_slash] =
                        [' ', '/'].map(|between| format!("{}{between}{}", object.kind, object.name));
                    note(&whole, [&whole, &by_slash, &object.name].iter().any(|form| form.eq_ignore_ascii_case(name)));
                }
            }
            None => note(NONE, name == NONE),
        },
        Expectation::Answer(name) => match &verdict.answer {
            Some(answer) => note(&answer.to_string(), is_answer(answer, &name.to_lowercase())),
            None => note(NONE, name == NONE),
        },
        // A request that got nowhere took no time that could be judged.
        Expectation::Time(relation, limit) => match flow.request.timing.total {
            Some(total) if relation.holds((total * 1e3).round() as u64, *limit) => note("", true),
            Some(total) => note(&crate::request::words::milliseconds(total), false),
            None if verdict.outcome == Outcome::Delivered => note("no answer to time", false),
            None => note(&format!("a flow that was {}", verdict.outcome), false),
        },
        Expectation::Losses(..) | Expectation::Not(_) => {}
    }
}

/// The deciding rule's `TABLE/CHAIN`, or `none`.
pub(super) fn rule(verdict: &Verdict) -> String {
    let rule = verdict.deciding_rule.as_ref().map(|placed| &placed.matched.rule);
    rule.map_or_else(|| NONE.into(), |rule| format!("{}/{}", rule.table, rule.chain))
}

/// The first word of the detail, such as `503` or `NXDOMAIN`.
pub(super) fn code(answer: &Answer) -> &str {
    answer.detail.split([' ', ',']).next().unwrap_or_default()
}

/// `name` is in lower case.
fn is_answer(answer: &Answer, name: &str) -> bool {
    let (code, kind) = (code(answer).to_lowercase(), answer.kind.to_string().to_lowercase());
    let in_class =
        kind == "http" && name.strip_suffix("xx").is_some_and(|class| class.len() == 1 && code.starts_with(class));
    let whole = [answer.detail.to_lowercase(), answer.to_string().to_lowercase()];
    let is_code = ["http", "dns"].contains(&&*kind) && name == code;
    name == if answer.ok { "ok" } else { "failed" }
        || name == kind
        || is_code
        || in_class
        || whole.iter().any(|one| one == name)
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
