//! The decisions that sent a packet where it ended.

use super::{Hop, Packet, Step, Translation};
use crate::decoded_rule::{DecodedRule, routing_rule_tests_mark};
use crate::diagnosis::{self, Case, Diagnosis};
use lasthop_model::{
    Action, Direction, DropSite, Fate, HoldersOf, HoldersOfMac, Mac, NameOf, RouteTo, Routing, Sighting,
};

/// The last decision of each kind, for a packet that may have been sent to the wrong place. `request` is its flow's
/// first packet.
pub fn all(case: &Case<'_>, packet: &Packet, request: &Packet) -> Vec<String> {
    let (hops, to) = (&packet.hops, case.trail.last().headers.ip.destination);
    let holders = || case.facts.ask(HoldersOf { address: to }).map_or(0, |holders| holders.found.len());
    let arrived = case.trail.delivered() && (to.is_loopback() || holders() == 1);
    let mut chosen = last_of_each_kind(case, hops);
    if arrived {
        // Routing no longer matters once the packet has reached the only device that has its address.
        chosen
            .retain(|&index| matches!(hops[index].step, Step::Translate { how, .. } if how != Translation::Masquerade));
    }
    // A reply is addressed to the source that SNAT gave its request, so that SNAT is one of the reply's decisions.
    let source = request.hops.iter().rposition(|hop| {
        matches!(hop.step, Step::Translate { how: Translation::Snat | Translation::Masquerade, to: new, .. } if new.address == to)
    });
    let source =
        source.filter(|_| case.trail.direction() == Direction::Reply && request.direction == Direction::Request);
    let source = source.map(|index| format!("the request, {}", decision(case, &request.hops, index)));
    let mut evidence: Vec<String> =
        source.into_iter().chain(chosen.into_iter().map(|index| decision(case, hops, index))).collect();
    if !arrived {
        evidence.extend(diagnosis::clues::passed_over_on_the_way(case));
        evidence.extend((case.trail.fate != Fate::Left).then(|| case.who_holds(to)).flatten());
    }
    evidence
}

fn last_of_each_kind(case: &Case<'_>, hops: &[Hop]) -> Vec<usize> {
    let last = |wanted: fn(&Step) -> bool| hops.iter().rposition(|hop| wanted(&hop.step));
    let kinds: [fn(&Step) -> bool; 7] = [
        |step| matches!(step, Step::Translate { from, to, .. } if from.address != to.address),
        |step| matches!(step, Step::Translate { how: Translation::Dnat | Translation::Connect, .. }),
        |step| matches!(step, Step::Mark { to: 1.., .. }),
        |step| matches!(step, Step::Route { local: false, .. }),
        |step| matches!(step, Step::Route { policy_rule: Some(_), .. }),
        |step| matches!(step, Step::Neighbour { .. }),
        |step| matches!(step, Step::Encapsulate { .. }),
    ];
    let mut chosen: Vec<usize> = kinds.into_iter().filter_map(last).collect();

    // Ordinary routes and neighbours are left out before the point where they have evidently worked: where a tunnel
    // packet was decapsulated, or where a pod's packet reached its gateway.
    let sender = case.trail.first().namespace;
    let first_route = hops.iter().map(|hop| &hop.step).find(|step| matches!(step, Step::Route { .. }));
    let by_default = first_route.is_some_and(Step::is_default_route);
    let from_a_pod = case.facts.ask(NameOf { namespace: sender }).is_some_and(|described| !described.own);
    let at_its_gateway = hops.iter().position(|hop| hop.namespace != hops[0].namespace);
    let at_its_gateway = at_its_gateway.filter(|_| from_a_pod && by_default && !case.trail.was_misdelivered());
    let first_relevant = last(|step| matches!(step, Step::Decapsulate { .. })).max(at_its_gateway).unwrap_or(0);
    chosen.retain(|&index| {
        index >= first_relevant
            || !matches!(hops[index].step, Step::Route { policy_rule: None, .. } | Step::Neighbour { .. })
    });
    chosen.sort_unstable();
    chosen.dedup();
    chosen
}

/// For a loss that a check explains: the decisions that most packets do not meet, and that the check's evidence may
/// leave out. Those are a redirect, a policy routing rule, and a mark that one of the rules shown depends on.
pub fn unusual(case: &Case<'_>, packet: &Packet, cause: &str, diagnosed: &Diagnosis<'_>) -> Vec<String> {
    let hops = &packet.hops;
    let shows_a_rule_about_marks = || {
        let near_miss = diagnosis::shows_near_miss(cause).then(|| case.nearest_miss()).flatten();
        let deciding = diagnosed.deciding.and_then(Sighting::rule).map(|found| &found.rule);
        deciding.into_iter().chain(near_miss.map(|miss| &miss.rule.rule)).any(|rule| DecodedRule::new(rule).uses_mark)
    };
    let last = |wanted: &dyn Fn(usize, &Step) -> bool| (0..hops.len()).rfind(|&index| wanted(index, &hops[index].step));
    let diverted = last(&|index, step| match step {
        Step::Translate { how: Translation::Dnat, .. } => {
            responsible_rule(hops, index, |action| *action == Action::Redirect).is_some()
        }
        Step::Translate { how, .. } => matches!(how, Translation::Connect | Translation::RewriteDestination),
        _ => false,
    });
    let routed = last(&|_, step| matches!(step, Step::Route { policy_rule: Some(_), .. }));
    let by_mark = |index: usize| matches!(&hops[index].step, Step::Route { policy_rule: Some(rule), .. } if routing_rule_tests_mark(rule));
    let marked = last(&|_, step| matches!(step, Step::Mark { to: 1.., .. }));
    let marked = marked.filter(|_| shows_a_rule_about_marks() || routed.is_some_and(by_mark));
    let mut chosen: Vec<usize> = [diverted, marked, routed].into_iter().flatten().collect();
    chosen.sort_unstable();
    chosen.into_iter().map(|index| decision(case, hops, index)).collect()
}

/// The place of the last rule before this hop, at the same hook, whose action could have caused the hop.
fn responsible_rule(hops: &[Hop], index: usize, acts: fn(&Action) -> bool) -> Option<String> {
    let in_hook = hops[..index].iter().rev().take_while(|hop| !matches!(hop.step, Step::Hook { .. }));
    let mut rules = in_hook.filter_map(|hop| if let Step::Rule { rule } = &hop.step { Some(&rule.rule) } else { None });
    rules.find(|rule| acts(&rule.action)).map(|rule| rule.place())
}

fn decision(case: &Case<'_>, hops: &[Hop], index: usize) -> String {
    let hop = &hops[index];
    let by = |acts| responsible_rule(hops, index, acts).map(|place| format!(", by {place}")).unwrap_or_default();
    let detail = match &hop.step {
        Step::Translate { .. } => {
            by(|action| matches!(action, Action::Dnat(_) | Action::Redirect | Action::Snat | Action::Masquerade))
        }
        Step::Mark { .. } => by(|action| *action == Action::Mark),
        Step::Neighbour { mac: Some(mac), .. } => mac_holder(case, *mac),
        _ => String::new(),
    };
    format!("in {}: {}{detail}", hop.namespace, hop.step)
}

fn mac_holder(case: &Case<'_>, mac: Mac) -> String {
    match case.facts.ask(HoldersOfMac { mac }).map(|holders| &holders.found[..]) {
        Some([one, other]) if one.namespace != other.namespace => {
            format!(", the MAC of {} and of {}", case.holder(one), case.holder(other))
        }
        Some([holder] | [holder, _]) => format!(", the MAC of {}", case.holder(holder)),
        Some([]) if case.trail.fate != Fate::Left => ", a MAC that no device here has".into(),
        Some(all @ [_, ..]) => format!(", a MAC that {} devices here have", all.len()),
        _ => String::new(),
    }
}

/// The table entry that made routing give up.
pub fn dead_end(case: &Case<'_>) -> Option<String> {
    let last = case.trail.last();
    let failed = last.state.route.as_ref().is_some_and(|route| route.error != 0);
    let discard = case.trail.discard()?;
    let refused = discard.is_at(DropSite::RejectRoute) || discard.is_at(DropSite::InputRouting);
    if !failed && !refused {
        return None;
    }
    let (ip, input) = (&last.headers.ip, case.trail.routing_input().map(|device| device.index));
    let (namespace, destination, mark) = (case.here(), ip.destination, last.state.mark);
    let query = RouteTo { namespace, destination, source: Some(ip.source), input, mark };
    // With an input device the lookup also fails for a bad source, or with forwarding off.
    if let Routing::Failed(_) = case.facts.ask(query.clone())? {
        diagnosis::dead_end(case.facts, RouteTo { source: None, input: None, ..query })?;
    }
    let why = diagnosis::dead_end(case.facts, query)?;
    Some(format!("in {}, for {destination} from {}: {why}", case.place(), ip.source))
}
