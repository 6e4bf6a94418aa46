use crate::diagnosis::{Case, Check, Diagnosis};
use crate::journey::Trail;
use lasthop_model::{Conntrack, Hook, NetnsId, Sighting, Stage};

pub const CHECK: Check = Check {
    id: "conntrack-race",
    meaning: "Two packets race to create one conntrack entry, and the loser is dropped.",
    recognised: "Two packets of one flow each had a new entry of their own at the same time; one was confirmed, and the other dropped where entries are. Or SNAT found a port free, and conntrack then refused it, once.",
    fix: "Use single-request-reopen or TCP in the resolver, or a node-local DNS cache. For SNAT, use --random-fully.",
    run,
};

/// Whether netfilter dropped the packet as conntrack was confirming its new entry, with no rule to blame. Conntrack
/// confirms an entry at the end of POSTROUTING or INPUT.
pub fn dropped_unconfirmed(case: &Case<'_>) -> bool {
    let last_hook =
        case.trail.fatal_visit().is_some_and(|(visit, _)| matches!(visit.hook, Hook::Postrouting | Hook::Input));
    // An NFQUEUE's program can also drop a packet in these hooks, but such a packet is never seen at the hook's end.
    let before = case.trail.sightings.iter().rev().nth(1);
    let at_the_end = before.is_some_and(|before| matches!(before.stage, Stage::Confirm | Stage::HookPassed(_)));
    last_hook && at_the_end && case.dropping_rule().is_none() && is_unconfirmed(case.trail.last())
}

fn is_unconfirmed(sighting: &Sighting) -> bool {
    sighting
        .state
        .conntrack
        .is_some_and(|entry| !entry.has(Conntrack::CONFIRMED) && entry.state == lasthop_model::ConntrackState::New)
}

/// When the packet first had a new entry of its own in that namespace.
fn own_entry(trail: &Trail<'_>, namespace: NetnsId) -> Option<u64> {
    trail
        .sightings
        .iter()
        .find(|sighting| sighting.namespace == namespace && is_unconfirmed(sighting))
        .map(|first| first.time)
}

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    dropped_unconfirmed(case).then(|| within_the_flow(case).or_else(|| with_another_flow(case)))?
}

/// SNAT keeps a packet's source port only if that port is free. If conntrack then finds it taken, another flow took it
/// in between.
fn with_another_flow<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (_, sightings) = case.trail.fatal_visit().filter(|_| case.finding.losses == 1)?;
    let (before, after) = (sightings.first()?.headers.ip, case.trail.last().headers.ip);
    let kept_its_port = before.source != after.source && before.ports().is_some() && before.ports() == after.ports();
    kept_its_port.then(|| Diagnosis {
        summary: format!("{}: two flows raced for {}, and {} lost", case.headline(), after.from(), case.packet()),
        evidence: vec![format!(
            "inferred: SNAT let {} keep its port, so that was free; conntrack then refused the entry as taken",
            before.from()
        )],
        next: vec![case.command(&["conntrack", "-S"])],
        ..Diagnosis::default()
    })
}

fn within_the_flow<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (made, dropped) = (own_entry(case.trail, case.here())?, case.trail.last().time);
    let winner = case.journey.going(case.trail.direction()).find(|other| {
        let confirmed = |one: &&&Sighting| {
            one.namespace == case.here() && one.state.conntrack.is_some_and(|entry| entry.has(Conntrack::CONFIRMED))
        };
        let overlaps = other.sightings.iter().find(confirmed).is_some_and(|confirmed| confirmed.time > made);
        overlaps && own_entry(other, case.here()).is_some_and(|time| time < dropped)
    })?;
    Some(Diagnosis {
        summary: format!(
            "{}: two packets raced to create one conntrack entry, and {} lost",
            case.headline(),
            case.packet()
        ),
        evidence: vec![format!(
            "the winner was sent to {}, and the loser to {}",
            winner.final_ip().to(),
            case.trail.final_ip().to()
        )],
        next: vec![case.command(&["conntrack", "-S"])],
        ..Diagnosis::default()
    })
}
