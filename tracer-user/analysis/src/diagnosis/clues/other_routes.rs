//! The routes that a lookup did not take: one that a longer prefix hides, or one in a table that was not chosen.

use crate::diagnosis::{Case, dead_end};
use lasthop_model::{Covering, Facts, FruitlessRulesFor, NextHop, Route, RouteKind, RouteTo, RoutesTo, Routing, Stage};

/// The routes that were not taken in the packet's last few lookups, each as a sentence.
pub fn passed_over_on_the_way(case: &Case<'_>) -> Vec<String> {
    let fruitless = |lookup: RouteTo| {
        let (place, to) = (case.facts.name(lookup.namespace), lookup.destination);
        let rules = case.facts.ask(FruitlessRulesFor { lookup }).into_iter().flatten();
        rules.map(move |rule| format!("in {place}, it matched rule {rule}, but that table has no route to {to}"))
    };
    lookups(case).into_iter().flat_map(|query| fruitless(query.clone()).chain(passed_over(case.facts, query))).collect()
}

/// The packet's last few lookups that give the same route now. Those include the lookups for the tunnel packet around
/// it, and one that failed.
pub(crate) fn lookups(case: &Case<'_>) -> Vec<RouteTo> {
    const MOST: usize = 3;
    let (mut lookups, mut input) = (Vec::<(RouteTo, Option<&NextHop>)>::new(), None);
    for one in &case.trail.sightings {
        match one.stage {
            Stage::Receive { .. } => input = one.device.as_ref().map(|device| device.index),
            Stage::Transmit => input = None,
            _ => {}
        }
        let (namespace, ip, mark) = (one.namespace, &one.headers.ip, one.state.mark);
        let query = RouteTo { namespace, destination: ip.destination, source: Some(ip.source), input, mark };
        // A lookup with a source and an input device can also fail for a bad source, so this one has neither.
        let failed = || dead_end(case.facts, RouteTo { source: None, input: None, ..query }).is_some();
        if one.discard().is_some() && failed() {
            lookups.push((RouteTo { source: None, input: None, ..query }, None));
        } else if one.departure().is_some()
            && !lookups.iter().any(|(known, _)| (known.namespace, known.destination) == (namespace, ip.destination))
        {
            lookups.push((query, one.departure()));
        }
    }
    let last = lookups.split_off(lookups.len().saturating_sub(MOST));
    let agrees = |(query, hop): &(RouteTo, Option<&NextHop>)| match (case.facts.ask(query.clone()), hop) {
        (Some(Routing::Found(route)), Some(hop)) => route.device == Some(hop.device),
        (_, hop) => hop.is_none(),
    };
    last.into_iter().filter(agrees).map(|(query, _)| query).collect()
}

/// The routes that cover the destination of a lookup and were not taken, each as a sentence.
pub fn passed_over(facts: &Facts, query: RouteTo) -> Vec<String> {
    const MOST: usize = 2;
    let (namespace, destination) = (query.namespace, query.destination);
    let taken = match facts.ask(query) {
        Some(Routing::Found(route)) => Some(route),
        Some(Routing::Failed(_)) => None,
        None => return Vec::new(),
    };
    let all = facts.ask(RoutesTo { namespace, destination }).into_iter().flatten();
    let mut others: Vec<&Covering> = all.filter(|other| is_an_alternative(other, taken)).collect();
    others.dedup_by_key(|other| other.route.table);
    let describe = |Covering { route, rules }: &Covering| {
        let why = match taken {
            Some(taken) if taken.table == route.table => String::new(),
            _ if rules.is_empty() => "; no policy rule leads to that table".to_owned(),
            _ if route.table == Route::MAIN => String::new(),
            _ => format!("; that table is for {}", rules.join(", and ")),
        };
        format!("in {}, another route for {destination} was not taken: {route}{why}", facts.name(namespace))
    };
    others.into_iter().take(MOST).map(describe).collect()
}

fn is_an_alternative(Covering { route, rules }: &Covering, taken: Option<&Route>) -> bool {
    let differs = |taken: &Route| {
        // Any route is preferred to a default route, which is not worth saying. It is if the route taken is a default
        // route too, or if a policy rule skipped the main table, or if no rule leads to its own.
        let in_doubt = route.prefix.prefix_len() > 0
            || taken.prefix.prefix_len() == 0
            || taken.table != route.table && (route.table == Route::MAIN || rules.is_empty());
        in_doubt && (route.kind, route.device, route.gateway) != (taken.kind, taken.device, taken.gateway)
    };
    matches!(route.kind, RouteKind::Unicast | RouteKind::Local) && taken.is_none_or(differs)
}
