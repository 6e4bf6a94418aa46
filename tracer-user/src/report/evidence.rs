//! Evidence that needs no check: the decisions that sent a packet where it ended, and what came back.

use super::{Hop, Packet, Step};
use crate::diagnosis::{self, Case, words};
use crate::journey::{Kind, Remark};
use crate::model::{Action, Direction, Fate, HoldersOfMac, Mac, Outcome, RouteTo, Stage};

/// A packet that comes in by one device this often is going round.
const ARRIVALS_IN_A_LOOP: usize = 3;

/// For a loss that no check explains.
pub fn decisions(case: &Case<'_>, packet: &Packet) -> Vec<String> {
    let hops = &packet.hops;
    let mut evidence: Vec<String> = looping(hops).into_iter().collect();
    let last = |wanted: fn(&Step) -> bool| hops.iter().rposition(|hop| wanted(&hop.step));
    let kinds: [fn(&Step) -> bool; 5] = [
        |step| matches!(step, Step::Translate { from, to, .. } if from.address != to.address),
        |step| matches!(step, Step::Mark { to: 1.., .. }),
        |step| matches!(step, Step::Route { local: false, .. }),
        |step| matches!(step, Step::Neighbour { .. }),
        |step| matches!(step, Step::Encapsulate { .. }),
    ];
    let mut chosen: Vec<usize> = kinds.into_iter().filter_map(last).collect();
    chosen.extend(last(|step| matches!(step, Step::Translate { how: super::Translation::Dnat, .. })));
    chosen.extend(last(|step| matches!(step, Step::Route { policy_rule: Some(_), .. })));
    chosen.sort_unstable();
    chosen.dedup();
    evidence.extend(chosen.into_iter().map(|index| decision(case, hops, index)));
    evidence.extend(dead_end(case));

    let ip = &case.trail.last().headers.ip;
    if case.trail.fate != Fate::Left {
        evidence.extend(case.who_holds(ip.destination));
    }
    if case.trail.dropped(&["IP_LOCAL_SOURCE", "IP_INVALID_SOURCE", "IP_LOCALNET"], &["ip_rcv_finish_core"]) {
        evidence.extend(case.who_holds(ip.source).map(|holder| format!("its source: {holder}")));
    }
    let link = case.trail.last_device().and_then(|device| case.link(device));
    evidence.extend(link.filter(|link| !link.up || !link.carrier).map(|link| {
        format!("{} in {} {}", link.name, case.place(), if link.up { "has no carrier" } else { "is down" })
    }));
    evidence
}

fn decision(case: &Case<'_>, hops: &[Hop], index: usize) -> String {
    let hop = &hops[index];
    let by = |acts: fn(&Action) -> bool| {
        let in_hook = hops[..index].iter().rev().take_while(|hop| !matches!(hop.step, Step::Hook { .. }));
        let mut rules =
            in_hook.filter_map(|hop| if let Step::Rule { rule } = &hop.step { Some(&rule.rule) } else { None });
        rules.find(|rule| acts(&rule.action)).map(|rule| format!(", by {}", rule.place())).unwrap_or_default()
    };
    let detail = match &hop.step {
        Step::Translate { .. } => {
            by(|action| matches!(action, Action::Dnat(_) | Action::Redirect | Action::Snat | Action::Masquerade))
        }
        Step::Mark { .. } => by(|action| *action == Action::Mark),
        Step::Neighbour { mac: Some(mac), .. } => owner(case, *mac),
        _ => String::new(),
    };
    format!("in {}: {}{detail}", hop.namespace, hop.step)
}

fn owner(case: &Case<'_>, mac: Mac) -> String {
    match case.facts.ask(HoldersOfMac { mac }).map(|holders| holders.found.first()) {
        Some(Some(holder)) => format!(", the MAC of {}", case.holder(holder)),
        Some(None) if case.trail.fate != Fate::Left => ", a MAC that no device here has".into(),
        _ => String::new(),
    }
}

fn looping(hops: &[Hop]) -> Option<String> {
    let arrivals = hops.iter().filter(|hop| matches!(hop.step, Step::Receive { .. }));
    let again =
        |hop: &Hop| arrivals.clone().filter(|other| other.namespace == hop.namespace && other.step == hop.step).count();
    let repeated = arrivals.clone().filter(|hop| again(hop) >= ARRIVALS_IN_A_LOOP);
    let mut names: Vec<&str> = repeated.clone().map(|hop| &*hop.namespace).collect();
    names.sort_unstable();
    names.dedup();
    Some(format!("a routing loop: it went {} times through {}", again(repeated.clone().next()?), names.join(" and ")))
}

/// The table entry that made routing give up.
fn dead_end(case: &Case<'_>) -> Option<String> {
    let last = case.trail.last();
    let failed = last.state.route.as_ref().is_some_and(|route| route.error != 0);
    let refused = case.trail.discard()?.is_in(&["ip_error", "dst_discard", "dst_discard_out", "ip_rcv_finish_core"]);
    if !failed && !refused {
        return None;
    }
    let (ip, input) = (&last.headers.ip, case.trail.input_device().map(|device| device.index));
    let query = RouteTo {
        namespace: case.here(),
        destination: ip.destination,
        source: Some(ip.source),
        input,
        mark: last.state.mark,
    };
    Some(format!(
        "in {}, for {} from {}: {}",
        case.place(),
        ip.destination,
        ip.source,
        diagnosis::dead_end(case.facts, query)?
    ))
}

/// What the sender was told, and the losses that a healthy flow got over.
pub fn answers(case: &Case<'_>) -> Vec<String> {
    let (journey, finding) = (case.journey, case.finding);
    let mut evidence = Vec::new();
    if case.trail.fate == Fate::Left && matches!(case.trail.last().stage, Stage::Queue { .. }) {
        evidence.push("it was last seen in the card's queue; the card was not seen to send it".to_owned());
    }
    match finding.refusal {
        Some(refusal) if case.trail.fate != Fate::Dropped && refusal.got_through() => {}
        Some(refusal) if refusal.got_through() => {
            evidence.push(format!("the sender was told: {}", words::label(refusal)))
        }
        Some(refusal) => {
            let place = case.facts.name(refusal.last().namespace);
            evidence.push(format!("the {} in answer got no further than {place}", words::label(refusal)));
        }
        None if finding.remark == Some(Remark::RefusalLost) => {
            evidence.push("no refusal was sent; the kernel limits how many ICMP errors it sends".into());
        }
        None => {}
    }
    if finding.outcome != Outcome::Delivered {
        return evidence;
    }
    let lost = journey.losses();
    if let Some((first, discard)) = lost.clone().next().and_then(|first| Some((first, first.discard()?))) {
        let by = first.dropping_rule().and_then(|rule| rule.rule()).map(|found| format!("by {}", found.rule.place()));
        let more = match lost.count() - 1 {
            0 => String::new(),
            more => format!(", as were {more} more"),
        };
        let (place, why) = (case.facts.name(first.last().namespace), by.unwrap_or_else(|| words::meaning(discard)));
        evidence
            .push(format!("the flow got over a loss: {} was dropped in {place}, {why}{more}", words::packet(first)));
    }
    let reset = journey.of_kind(Kind::Reset).next().filter(|reset| reset.direction() == Direction::Reply);
    evidence.extend(
        reset
            .filter(|_| !journey.trails.iter().any(|trail| trail.closes()))
            .map(|_| "the server then reset the connection".to_owned()),
    );
    evidence
}
