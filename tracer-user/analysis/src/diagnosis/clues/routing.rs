//! What routing made of the packet's two addresses.

use std::net::IpAddr;

use super::links::veth_of;
use super::{clue, decisive_clue};
use crate::diagnosis::{Case, Diagnosis};
use lasthop_model::{
    Direction, DropSite, Facts, Fate, HoldersOf, Hook, ListenersOn, NetnsId, NextHop, RouteKind, RouteTo, RoutesTo,
    Routing, Sighting, Sysctl,
};

/// Routing looks the source up too, and refuses one that it takes for its own.
pub fn source_refused<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (device, last) = (case.trail.routing_input()?, case.trail.last());
    if !case.trail.refused_by_routing(DropSite::BadSource) {
        return None;
    }
    let (source, mark) = (last.headers.ip.source, case.mark_for_source(device));
    let query = RouteTo { namespace: case.here(), destination: source, source: None, input: None, mark };
    let Routing::Found(route) = case.facts.ask(query)? else { return None };
    if route.kind != RouteKind::Local {
        return None;
    }
    let rule = route.rule.as_ref().map(|rule| format!(", chosen by rule {rule}")).unwrap_or_default();
    let found = format!("for its source {source}, {} has the route {route}{rule}", case.place());
    let marked =
        (mark != 0).then(|| format!("the source is looked up with its mark, {mark:#x}, as src_valid_mark is 1"));
    let lookup = ["ip", "route", "get", &source.to_string(), "mark", &format!("{mark:#x}")];
    let lookup = case.command(&lookup[..if mark == 0 { 4 } else { 6 }]);
    clue([found].into_iter().chain(marked).chain(case.who_holds(source)), [lookup])
}

/// DNAT has given a packet from 127.0.0.1 a destination elsewhere, or the other way round.
pub fn loopback_source<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let ip = &case.trail.last().headers.ip;
    let mixed = ip.source.is_loopback() != ip.destination.is_loopback();
    if !mixed || case.trail.fate != Fate::Dropped || case.dropping_rule().is_some() || case.trail.delivered() {
        return None;
    }
    if ip.source.is_ipv6() {
        let input = case.trail.routing_input().filter(|input| !input.is("loopback"))?;
        let fact = format!(
            "it goes from {} to {}, and IPv6's loopback address may never cross {}",
            ip.source, ip.destination, input.name
        );
        return decisive_clue(fact, None);
    }
    let onward = RouteTo { namespace: case.here(), destination: ip.destination, source: None, input: None, mark: 0 };
    let device = match (case.trail.routing_input(), ip.source.is_loopback()) {
        (Some(input), _) => &input.name,
        (None, true) => match case.facts.ask(onward)? {
            Routing::Found(route) if route.kind == RouteKind::Unicast => route.device_name.as_ref()?,
            _ => return None,
        },
        (None, false) => return None,
    };
    let off = |scope: &str| case.sysctl(case.here(), &format!("net/ipv4/conf/{scope}/route_localnet")) == Some("0");
    let evidence = format!(
        "it goes from {} to {}, and a loopback address may not cross {device}: route_localnet is 0",
        ip.source, ip.destination
    );
    clue((off("all") && off(device)).then_some(evidence), [case.command(&["sysctl", "-a", "-r", "route_localnet"])])
}

/// The last namespace that routed the packet, if it sent the packet away although the destination is behind one of its
/// own veths; and what it did, as a clause.
pub fn misrouted(case: &Case<'_>) -> Option<(NetnsId, String)> {
    let own = case.trail.sightings.iter().rev().filter(|one| !one.headers.tunnelled() && !case.trail.delivered());
    let (routed, route) = own.filter_map(|one| Some((one, one.departure()?))).next()?;
    if routed.namespace == case.trail.first().namespace && case.dropping_rule().is_some() {
        return None;
    }
    sent_past_its_holder(case, routed, route).map(|fact| (routed.namespace, fact))
}

/// For a packet that a firewall dropped as it was being forwarded: a clause, if it was on its way out by the wrong device.
pub(crate) fn misrouted_to_the_firewall(case: &Case<'_>) -> Option<String> {
    let (_, sightings) = case.trail.fatal_visit().filter(|(visit, _)| visit.is_ip() && visit.hook == Hook::Forward)?;
    let routed = sightings.first().filter(|first| !first.headers.tunnelled())?;
    sent_past_its_holder(case, routed, routed.state.route.as_ref().filter(|route| route.kind == RouteKind::Unicast)?)
}

fn sent_past_its_holder(case: &Case<'_>, routed: &Sighting, route: &NextHop) -> Option<String> {
    let (namespace, destination) = (routed.namespace, routed.headers.ip.destination);
    let query = RouteTo { namespace, destination, source: None, input: None, mark: routed.state.mark };
    // Searching every namespace for the address is slow, so it is done only after a default route or a policy rule, or
    // if there is a second route.
    let Routing::Found(entry) = case.facts.ask(query)? else { return None };
    let has_a_rival = || case.routes_for(namespace, destination).any(|other| other.device != entry.device);
    if entry.prefix.prefix_len() > 1 && entry.rule.is_none() && !has_a_rival() {
        return None;
    }
    let [holder] = &case.facts.ask(HoldersOf { address: destination })?.found[..] else { return None };
    let (_, port) = veth_of(case, holder).filter(|(home, _)| *home == namespace)?;
    if port.index == route.device || port.master == Some(route.device) {
        return None;
    }
    let (node, holder, by) = (case.facts.name(namespace), case.holder(holder), &route.device_name);
    Some(format!("{node} routed it out by {by}, though {destination} is on {holder}, behind its own {}", port.name))
}

pub fn sent_away<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let ((namespace, fact), to) = (misrouted(case)?, case.trail.final_ip().destination.to_string());
    decisive_clue(fact, [case.command_in(namespace, &["ip", "route", "get", &to])])
}

/// The packet met a closed port, and another namespace has the same address: the one in which the server listens or,
/// for a reply, the client's.
pub fn address_held_twice<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (protocol, to) = (case.trail.final_ip().protocol, case.trail.final_ip().to());
    if !case.trail.met_a_closed_port() || to.address.is_loopback() {
        return None;
    }
    let holders = &case.facts.ask(HoldersOf { address: to.address })?.found;
    let receiver = holders.iter().find(|holder| holder.namespace == case.here())?;
    let next = vec![case.command(&["ip", "address", "show", "dev", &receiver.device_name])];
    let twice = format!("{} is on its {} too", to.address, receiver.device_name);
    let client = case.journey.going(Direction::Request).next()?.first().namespace;
    if case.trail.direction() == Direction::Reply {
        holders.iter().find(|holder| holder.namespace == client && client != case.here())?;
        let summary = format!("{twice}, so {} does not get to {}", case.packet(), case.facts.name(client));
        return Some(Diagnosis { summary, next, ..Diagnosis::default() });
    }
    let server = holders.iter().filter(|holder| holder.namespace != case.here()).find(|holder| {
        let query = to.port.map(|port| ListenersOn { namespace: holder.namespace, protocol, port });
        query.and_then(|query| case.facts.ask(query)).is_some_and(|all| all.iter().any(|one| one.takes(to.address)))
    })?;
    let summary = format!("{twice}, and the server for {to} is in {}", case.facts.name(server.namespace));
    Some(Diagnosis { summary, next, ..Diagnosis::default() })
}

/// For an IPv6 address that no route covers: the setting that keeps a forwarding host from learning a default route.
pub(crate) fn adverts_ignored(facts: &Facts, namespace: NetnsId, destination: IpAddr) -> Option<String> {
    (destination.is_ipv6() && facts.ask(RoutesTo { namespace, destination })?.is_empty()).then_some(())?;
    let forwarding = facts.ask(Sysctl { namespace, path: "net/ipv6/conf/all/forwarding".into() })?.as_deref()?;
    let effect = "so a router advertisement gives it a default route only on a device whose accept_ra is 2";
    (forwarding.trim() != "0").then(|| format!("{} forwards IPv6, {effect}", facts.name(namespace)))
}
