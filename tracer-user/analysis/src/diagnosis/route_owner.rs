//! The owner of the route that a loss is about, where no rule or program is to blame.

use lasthop_model::{Fate, RouteTo, Routing};

use super::{Case, checks, clues};
use crate::owners::{self, Ownership, Routed, aws};

/// `cause` is the id of the check that fits, if one does.
pub(crate) fn of(case: &Case<'_>, cause: Option<&str>) -> Option<Ownership> {
    let mut lookups = clues::lookups(case).into_iter().rev();
    let owner = |query: RouteTo| {
        let namespace = query.namespace;
        let Routing::Found(route) = case.facts.ask(query)? else { return None };
        owners::of_route(&Routed { route, namespace, trail: case.trail, facts: case.facts })
    };
    if cause.is_some_and(checks::is_about_a_tunnel) {
        // The last lookup for the flow's own destination led into the tunnel, unless the far node has routed it on.
        return lookups.filter(|query| query.destination == case.trail.final_ip().destination).find_map(owner);
    }
    if case.trail.fate == Fate::Arrived || cause.is_some_and(|cause| !checks::may_be_about_a_route(cause)) {
        return None;
    }
    // An ordinary route that nothing competed with says nothing about the loss.
    let turned_elsewhere = cause.is_some() && clues::by_another_way(case).is_some();
    let is_suspect = |query: &RouteTo| {
        turned_elsewhere && query.namespace == case.here()
            || checks::dead_end(case.facts, query.clone()).is_some()
            || !clues::passed_over(case.facts, query.clone()).is_empty()
    };
    aws::of_missing_rules(case.trail, case.facts).or_else(|| lookups.find(is_suspect).and_then(owner))
}
