//! A packet that goes round until its TTL runs out.

use rustc_hash::FxHashMap;

use super::clue;
use crate::diagnosis::{Case, Diagnosis, words};
use lasthop_model::{DropSite, NetnsId, NextHop, RouteKind, Sighting, Stage};

/// A packet that comes in by one device this often is going round.
const ARRIVALS_IN_A_LOOP: usize = 3;

pub fn routing_loop<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let sightings = &case.trail.sightings;
    let entry_point = |one: &Sighting| {
        let device = one.device.as_ref().filter(|_| matches!(one.stage, Stage::Receive { .. }))?;
        Some((one.namespace, device.index))
    };
    let mut arrivals = FxHashMap::<_, Vec<usize>>::default();
    for (index, entry_point) in sightings.iter().enumerate().filter_map(|(index, one)| Some((index, entry_point(one)?)))
    {
        arrivals.entry(entry_point).or_default().push(index);
    }
    let laps = arrivals.values().max_by_key(|indices| (indices.len(), indices.last().copied()))?;
    let [.., from, to] = laps[..] else { return None };
    // Proxies and bridges may pass a packet through one device twice, and the last lap may be cut short.
    if laps.len() < ARRIVALS_IN_A_LOOP || sightings[from].headers.own().ttl == sightings[to].headers.own().ttl {
        return None;
    }

    let mut routers: Vec<(NetnsId, &NextHop)> = Vec::new();
    for one in sightings[from..to].iter().filter(|one| !one.headers.tunnelled()) {
        let route = one.state.route.as_ref().filter(|route| route.kind == RouteKind::Unicast);
        routers.extend(route.map(|route| (one.namespace, route)).filter(|router| !routers.contains(router)));
    }
    let destination = case.trail.final_ip().destination.to_string();
    let describe = |(namespace, route): &(NetnsId, &NextHop)| {
        let via = route.gateway.map(|gateway| format!(" via {gateway}")).unwrap_or_default();
        format!("{} routes {destination}{via} dev {}", case.facts.name(*namespace), route.device_name)
    };
    let next = routers.iter().map(|router| case.command_in(router.0, &["ip", "route", "get", &destination]));
    let mut diagnosis = clue(routers.iter().map(describe), next)?;
    let mut names: Vec<String> = routers.iter().map(|router| case.facts.name(router.0)).collect();
    names.dedup();
    let what = format!("{} went {} times through {}", words::packet(case.trail), laps.len(), names.join(" and "));
    match case.trail.discard().is_some() && case.trail.last().headers.ip.ttl <= 1 {
        true => diagnosis.summary = format!("a routing loop; {what}, until its TTL ran out"),
        false => diagnosis.evidence.insert(0, format!("a routing loop: {what}")),
    }
    Some(diagnosis)
}

/// The TTL ran out without a loop. So the packet was sent with a low TTL, or something on its path lowered it.
pub fn out_of_hops<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (first, last) = (case.trail.ip().ttl, case.trail.last().headers.own().ttl);
    let in_forwarding = case.trail.dropped_at(DropSite::ForwardV4) || case.trail.dropped_at(DropSite::ForwardV6);
    let expired = in_forwarding && last <= 1 && routing_loop(case).is_none();
    clue(expired.then(|| format!("it was first seen with TTL {first}, and came to {} with {last}", case.place())), None)
}
