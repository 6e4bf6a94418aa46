//! IPsec policies, which drop packets with no rule and often with no reason.

use super::{clue, decisive_clue};
use crate::diagnosis::{Case, Diagnosis, words};
use crate::journey::{Remark, Trail};
use lasthop_model::{DropSite, Facts, IpsecFor, IpsecPolicy, IpsecWay, RouteKind, Sighting};

/// As `ip xfrm policy` prints it.
pub(super) fn way_name(way: IpsecWay) -> &'static str {
    match way {
        IpsecWay::In => "in",
        IpsecWay::Forward => "fwd",
        IpsecWay::Out => "out",
    }
}

pub(super) fn query(sighting: &Sighting) -> IpsecFor {
    let (ip, namespace, mark) = (&sighting.headers.ip, sighting.namespace, sighting.state.mark);
    IpsecFor { namespace, protocol: ip.protocol, source: ip.from(), destination: ip.to(), mark }
}

/// The directions whose policies a packet meets in the namespace where it ended.
pub(super) fn ways(trail: &Trail<'_>) -> &'static [IpsecWay] {
    let local = trail.last_route().is_some_and(|(route, _)| route.kind == RouteKind::Local);
    match trail.input_device() {
        None => &[IpsecWay::Out],
        Some(_) if local => &[IpsecWay::In],
        Some(_) => &[IpsecWay::Forward, IpsecWay::Out],
    }
}

/// The policies on these ways that a packet cannot pass unencrypted, each as a sentence.
pub fn policies(facts: &Facts, query: IpsecFor, ways: &[IpsecWay], packet: &str) -> Vec<String> {
    let place = facts.name(query.namespace);
    let met = facts.ask(query).into_iter().flatten().filter(|policy| ways.contains(&policy.way));
    met.map(|policy| {
        let effect = match (policy.way, policy.blocks) {
            (_, true) => "blocks",
            (IpsecWay::In | IpsecWay::Forward, false) => "takes only an encrypted form of",
            (IpsecWay::Out, false) => "needs a security association to encrypt",
        };
        let way = way_name(policy.way);
        let (source, destination) = (policy.source, policy.destination);
        format!("in {place}, the IPsec policy src {source} dst {destination} dir {way} {effect} {packet}")
    })
    .collect()
}

pub fn in_the_way<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (trail, last) = (case.trail, case.trail.last());
    if case.dropping_rule().is_some() || last.headers.encrypted {
        return None;
    }
    let (ip, query) = (&last.headers.ip, query(last));
    let evidence = if case.finding.remark == Some(Remark::Unanswered) {
        let answer = IpsecFor { source: ip.to(), destination: ip.from(), mark: 0, ..query };
        policies(case.facts, answer, &[IpsecWay::Out], "the answer")
    } else {
        policies(case.facts, query, ways(trail), &case.packet())
    };
    let commands = [&["ip", "xfrm", "policy"][..], &["cat", "/proc/net/xfrm_stat"]];
    let next = commands.map(|command| case.command(command)).into();
    // While a policy has no association, the kernel routes its packets into a blackhole of its own.
    let awaits_an_association = trail.dropped_at(DropSite::RejectRoute)
        && trail.last_route().is_some_and(|(route, _)| route.kind == RouteKind::Unicast && route.device_name == "lo");
    let summary = match &evidence[..] {
        [_] if awaits_an_association => {
            format!("an IPsec policy has no security association to encrypt {} with", case.packet())
        }
        _ => String::new(),
    };
    (!evidence.is_empty() || trail.dropped_at(DropSite::IpsecPolicy)).then(|| Diagnosis {
        summary,
        evidence,
        next,
        ..Diagnosis::default()
    })
}

/// The receiver's IPsec dropped the ESP packet itself.
pub fn not_decrypted<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let ip = &case.trail.last().headers.ip;
    (case.trail.last().headers.encrypted && case.trail.dropped_at(DropSite::IpsecInput)).then_some(())?;
    let fact =
        format!("IPsec does not take the ESP packet from {} that carried {}", ip.source, words::own_packet(case.trail));
    let commands = [&["cat", "/proc/net/xfrm_stat"][..], &["ip", "-s", "xfrm", "state", "list", "nokeys"]];
    let mut diagnosis = decisive_clue(fact, commands.map(|command| case.command(command)))?;
    let usual = "the kernel only counts why; the usual reasons are a missing security association, and another key";
    diagnosis.evidence.push(usual.into());
    Some(diagnosis)
}

/// A policy would have encrypted the packet, but the kernel looks for one again after SNAT, and found none.
pub fn escaped_by_snat<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let translated = |pair: &&[&Sighting]| {
        let plain = pair.iter().all(|one| !one.headers.tunnelled() && !one.headers.encrypted);
        plain && pair[0].namespace == pair[1].namespace && pair[0].headers.ip.source != pair[1].headers.ip.source
    };
    let &[before, after] = case.trail.sightings.windows(2).rfind(translated)? else { return None };
    let encrypting = |sighting: &Sighting| -> Option<Option<&IpsecPolicy>> {
        Some(case.facts.ask(query(sighting))?.iter().find(|policy| policy.way == IpsecWay::Out && !policy.blocks))
    };
    let policy = encrypting(before)??;
    encrypting(after)?.is_none().then_some(())?;
    let fact = format!(
        "in {}, the IPsec policy src {} dst {} dir out would have encrypted {}, but masquerade or SNAT changed its source to {}",
        case.facts.name(after.namespace),
        policy.source,
        policy.destination,
        case.packet(),
        after.headers.ip.source
    );
    clue([fact], [case.command_in(after.namespace, &["ip", "xfrm", "policy"])])
}
