//! ARP and NDP: answers that do not come, and wrong ones.

use std::net::IpAddr;

use ipnet::IpNet;

use super::links::{broken, link, veth_of};
use super::{clue, decisive_clue};
use crate::diagnosis::checks::silent_neighbour;
use crate::diagnosis::resolution::Resolution;
use crate::diagnosis::{Case, Diagnosis};
use lasthop_model::{Holder, HoldersOf, Link, NeighbourAt, NetnsId, RouteKind, RouteTo, Routing, Stage};

/// Why a next hop does not answer, though its links work.
pub fn silent<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (address, route) = silent_neighbour(case)?;
    let output = link(case, case.here(), route.device)?;
    if output.tunnel.is_some() {
        // A tunnel that does carry the request needs no such entry.
        let carried = Resolution::of(case, (case.here(), output.index), address)
            .is_some_and(|one| one.reached().next().is_some());
        let evidence =
            format!("{} is a tunnel device, and has no permanent neighbour entry for {address}", output.name);
        return clue((!carried).then_some(evidence), None);
    }
    let near = output.peer.and_then(|(namespace, device)| Some((namespace, link(case, namespace, device)?)));
    let Some(holder) = case.facts.ask(HoldersOf { address })?.found.first() else {
        return no_proxy_arp(case, near.filter(|_| route.gateway.is_some())?, address);
    };
    let known = || not_routed_as_local(case, holder, address).or_else(|| parent_and_child(case, output, holder));
    known()
        .or_else(|| same_mac(case, output, holder))
        .or_else(|| arp_ignored(case, holder, address))
        .or_else(|| asker_refused(case, output, holder, address))
        .or_else(|| {
            // The bridge that each end is, or is plugged into.
            let segment = |(namespace, port): (NetnsId, &Link)| Some((namespace, port.master?));
            let own = near.map_or(Some((case.here(), output.index)), segment)?;
            let other = veth_of(case, holder).and_then(segment)?;
            if own == other
                && broken(case).is_none()
                && Resolution::of(case, (case.here(), output.index), address).is_none()
            {
                let evidence = "both ends are up and on one bridge, so look for a rule or a tc filter that drops the \
                            lookup or its answer; this recording does not show those";
                return clue([evidence.to_owned()], [case.command_in(own.0, &["nft", "list", "ruleset"])]);
            }
            let on_link = |network: &&IpNet| network.contains(&address) && own != other && route.gateway.is_none();
            let (network, node) = (output.addresses.iter().find(on_link)?, case.facts.name(other.0));
            let looked_for =
                format!("{} in {} has {network}, so {address} is looked for there", output.name, case.place());
            let evidence = format!("{looked_for}, though it is on another bridge, in {node}");
            clue([evidence], [case.command(&["ip", "address", "show", "dev", &output.name])])
        })
}

/// The kernel tests the sender's address in an ARP request as it tests a packet's source, and ignores a request that
/// fails.
fn asker_refused<'a>(case: &Case<'a>, output: &Link, holder: &Holder, address: IpAddr) -> Option<Diagnosis<'a>> {
    let asker = output.addresses.iter().find(|own| own.contains(&address) && address.is_ipv4())?.addr();
    let (namespace, place) = (holder.namespace, case.facts.name(holder.namespace));
    let back = case.facts.ask(RouteTo { namespace, destination: asker, source: None, input: None, mark: 0 })?;
    let Routing::Found(route) = back else { return None };
    let setting = |name: &str| {
        let value = |scope: &str| case.sysctl(namespace, &format!("net/ipv4/conf/{scope}/{name}"));
        value("all").max(value(&holder.device_name))
    };
    let by_another_way = route.device != Some(holder.device);
    let why = match route.kind {
        RouteKind::Local => "it takes that address for its own",
        _ if by_another_way && setting("rp_filter") == Some("1") => "rp_filter is 1, and its way back is another",
        _ if by_another_way && setting("arp_filter") == Some("1") => "arp_filter is 1, and its way back is another",
        _ => return None,
    };
    let evidence = format!("{place} ignores ARP from {asker} on {}, as {why}: {route}", holder.device_name);
    let evidence = (namespace != case.here()).then_some(evidence);
    clue(evidence, [case.command_in(namespace, &["ip", "route", "get", &asker.to_string()])])
}

/// A bridge passes no frame back to the port at which it has learnt the frame's destination.
fn same_mac<'a>(case: &Case<'a>, output: &Link, holder: &Holder) -> Option<Diagnosis<'a>> {
    let other = link(case, holder.namespace, holder.device).filter(|_| holder.namespace != case.here())?;
    // The devices on one ipvlan parent are meant to share its MAC.
    let mac = output.mac.filter(|&mac| other.mac == Some(mac) && output.parent.or(other.parent).is_none())?;
    let fact = format!("{} in {} and {} have the same MAC, {mac}", output.name, case.place(), case.holder(holder));
    clue([fact], [case.command(&["ip", "link", "show", "dev", &output.name])])
}

/// `arp_ignore` is above 1. The usual values, 0 and 1, answer for an address on the device that is asked.
fn arp_ignored<'a>(case: &Case<'a>, holder: &Holder, address: IpAddr) -> Option<Diagnosis<'a>> {
    let value =
        |scope: &str| case.sysctl(holder.namespace, &format!("net/ipv4/conf/{scope}/arp_ignore"))?.parse::<u8>().ok();
    let value = value("all").max(value(&holder.device_name)).filter(|&value| value > 1 && address.is_ipv4())?;
    let evidence = format!("arp_ignore is {value} for {}", case.holder(holder));
    clue([evidence], [case.command_in(holder.namespace, &["sysctl", "-a", "-r", "arp_ignore"])])
}

/// The kernel passes nothing between a macvlan or ipvlan device and its parent device.
fn parent_and_child<'a>(case: &Case<'a>, output: &Link, holder: &Holder) -> Option<Diagnosis<'a>> {
    let ends = [(case.here(), output), (holder.namespace, link(case, holder.namespace, holder.device)?)];
    let [(home, child), (namespace, parent)] = [ends, [ends[1], ends[0]]]
        .into_iter()
        .find(|[child, parent]| child.1.parent == Some((parent.0, parent.1.index)))?;
    let (kind, [inside, outside]) = (child.kind.as_ref()?, [home, namespace].map(|one| case.facts.name(one)));
    let evidence = format!(
        "{} in {inside} is a {kind} device on {} in {outside}, and no frame passes between such a device and its parent",
        child.name, parent.name
    );
    clue([evidence], [case.command_in(home, &["ip", "-d", "link", "show", "dev", &child.name])])
}

/// A namespace answers only for an address that its own routing takes as local.
fn not_routed_as_local<'a>(case: &Case<'a>, holder: &Holder, address: IpAddr) -> Option<Diagnosis<'a>> {
    let namespace = holder.namespace;
    let route = case.facts.ask(RouteTo { namespace, destination: address, source: None, input: None, mark: 0 })?;
    if !holder.up || address.is_ipv6() || matches!(route, Routing::Found(route) if route.kind == RouteKind::Local) {
        return None;
    }
    let evidence =
        format!("the routing rules in {} do not find its own {address} in table local", case.facts.name(namespace));
    clue([evidence], [case.command_in(namespace, &["ip", "rule", "show"])])
}

/// The gateway of a pod without a bridge is often an address that no device has. The other end of its veth must answer
/// for that, by proxy ARP.
fn no_proxy_arp<'a>(case: &Case<'a>, (namespace, peer): (NetnsId, &Link), gateway: IpAddr) -> Option<Diagnosis<'a>> {
    let off = |scope: &str| case.sysctl(namespace, &format!("net/ipv4/conf/{scope}/proxy_arp")) == Some("0");
    let silent = gateway.is_ipv4() && peer.master.is_none() && off(&peer.name) && off("all");
    let place = case.facts.name(namespace);
    clue(
        silent.then(|| format!("the veth's other end, {} in {place}, is on no bridge, and has proxy_arp 0", peer.name)),
        None,
    )
}

/// The frame's MAC came from a neighbour entry, and the address's holder has another.
pub fn wrong_mac<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    if !case.trail.was_misdelivered() {
        return None;
    }
    let sent = case.trail.sightings.iter().rev().find_map(|sighting| sighting.headers.link)?.destination;
    let (routed, route) = case.trail.sightings.iter().rev().find_map(|one| Some((one, one.departure()?)))?;
    let (namespace, address) = (routed.namespace, route.gateway.unwrap_or(routed.headers.ip.destination));
    let entry = case.facts.ask(NeighbourAt { namespace, device: route.device, address })?.as_ref()?;
    let (answerer, holder) = match &case.facts.ask(HoldersOf { address })?.found[..] {
        [holder] => (link(case, holder.namespace, holder.device)?, case.holder(holder)),
        // The gateway of a routed pod is on no device, and stands for the other end of its veth.
        [] if route.gateway.is_some() => {
            let (home, device) = link(case, namespace, route.device)?.peer?;
            let peer = link(case, home, device).filter(|peer| peer.master.is_none())?;
            (peer, format!("its veth's other end, {} in {},", peer.name, case.facts.name(home)))
        }
        _ => return None,
    };
    let own = answerer.mac.filter(|&own| own != sent && entry.mac == Some(sent))?;
    let node = case.facts.name(namespace);
    let fact =
        format!("{node} has a {} neighbour entry for {address} with {sent}, but {holder} has {own}", entry.state);
    decisive_clue(fact, [case.command_in(namespace, &["ip", "neigh", "show", &address.to_string()])])
}

/// The frame had the right MAC, and a bridge passed it only to a port that its holder is not behind.
pub fn wrong_port<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let mut sightings = case.trail.sightings.iter().filter(|_| case.trail.was_misdelivered());
    let sent = sightings.rfind(|one| one.stage == Stage::Transmit)?;
    let (mac, port) = (sent.headers.link?.destination, case.link_in(sent.namespace, sent.device.as_ref()?)?);
    let [holder] = &case.facts.ask(HoldersOf { address: sent.headers.ip.destination })?.found[..] else { return None };
    let (namespace, own) = veth_of(case, holder)?;
    let siblings = namespace == sent.namespace && own.master == Some(port.master?) && own.index != port.index;
    if !siblings || link(case, holder.namespace, holder.device)?.mac != Some(mac) {
        return None;
    }
    let (node, holder) = (case.facts.name(namespace), case.holder(holder));
    let fact = format!(
        "the bridge in {node} passed the frame for {mac} to {}, but {holder} is behind {}",
        port.name, own.name
    );
    decisive_clue(fact, [case.command_in(namespace, &["bridge", "fdb", "show"])])
}
