//! Veths and bridge ports.

use ipnet::IpNet;

use super::{clue, decisive_clue};
use crate::diagnosis::{Case, Diagnosis};
use lasthop_model::{DropSite, Holder, HoldersOf, IfIndex, Link, LinkAt, NetnsId, Outcome, RouteTo, Routing};

pub fn link<'a>(case: &Case<'a>, namespace: NetnsId, device: IfIndex) -> Option<&'a Link> {
    case.facts.ask(LinkAt { namespace, device })?.as_ref()
}

/// The other end of the veth that holds an address, and its namespace.
pub fn veth_of<'a>(case: &Case<'a>, holder: &Holder) -> Option<(NetnsId, &'a Link)> {
    let (namespace, device) = link(case, holder.namespace, holder.device)?.peer?;
    Some((namespace, link(case, namespace, device)?))
}

/// What keeps a device from passing frames, if its settings show it.
fn link_fault(link: &Link) -> Option<&'static str> {
    match link.port_state {
        _ if !link.up => Some("is down"),
        _ if !link.carrier => Some("has no carrier"),
        Some(state) if state != Link::FORWARDING => Some("is a bridge port that is not forwarding"),
        _ => None,
    }
}

/// A link between the packet and its next hop that passes no frames, looking from both ends.
pub fn broken<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let last = case.trail.last_stretch().find(|one| one.departure().is_some());
    let last = last.filter(|one| one.namespace == case.here() && case.dropping_rule().is_none())?;
    let route = last.departure().filter(|_| case.finding.outcome == Outcome::Dropped)?;
    let address = route.gateway.unwrap_or(last.headers.ip.destination);
    let output = link(case, case.here(), route.device)?;
    let near = output.peer.and_then(|(namespace, device)| Some((namespace, link(case, namespace, device)?)));
    let holder = case.facts.ask(HoldersOf { address })?.found.first();
    let shares_a_node = |namespace| namespace == case.here() || near.is_some_and(|near| near.0 == namespace);
    let far = holder.and_then(|holder| veth_of(case, holder)).filter(|far| shares_a_node(far.0));

    // Each veth that should be a port, with the bridge that it should be a port of.
    let gateway = holder.zip(near).filter(|(holder, near)| holder.namespace == near.0);
    let gateway = gateway.and_then(|(holder, near)| Some((near, link(case, near.0, holder.device)?)));
    let mut ports = gateway.into_iter().chain(far.filter(|far| far.0 == case.here()).map(|far| (far, output)));
    let detached = ports.find(|((_, port), bridge)| bridge.kind.as_deref() == Some("bridge") && port.master.is_none());
    if let Some(((namespace, port), bridge)) = detached {
        let fact = format!("the veth {} in {} is no port of {}", port.name, case.facts.name(namespace), bridge.name);
        return decisive_clue(fact, [case.command_in(namespace, &["bridge", "link", "show"])]);
    }
    let on_the_way = [near, far, Some((case.here(), output))].into_iter().flatten();
    let (namespace, link, why) = on_the_way.filter_map(|(at, link)| Some((at, link, link_fault(link)?))).next()?;
    let fact = format!("on the way to {address}, {} in {} {why}", link.name, case.facts.name(namespace));
    decisive_clue(fact, [case.command_in(namespace, &["ip", "-d", "link", "show", "dev", &link.name])])
}

/// A clause, if the packet came from its sender by a veth that is on no bridge, though the way back to it is a bridge.
/// The node then takes it as from a stranger's device, and rules for the bridge do not match it.
pub(crate) fn came_by_a_loose_veth(case: &Case<'_>) -> Option<String> {
    let (namespace, first) = (case.here(), case.trail.first());
    let device = case.trail.routing_input().filter(|device| device.is("veth") && first.is_local_output())?;
    let back = RouteTo { namespace, destination: first.headers.ip.source, source: None, input: None, mark: 0 };
    let Routing::Found(route) = case.facts.ask(back)? else { return None };
    let bridge = route.device.filter(|&way| way != device.index && route.gateway.is_none())?;
    let bridge = link(case, namespace, bridge).filter(|way| way.kind.as_deref() == Some("bridge"))?;
    let veth = case.link(device).filter(|veth| veth.master.is_none() && veth.addresses.iter().all(is_link_local))?;
    (veth.peer?.0 == first.namespace)
        .then(|| format!("it came by the veth {}, which is no port of {}", veth.name, bridge.name))
}

fn is_link_local(own: &IpNet) -> bool {
    matches!(own, IpNet::V6(own) if own.addr().is_unicast_link_local())
}

/// The packet's last device, if it cannot pass frames. This covers packets whose next hop [`broken`] cannot find.
pub fn last_device_down<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let link = case.link(case.trail.last_device()?).filter(|_| broken(case).is_none())?;
    let why = link_fault(link)?;
    clue(
        [format!("{} in {} {why}", link.name, case.place())],
        [case.command(&["ip", "-d", "link", "show", "dev", &link.name])],
    )
}

/// The bridge's own code dropped the packet. It gives no drop reason, so the evidence is the state of the two ports.
pub fn bridge_refused<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let discard = case.trail.discard().filter(|discard| discard.is_at(DropSite::Bridge))?;
    // What netfilter, routing or the outgoing port refuses has other checks and clues.
    let elsewhere = [DropSite::Netfilter, DropSite::BridgePrerouting, DropSite::BridgeTransmit];
    if elsewhere.into_iter().any(|site| discard.is_at(site)) {
        return None;
    }
    let arrival = case.trail.input_device().and_then(|device| case.link(device));
    let holders = case.facts.ask(HoldersOf { address: case.trail.last().headers.ip.destination });
    let exit = holders.and_then(|holders| veth_of(case, holders.found.first()?)).filter(|port| port.0 == case.here());
    let ports: Vec<&Link> = arrival.into_iter().chain(exit.map(|port| port.1)).collect();
    let mut evidence: Vec<String> =
        ports.iter().filter_map(|port| Some(format!("{} {}", port.name, link_fault(port)?))).collect();
    if let [from, to] = ports[..]
        && from.index != to.index
        && from.isolated
        && to.isolated
    {
        evidence.push(format!("the bridge ports {} and {} are both isolated", from.name, to.name));
    }
    let next =
        [&["bridge", "-d", "link", "show"][..], &["bridge", "vlan", "show"]].map(|command| case.command(command));
    Some(Diagnosis { evidence, next: next.into(), ..Diagnosis::default() })
}
