//! Puts the full probes on for a moment, to follow a retry or the next flow of a kind that is only inferred.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use lasthop_analysis::journey::{Journey, Trail};
use lasthop_analysis::report::{Flow, PlacedRule};
use lasthop_model::{Action, Basis, Conntrack, ConntrackState, Fate, FlowId, Outcome, Record, Rule, Sighting};

use super::allowance::Allowance;
use super::examine::{dropping_rule, server_of, service_at};
use super::kinds::{Counted, KindId, Kinds};
use crate::session::clock::{MILLISECOND, SECOND};
use crate::session::flows::OpenFlow;
use crate::session::state::Session;
use crate::session::watch;

/// For so long after a loss, its retry is waited for. A SYN's second retry comes after three seconds, and a packet that
/// waits for its next hop is dropped as late.
const WAITING: u64 = 9 * SECOND / 2;
/// After a look that found nothing, the next waits this long, and twice as long each time.
const FIRST_PAUSE: u64 = 2 * SECOND;
/// An example is renewed after this long, if its kind is still seen.
const RENEWAL: u64 = 600 * SECOND;

pub struct Lookout {
    /// The kinds that are looked for, each with when that ends and the keys of its flows.
    sought: BTreeMap<KindId, (u64, [u32; 4])>,
    /// The flow that is being followed for each kind that has found one.
    found: BTreeMap<KindId, FlowId>,
    /// The keys that the probes have been given.
    wanted: BTreeSet<u32>,
    /// For the full probes.
    time: Allowance,
    updated: u64,
    timeout: u64,
}

impl Lookout {
    /// `timeout` is how long a packet may go unanswered.
    pub fn new(timeout: u64) -> Self {
        let (sought, found, wanted) = Default::default();
        Self { sought, found, wanted, time: Allowance::new(40, 15 * SECOND), updated: 0, timeout }
    }

    pub fn update(&mut self, session: &mut Session<'_>, kinds: &mut Kinds) {
        let now = session.capture.now();
        if session.capture.is_armed() {
            self.time.spend(now, now - self.updated);
            self.follow(session, kinds);
        }
        self.updated = now;
        let is_spent = self.time.left(now) < if session.capture.is_armed() { 1 } else { WAITING };
        for (id, _) in self.sought.extract_if(.., |_, (until, _)| now > *until || is_spent) {
            kinds.all.get_mut(&id).into_iter().for_each(|counted| put_off(counted, now));
        }
        for (&id, counted) in kinds.all.iter().filter(|_| !is_spent) {
            if counted.last_seen >= counted.next_look
                && now < counted.last_seen + WAITING
                && !self.found.contains_key(&id)
            {
                let until = self.sought.get(&id).map_or(counted.last_seen + WAITING, |sought| sought.0);
                self.sought.insert(id, (until, counted.latest.keys));
            }
        }
        if !session.capture.is_armed() {
            // A first try may be sent at any time, so the wait for one begins only once the probes are on again.
            let awaits = |id: &KindId| kinds.all.get(id).is_some_and(|counted| counted.awaits_a_first_try);
            self.sought.iter_mut().filter(|(id, _)| awaits(id)).for_each(|(_, sought)| sought.0 = now + WAITING);
        }
        if let Err(error) = self.steer(session) {
            session.record(Record::Blind(format!("the way of lost flows: {error:#}")));
            self.time.spend(now, WAITING);
            self.sought.clear();
        }
        if session.capture.is_armed() && (is_spent || (self.sought.is_empty() && self.found.is_empty())) {
            self.finish(session, kinds);
        }
    }

    /// Judges the flows that have been found by what is known of them, and takes the full probes off.
    pub fn finish(&mut self, session: &mut Session<'_>, kinds: &mut Kinds) {
        session.update_statuses(true);
        for flow in self.found.values().copied().collect::<BTreeSet<FlowId>>() {
            self.conclude(session, kinds, flow);
        }
        session.flows.open.keys().copied().collect::<Vec<FlowId>>().into_iter().for_each(|flow| session.discard(flow));
        session.capture.disarm();
    }

    /// Tells the probes which flows to follow, and attaches them if there are any.
    fn steer(&mut self, session: &mut Session<'_>) -> Result<()> {
        let wanted: BTreeSet<u32> = self.sought.values().flat_map(|(_, keys)| *keys).collect();
        self.wanted
            .symmetric_difference(&wanted)
            .try_for_each(|key| session.capture.want(*key, wanted.contains(key)))?;
        self.wanted = wanted;
        if self.sought.is_empty() { Ok(()) } else { session.capture.arm(&mut session.inventory) }
    }

    /// Looks through the flows that the probes report, all of which have shown a sign of a loss.
    fn follow(&mut self, session: &mut Session<'_>, kinds: &mut Kinds) {
        session.update_statuses(false);
        let now = session.read_until;
        for flow in session.flows.open.keys().copied().collect::<Vec<FlowId>>() {
            let is_sought = |id: &KindId| {
                kinds.all.get(id).is_some_and(|counted| is_like(session.analysis.sightings(flow), counted))
            };
            let like: Vec<KindId> = self.sought.keys().copied().filter(is_sought).collect();
            for id in like {
                self.sought.remove(&id);
                self.found.insert(id, flow);
            }
            let Some(open) = session.flows.open.get(&flow) else { continue };
            if !self.found.values().any(|found| *found == flow) {
                // Its drop may be yet to come.
                if self.sought.is_empty() || open.status.is_some_and(|status| status.outcome != Outcome::Unknown) {
                    session.capture.shed_flow(flow);
                    session.discard(flow);
                }
            } else if self.is_over(open, now) {
                self.conclude(session, kinds, flow);
            }
        }
    }

    /// Sooner than a watch would say so, since the whole node pays for the wait.
    fn is_over(&self, open: &OpenFlow, now: u64) -> bool {
        let is_settled = open.status.filter(|_| !open.stale).is_some_and(|status| match status.outcome {
            Outcome::Dropped if !status.midstream && status.repeated => now > open.last + 20 * MILLISECOND,
            Outcome::Dropped => status.retry_due.is_some_and(|due| now > due + 100 * MILLISECOND),
            Outcome::LeftNode => status.repeated,
            _ => false,
        });
        is_settled || watch::is_over(open, now, self.timeout.min(WAITING))
    }

    /// Ends a flow, and makes it the example of the kinds that it was found for, if it explains them better.
    fn conclude(&mut self, session: &mut Session<'_>, kinds: &mut Kinds, flow: FlowId) {
        let now = session.capture.now();
        let protocol = session.analysis.sightings(flow).first().map(|first| first.headers.own().protocol);
        let was_a_retry = begins_with_a_retry(session.analysis.sightings(flow));
        let example = session.take_example(flow, session.read_until);
        let service = example.as_ref().and_then(|(flow, _)| {
            let look_up = || service_at(session, protocol?, flow.original.to()?, flow.backend.is_some());
            flow.service.clone().or_else(look_up)
        });
        for (id, _) in self.found.extract_if(.., |_, found| *found == flow) {
            let Some(counted) = kinds.all.get_mut(&id) else { continue };
            let was_dropped = counted.latest.discard().is_some();
            match example.as_ref().map(|example| (example.0.verdict.outcome, example)) {
                Some((Outcome::Delivered, (flow, _))) if flow.lost_a_packet() => {
                    (counted.recovers, counted.next_look) = (true, now + RENEWAL);
                }
                Some((outcome, (flow, records)))
                    if outcome != Outcome::Delivered && (!was_dropped || is_as_good(counted, flow, outcome)) =>
                {
                    counted.explain(flow.clone(), records.clone(), service.clone());
                    counted.awaits_a_first_try = was_a_retry && flow.verdict.deciding_rule.is_none();
                    (counted.failed_looks, counted.next_look) =
                        (0, now + if counted.awaits_a_first_try { 0 } else { RENEWAL });
                }
                _ => put_off(counted, now),
            }
            kinds.has_changed = true;
        }
    }
}

/// Whether an observed failure says as much as a drop did.
fn is_as_good(counted: &Counted, flow: &Flow, outcome: Outcome) -> bool {
    let names_a_cause = flow.verdict.cause.is_some() || counted.example.verdict.cause.is_none();
    // A retry runs no nat rule, so it cannot name the one that sent the first try astray.
    let is_nat = |rule: &PlacedRule| matches!(rule.matched.rule.action, Action::Dnat(_));
    let forgets_a_rule =
        counted.example.verdict.deciding_rule.as_ref().is_some_and(is_nat) && flow.verdict.deciding_rule.is_none();
    let says_as_much = !forgets_a_rule && (names_a_cause || counted.basis == Basis::Inferred);
    matches!(outcome, Outcome::Dropped | Outcome::Rejected) && says_as_much
}

fn put_off(counted: &mut Counted, now: u64) {
    counted.next_look = now + (FIRST_PAUSE << counted.failed_looks.min(10)).min(RENEWAL);
    counted.failed_looks += 1;
}

/// Whether conntrack knew the flow before its first packet here, and had seen no answer.
fn begins_with_a_retry(sightings: &[Sighting]) -> bool {
    is_of_a_retry(sightings.iter().filter_map(|one| one.state.conntrack))
}

/// An ICMP error about a packet may be seen before that packet's drop, and says nothing of which try it was.
fn is_of_a_retry(mut entries: impl Iterator<Item = Conntrack>) -> bool {
    let entry = entries.find(|entry| entry.state != ConntrackState::Related);
    entry.is_some_and(|entry| entry.state == ConntrackState::New && entry.has(Conntrack::CONFIRMED))
}

/// Whether a flow has met what the latest loss of this kind did.
fn is_like(sightings: &[Sighting], counted: &Counted) -> bool {
    let trip = &counted.latest;
    if counted.awaits_a_first_try && begins_with_a_retry(sightings) {
        return false;
    }
    let has_server = |one: &Sighting| [trip.server, server_of(trip.end())].contains(&server_of(one));
    let has_client = |one: &Sighting| {
        let ip = one.headers.own();
        trip.client.address == if one.direction.is_reply() { ip.destination } else { ip.source }
    };
    let (same_server, same_client) = (sightings.iter().any(has_server), sightings.iter().any(has_client));
    if !same_server || trip.discard().is_none() {
        // The tripwire counts another flow's drop as a kind of its own, so that is not why this one was sent again.
        let is_counted =
            sightings.iter().filter_map(Sighting::discard).any(|discard| discard.is_a_loss_by_itself(false));
        let is_that_flow =
            sightings.iter().any(|one| [one.headers.own().from(), one.headers.own().to()].contains(&trip.client));
        return same_server && same_client && (is_that_flow || !is_counted);
    }
    let is_there = |trail: &&Trail<'_>| {
        trail.fate == Fate::Dropped
            && (trail.last().namespace, trail.discard()) == (trip.end().namespace, trip.discard())
    };
    // Another client's flow may be another pod's, or meet another rule. The same client's corrects a wrong inference.
    let is_the_same_loss = |trail: &Trail<'_>| {
        same_client || (!counted.is_of_a_client && rule_of(trail.sightings.iter().copied()) == rule_of(trip.way.iter()))
    };
    Journey::new(sightings).trails.iter().filter(is_there).any(is_the_same_loss)
}

fn rule_of<'a>(way: impl DoubleEndedIterator<Item = &'a Sighting>) -> Option<&'a Rule> {
    dropping_rule(way).map(|found| &found.rule)
}

#[cfg(test)]
mod tests {
    use lasthop_model::ConntrackState::{Established, New, Related};

    use super::*;

    #[test]
    fn a_retry_is_told_also_behind_an_icmp_error() {
        let confirmed = |state| Conntrack { state, reply: false, status: Conntrack::CONFIRMED };
        let (first, retry, error) = (Conntrack { status: 0, ..confirmed(New) }, confirmed(New), confirmed(Related));
        assert!(is_of_a_retry([retry].into_iter()) && is_of_a_retry([error, retry].into_iter()));
        for entries in [[first, retry], [error, first], [confirmed(Established), retry]] {
            assert!(!is_of_a_retry(entries.into_iter()), "{entries:?}");
        }
    }
}
