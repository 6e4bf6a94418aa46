//! Why one of a client's flows could fail without the client failing, as its other flows show.

use lasthop_model::dns;

use super::{Effect, Flow, Outcome, Question, Standing};

/// A client that falls back to another address has begun that connection within this many nanoseconds, or once the
/// first has timed out.
const FALLBACK: u64 = 1_000_000_000;

pub type Excuse = (Effect, &'static str);

/// A connection that never opened is excused by one that did soon after, to the same port in the other family.
pub fn for_connection(failed: &Flow, others: &[&Flow]) -> Option<Excuse> {
    let to = failed.original.to().filter(|_| failed.request.timing.connect.is_none())?;
    let lasted = failed.packets.iter().flat_map(|packet| &packet.hops).map(|hop| hop.time).max().unwrap_or(0);
    let is_fallback = |other: &&Flow| {
        other.request.timing.connect.is_some()
            && other.began.checked_sub(failed.began).is_some_and(|later| later <= lasted.saturating_add(FALLBACK))
            && other
                .original
                .to()
                .is_some_and(|other| other.port == to.port && other.address.is_ipv4() != to.address.is_ipv4())
    };
    others.iter().any(is_fallback).then_some((Effect::GotBy, "the client fell back to the other address family"))
}

/// lasthop's `own_client` connects only if the name has resolved.
pub fn for_lookup(failed: &Flow, others: &[&Flow], own_client: bool) -> Option<Excuse> {
    let successes = || others.iter().filter(|other| other.succeeded() && other.is_lookup());
    let connected = others.iter().any(|other| other.began > failed.began && !other.is_lookup());
    // musl asks all its servers at once from one socket, and takes the first answer.
    if successes().any(|other| other.original.source == failed.original.source) {
        let effect = if failed.verdict.standing() == Standing::Lost { Effect::GotBy } else { Effect::Expected };
        return Some((effect, "another server answered first"));
    }
    let questions = &failed.request.questions;
    let Some(question) =
        questions.last().filter(|last| last.code.is_some() && failed.verdict.outcome == Outcome::Delivered)
    else {
        let resolved = own_client || successes().next().is_some() || questions.iter().any(has_records);
        return (resolved && connected).then_some((Effect::GotBy, "the name resolved all the same"));
    };

    let found = || successes().flat_map(|other| &other.request.questions).filter(|found| has_records(found));
    let is_stem =
        |other: &Question| question.name.strip_prefix(&other.name).is_some_and(|suffix| suffix.starts_with('.'));
    let is_negative = [dns::NXDOMAIN, dns::NOERROR].into_iter().any(|code| question.code == Some(dns::code_name(code)));
    let is_same = |other: &Question| questions.iter().any(|own| (&own.name, &own.kind) == (&other.name, &other.kind));
    let resolved = found().any(|other| other.name.split('.').next() == question.name.split('.').next());
    if found().any(is_same) || !is_negative {
        resolved.then_some((Effect::GotBy, "another look-up succeeded"))
    } else if resolved || others.iter().flat_map(|other| &other.request.questions).any(is_stem) {
        Some((Effect::Expected, "that is a step of the search path"))
    } else {
        // The name was found elsewhere, such as in `hosts`, or it was not the one that the client needed.
        connected.then_some((Effect::Expected, "the client went on to connect"))
    }
}

fn has_records(question: &Question) -> bool {
    question.code.is_some() && !question.empty
}
