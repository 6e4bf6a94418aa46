//! Confirms the links of a flow that is about to end, now that all that happened on its onward flows is known.

use std::ops::Range;

use lasthop_analysis::journey::Journey;
use lasthop_analysis::report::Analysis;
use lasthop_analysis::request::Exchange;
use lasthop_model::{Direction, DnsResponse, FlowId, LinkedBy, Observation, Observed, Origin, Outcome, Stage};

use super::flows::Flows;
use super::links::{Entry, Link};
use crate::capture::Mark;

pub struct Onward {
    pub flow: FlowId,
    pub origin: Origin,
    /// The part of it that was for this client.
    pub times: Range<u64>,
}

/// A flow's confirmed onward flows. If it has none and may have failed for the sake of one, an observation says so.
pub fn confirm(parent: FlowId, flows: &Flows, analysis: &Analysis) -> (Vec<Onward>, Option<Observed>) {
    let entry = flows.links.get(parent).filter(|entry| !entry.suspects.is_empty());
    let Some((entry, (server, _))) = entry.and_then(|entry| Some((entry, entry.server.as_ref()?))) else {
        return (Vec::new(), None);
    };
    let journey = Journey::new(analysis.sightings(parent));
    let exchange = Exchange::new(&journey, analysis.observations(parent));
    let last_answer = exchange.data(Direction::Reply).next_back().map(|answer| answer.first().time);
    let was_served = last_answer.is_some() && !exchange.is_refused() && exchange.awaited_since().is_none();
    let has_failed = |flow| {
        let status = flows.open.get(&flow).and_then(|open| open.status);
        status.is_some_and(|status| status.outcome != Outcome::Delivered || status.refused)
    };

    let links = || {
        flows.links.onward(parent).filter_map(|flow| Some((flow, flows.links.get(flow)?, flows.links.get(flow)?.link?)))
    };
    let first_marked = links().filter(|(.., link)| !link.is_guess()).map(|(.., link)| link.time).min();
    let is_plausible = |flow: FlowId, link: Link| {
        if link.by == LinkedBy::Question {
            return !was_answered_before(flow, link, analysis);
        }
        // What the server opens once it has passed the request on, or has answered it, is for something else.
        let may_be_tickets = exchange.is_tls() && link.by == LinkedBy::Thread;
        let too_late = first_marked.is_some_and(|marked| marked < link.time)
            || (!may_be_tickets && last_answer.is_some_and(|answer| (link.served..link.time).contains(&answer)));
        !link.is_guess() || !(too_late || (link.by == LinkedBy::Timing && was_served && has_failed(flow)))
    };
    let confirmed = |(flow, own, link): (FlowId, &Entry, Link)| {
        // A resolver's other questions are its other clients', or its own.
        let asks = |entry: &Entry| {
            entry.requests.iter().flat_map(|(_, marks)| marks).any(|mark| matches!(mark, Mark::Question(_)))
        };
        (!(link.is_guess() && asks(entry) && asks(own))).then_some(())?;
        let times = own_part(own, entry, link, flow, analysis)?;
        // The sightings of a flow that is not deferred have been written, and cannot be cut.
        let can_be_cut = flows.open.get(&flow)?.deferred && !analysis.is_damaged(flow);
        (is_plausible(flow, link) && (can_be_cut || (times == (0..u64::MAX) && !flows.open.get(&flow)?.deferred)))
            .then_some(())?;
        let same_destination = || {
            let onward = Journey::new(analysis.sightings(flow)).original().map(|ip| ip.to());
            onward.is_some() && onward == journey.original().map(|ip| ip.to()) && own.disturbed.is_none()
        };
        let linked_by = if link.by == LinkedBy::Timing && same_destination() { LinkedBy::Destination } else { link.by };
        Some(Onward { flow, origin: Origin { flow: parent, process: server.name.clone(), linked_by }, times })
    };
    let onward: Vec<Onward> = links().filter_map(confirmed).collect();
    let failed = entry.suspects.iter().filter(|&&suspect| has_failed(suspect)).count() as u32;
    let unlinked = (onward.is_empty() && !was_served).then_some(Observed::Unlinked { failed });
    (onward, unlinked)
}

/// Whether a resolver had answered the question, as from its cache, before it asked it for some other client.
fn was_answered_before(onward: FlowId, link: Link, analysis: &Analysis) -> bool {
    let asked = analysis.observations(onward).iter().find_map(|one| match &one.what {
        Observed::DnsQuery(question) if one.time >= link.time => Some(question),
        _ => None,
    });
    let mut earlier = analysis.observations(link.parent).iter().filter(|one| one.time < link.time);
    let last = earlier.rfind(|one| match &one.what {
        Observed::DnsQuery(question) | Observed::DnsResponse(DnsResponse { question, .. }) => Some(question) == asked,
        _ => false,
    });
    last.is_some_and(|last| matches!(last.what, Observed::DnsResponse(_)))
}

/// The times within which an onward flow carried only its parent's request. None if it carried another at once.
fn own_part(own: &Entry, parent: &Entry, link: Link, flow: FlowId, analysis: &Analysis) -> Option<Range<u64>> {
    let is_parents = |marks: &[_]| parent.requests.iter().flat_map(|(_, marks)| marks).any(|mark| marks.contains(mark));
    let is_foreign = |(time, marks): &&(u64, Vec<_>)| match link.is_guess() {
        true => own.disturbed.is_some_and(|disturbed| disturbed < *time) && *time > own.requests[0].0,
        false => !is_parents(marks),
    };
    let foreign = || own.requests.iter().filter(is_foreign).map(|(time, _)| *time);
    let start = if foreign().any(|time| time < link.time) { link.time } else { 0 };
    let next = foreign().find(|&time| time > link.time);

    let within = |one: &&Observation| (start..next.unwrap_or(u64::MAX)).contains(&one.time);
    let (mut waiting, mut answered) = (0_u32, None);
    for observation in analysis.observations(flow).iter().filter(within) {
        match observation.what {
            Observed::HttpRequest | Observed::DnsQuery(_) => waiting += 1,
            Observed::HttpResponse { .. } | Observed::DnsResponse(_) => {
                (waiting, answered) = (waiting.checked_sub(1)?, Some(observation.time));
            }
            _ => {}
        }
    }
    // Once packets go unreported, another client's request may be among them.
    let mut gaps = analysis.sightings(flow).iter().filter(|sighting| sighting.stage == Stage::Unreported);
    let is_shared = own.disturbed.is_some() || !link.is_guess();
    let gap = gaps.find(|gap| is_shared && waiting == 0 && answered.is_some_and(|answered| gap.time > answered));
    (next.is_none() || waiting == 0)
        .then(|| start..next.into_iter().chain(gap.map(|gap| gap.time + 1)).min().unwrap_or(u64::MAX))
}
