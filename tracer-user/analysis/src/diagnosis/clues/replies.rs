//! Replies that are never sent, or that the client does not recognise as replies.

use super::clue;
use crate::diagnosis::{Case, Diagnosis, dead_end, kubernetes};
use crate::journey::{Kind, OtherSource, Remark};
use lasthop_model::{Device, Direction, Fate, RouteTo, RoutesBy, Routing, Sighting, Stage};

/// The request was translated, and its reply was not translated back.
pub fn from_another_address<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (reply, request) = (case.trail, case.journey.going(Direction::Request).next()?);
    let (source, called) = (reply.final_ip().from(), request.ip().to());
    let at_the_client = reply.delivered() && case.here() == request.first().namespace;
    if reply.direction() != Direction::Reply || reply.kind == Kind::Error || !at_the_client || source == called {
        return None;
    }
    let rewrite = request.rewrites().rfind(|rewrite| rewrite.to == source)?;
    let namespace = request.sightings[rewrite.index].namespace;
    let (node, change) = (case.facts.name(namespace), format!("{} to {}", rewrite.from, rewrite.to));
    let mut evidence = Vec::new();
    if reply.sightings.iter().any(|sighting| sighting.namespace == namespace) {
        evidence.push(format!("{node} translated {change}, and did not translate the reply back"));
    } else {
        evidence.push(format!("{node} translated {change}, and the reply did not come back through it"));
        let kept = request.ip().source == request.final_ip().source;
        evidence.extend(kept.then(|| format!("the request kept its source, {}: no SNAT", request.ip().source)));
    }
    let summary = format!("{} came from {source}, but the client called {called}", case.packet());
    Some(Diagnosis { summary, ..clue(evidence, None)? })
}

/// The first namespace that sent the reply out by another device than the request had come in by.
pub fn by_another_way<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (reply, request) = (case.trail, case.journey.going(Direction::Request).find(|trail| trail.got_through())?);
    if reply.direction() != Direction::Reply {
        return None;
    }
    reply.sightings.iter().filter(|one| !one.headers.tunnelled()).find_map(|sent| {
        let route = sent.departure()?;
        let there = request.sightings.iter().filter(|one| one.namespace == sent.namespace && !one.headers.tunnelled());
        let arrivals =
            there.filter(|one| matches!(one.stage, Stage::Receive { .. })).filter_map(|one| one.device.as_ref());
        let own = |device: &Device| {
            device.index == route.device
                || case.link_in(sent.namespace, device).is_some_and(|link| link.master == Some(route.device))
        };
        let arrival = arrivals.clone().next_back().filter(|_| !arrivals.clone().any(|device| own(device)))?;
        let (node, to) = (case.facts.name(sent.namespace), sent.headers.ip.destination.to_string());
        let evidence = format!(
            "the request came into {node} by {}, but the reply to {to} left it by {}",
            arrival.name, route.device_name
        );
        let evidence = [evidence + &route_taken(case, sent).unwrap_or_default()];
        let evidence = evidence.into_iter().chain(routes_of_tunnel(case, sent, arrival));
        clue(evidence, [case.command_in(sent.namespace, &["ip", "route", "get", &to])])
    })
}

/// `, by its route PREFIX`, unless that is the default route.
fn route_taken(case: &Case<'_>, sent: &Sighting) -> Option<String> {
    let (namespace, destination, mark) = (sent.namespace, sent.headers.ip.destination, sent.state.mark);
    let Routing::Found(route) = case.facts.ask(RouteTo { namespace, destination, source: None, input: None, mark })?
    else {
        return None;
    };
    (route.prefix.prefix_len() > 0 && route.device == Some(sent.departure()?.device))
        .then(|| format!(", by its route for {}", route.prefix))
}

/// If the request came by a tunnel that has no route for the reply: what that tunnel does carry.
fn routes_of_tunnel(case: &Case<'_>, sent: &Sighting, arrival: &Device) -> Option<String> {
    const MOST: usize = 4;
    ["vxlan", "geneve", "ipip", "gre", "wireguard", "tun"].into_iter().find(|kind| arrival.is(kind))?;
    let (namespace, to) = (sent.namespace, sent.headers.ip.destination);
    let routes = case.facts.ask(RoutesBy { namespace, device: arrival.index })?;
    (routes.len() <= MOST && !routes.iter().any(|prefix| prefix.contains(&to))).then_some(())?;
    let has = match routes.is_empty() {
        true => "none at all".to_owned(),
        false => format!("only {}", kubernetes::list(routes.iter().map(ToString::to_string))),
    };
    Some(format!("{} has no route for {to} by {}: it has {has}", case.facts.name(namespace), arrival.name))
}

pub fn ping_ignored<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    if case.trail.kind != Kind::EchoRequest || !case.trail.delivered() {
        return None;
    }
    let path = match case.trail.final_ip().destination.is_ipv4() {
        true => "net/ipv4/icmp_echo_ignore_all",
        false => "net/ipv6/icmp/echo_ignore_all",
    };
    let (value, name) = (case.sysctl(case.here(), path).filter(|value| *value != "0")?, path.replace('/', "."));
    clue([format!("{} answers no ping: {name} is {value}", case.place())], [case.command(&["sysctl", &name])])
}

/// For a datagram that got no answer: why an answer would be lost, or not be recognised. The probes match a reply by
/// its addresses, so they miss one that is sent from another address.
pub fn unanswered_datagram(case: &Case<'_>) -> Option<String> {
    let (trail, namespace, ip) = (case.trail, case.here(), case.trail.final_ip());
    if case.finding.remark != Some(Remark::Unanswered) || trail.kind != Kind::Datagram || trail.fate != Fate::Arrived {
        return None;
    }
    let back = RouteTo { namespace, destination: ip.source, source: None, input: None, mark: 0 };
    if let Some(why) = dead_end(case.facts, back) {
        return Some(format!("inferred: {} cannot answer {}, as {why}", case.place(), ip.source));
    }
    let OtherSource { bound, source, link } = OtherSource::of(trail, case.facts)?;
    Some(format!(
        "inferred: the server is bound to {bound}, so unless it sets its source, an answer leaves from {source} on {}, \
         not from {}; the client would ignore that, and lasthop does not follow it",
        link.name, ip.destination
    ))
}
