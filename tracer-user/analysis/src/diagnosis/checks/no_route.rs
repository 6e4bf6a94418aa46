use crate::diagnosis::ipvs::{Obstacle, Unsent};
use crate::diagnosis::{Case, Check, Diagnosis, clues};
use crate::journey::Remark;
use lasthop_model::{DropSite, Facts, Hook, RouteTo, Routing, errno};

pub const CHECK: Check = Check {
    id: "no-route",
    meaning: "A route lookup fails. On a node it comes before DNAT, so even a Service address needs a route.",
    recognised: "connect or send failed, or the kernel dropped the packet in routing or in IPVS, and the same lookup fails now or ends at a blackhole.",
    fix: "Add the missing route. For Service addresses any default route will do.",
    run,
};

/// Why a lookup leads nowhere, if it does.
pub fn dead_end(facts: &Facts, query: RouteTo) -> Option<String> {
    // EINVAL means a blackhole. For a packet that arrives, it can also mean that the source was refused.
    let outgoing = query.input.is_none();
    match facts.ask(query)? {
        Routing::Found(route) => {
            if let Some(rule) = route.rule.as_ref().filter(|_| route.table == 0) {
                return Some(format!("a policy rule ends its lookup: {rule}"));
            }
            let rule = route.rule.as_ref().map(|rule| format!(", chosen by rule {rule}")).unwrap_or_default();
            route.kind.dead_end().map(|_| format!("its route is {route}{rule}"))
        }
        Routing::Failed(errno::ENETUNREACH | errno::EHOSTUNREACH) => Some("no route matches it".into()),
        Routing::Failed(errno::EINVAL) if outgoing => Some("its route, or a policy rule, is a blackhole".into()),
        Routing::Failed(errno::EACCES) => Some("its route, or a policy rule, prohibits it".into()),
        Routing::Failed(_) => None,
    }
}

/// If a server's namespace has no route back to the client, the kernel builds no answer, and reports no drop.
fn no_way_back<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (namespace, ip) = (case.here(), case.trail.final_ip());
    let why = dead_end(
        case.facts,
        RouteTo { namespace, destination: ip.source, source: Some(ip.destination), input: None, mark: 0 },
    )?;
    Some(Diagnosis {
        summary: format!(
            "Dropped in {}: {} arrived, but there is no route for the answer to {}",
            case.place(),
            case.packet(),
            ip.source
        ),
        evidence: vec![format!("inferred: no answer was made, and for {} {why}", ip.source)],
        next: vec![case.command(&["ip", "route", "get", &ip.source.to_string()])],
        drops_silently: true,
        may_be_astray: true,
        ..Diagnosis::default()
    })
}

/// IPVS makes its own lookup, for the real server.
fn none_to_the_real_server<'a>(case: &Case<'a>, unsent: &Unsent) -> Option<Diagnosis<'a>> {
    let Some(Obstacle::NoRoute(why)) = &unsent.obstacle else { return None };
    let address = unsent.backend?.address;
    Some(Diagnosis {
        summary: format!("{}: IPVS has no route for {} to {}", case.headline(), case.packet(), unsent.real_server()),
        evidence: [format!("for {address}, {why}")].into_iter().chain(case.who_holds(address)).collect(),
        next: vec![case.command(&["ip", "route", "get", &address.to_string()])],
        ..Diagnosis::default()
    })
}

/// Whether the kernel dropped the packet where it does when a route lookup fails.
pub fn dropped_in_routing(case: &Case<'_>) -> bool {
    let (Some(discard), last) = (case.trail.discard(), case.trail.last()) else { return false };
    let sites = [DropSite::NoRoute, DropSite::RejectRoute, DropSite::InputRouting];
    let in_routing = sites.into_iter().any(|site| discard.is_at(site));
    // After a DNAT or a new mark in OUTPUT the kernel routes again, and blames netfilter if that fails.
    let marked = case.trail.fatal_visit().is_some_and(|(visit, sightings)| {
        visit.hook == Hook::Output && sightings.first().is_some_and(|first| first.state.mark != last.state.mark)
    });
    let translated = case.trail.rewrites().next_back().is_some_and(|one| one.index + 2 == case.trail.sightings.len());
    let rerouted = discard.is_by_netfilter() && case.dropping_rule().is_none() && (marked || translated);
    in_routing || rerouted
}

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    if case.finding.remark == Some(Remark::Unanswered) {
        return no_way_back(case);
    }
    if let Some(unsent) = Unsent::of(case) {
        return none_to_the_real_server(case, &unsent);
    }
    let last = dropped_in_routing(case).then(|| case.trail.last())?;
    let (namespace, destination, mark) = (case.here(), last.headers.ip.destination, last.state.mark);
    let input = case.trail.routing_input().map(|device| device.index);
    let query = RouteTo { namespace, destination, source: None, input: None, mark };
    // A lookup with an input device also fails for a bad source, or with forwarding off. So the lookup without one must
    // fail too.
    let why = dead_end(case.facts, query.clone())?;
    if input.is_some() {
        dead_end(case.facts, RouteTo { source: Some(last.headers.ip.source), input, ..query })?;
    }
    let (address, mark) = (destination.to_string(), format!("{mark:#x}"));
    let lookup = ["ip", "route", "get", &address, "mark", &mark];
    Some(Diagnosis {
        summary: format!("{}: there is no route for {} to {destination}", case.headline(), case.packet()),
        evidence: [why]
            .into_iter()
            .chain(clues::adverts_ignored(case.facts, namespace, destination))
            .chain(case.who_holds(destination))
            .collect(),
        next: vec![case.command(&lookup[..if last.state.mark == 0 { 4 } else { 6 }])],
        may_be_astray: true,
        ..Diagnosis::default()
    })
}
