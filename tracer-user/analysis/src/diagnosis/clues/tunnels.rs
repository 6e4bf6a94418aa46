//! The two ends of a vxlan or geneve tunnel.

use std::net::IpAddr;

use super::decisive_clue;
use crate::diagnosis::{Case, Diagnosis, dead_end};
use lasthop_model::{DropSite, Holder, HoldersOf, Link, NetnsId, PeersOf, RouteTo, Stage, TunnelsIn};

/// The packet's last tunnel device took it, and sent no tunnel packet.
pub fn never_wrapped<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (sent, after, device) = case.trail.sightings.windows(2).rev().find_map(|pair| {
        let device = pair[0].device.as_ref().filter(|device| device.is("vxlan") || device.is("geneve"))?;
        (pair[0].stage == Stage::Transmit).then_some((pair[0], pair[1], device))
    })?;
    let (namespace, name) = (sent.namespace, &device.name);
    if after.headers.tunnelled() || after.namespace != namespace {
        return None;
    }
    let (tunnel, node) = (case.link_in(namespace, device)?.tunnel.as_ref()?, case.facts.name(namespace));
    let listed = sent.headers.link.filter(|_| device.is("vxlan"));
    let listed =
        listed.and_then(|link| case.facts.ask(PeersOf { namespace, device: device.index, mac: link.destination }));
    let peer = listed.and_then(|peers| peers.first().copied()).or(tunnel.remote)?;
    let route = RouteTo { namespace, destination: peer, source: None, input: None, mark: sent.state.mark };
    let evidence = if let Some(holder) = held_in(case, namespace, peer)? {
        format!("{name} sends it to the node {peer}, an address that {node} itself has on {}", holder.device_name)
    } else if let Some(local) = tunnel.local.filter(|&local| held_in(case, namespace, local) == Some(None)) {
        format!("{name} sends from {local}, which no device in {node} has")
    } else {
        format!("{name} sends it to the node {peer}, and for that {}", dead_end(case.facts, route)?)
    };
    let commands = [&["ip", "-d", "link", "show", "dev", name][..], &["ip", "route", "get", &peer.to_string()]];
    decisive_clue(evidence, commands.map(|command| case.command_in(namespace, command)))
}

/// The device that has an address in a namespace: `Some(None)` if none has, and `None` if that is not known.
fn held_in<'a>(case: &Case<'a>, namespace: NetnsId, address: IpAddr) -> Option<Option<&'a Holder>> {
    Some(case.facts.ask(HoldersOf { address })?.found.iter().find(|holder| holder.namespace == namespace))
}

/// A tunnel packet reached its node, and no tunnel device took it.
pub fn not_unwrapped<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (headers, discard) = (&case.trail.last().headers, case.trail.discard()?);
    let (inner, port, place) = (headers.inner?, headers.ip.ports()?.1, case.place());
    if !discard.is_at(DropSite::NoSocket) && !discard.is_at(DropSite::TunnelReceive) {
        return None;
    }
    let links = case.facts.ask(TunnelsIn { namespace: case.here() })?;
    let takes_it = |link: &&Link| {
        link.tunnel
            .as_ref()
            .is_some_and(|tunnel| tunnel.port == port && (tunnel.vni.is_none() || tunnel.vni == inner.vni))
    };
    let evidence = match links.iter().find(takes_it) {
        None if links.is_empty() => {
            format!("a tunnel packet for port {port} came, and {place} has no vxlan or geneve device")
        }
        None => return None,
        Some(link) if !link.up => format!("{} in {place}, which would unwrap the tunnel packet, is down", link.name),
        Some(link) => {
            let source = inner.link.map(|frame| frame.source).filter(|&source| link.mac == Some(source))?;
            format!("the tunnel packet's inner source MAC, {source}, is also that of {} in {place}", link.name)
        }
    };
    decisive_clue(evidence, [case.command(&["ip", "-d", "link", "show"])])
}
