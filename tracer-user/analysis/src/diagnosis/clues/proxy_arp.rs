//! Why a node that is set to answer for a routed pod's gateway by proxy ARP stays silent.

use std::net::IpAddr;

use super::clue;
use super::links::link;
use crate::diagnosis::checks::silent_neighbour;
use crate::diagnosis::{Case, Diagnosis};
use lasthop_model::{HoldersOf, RouteTo, Routing, errno};

/// The kernel answers by proxy only if it would forward a packet from the asker to the address.
pub fn declined<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (gateway, route) = silent_neighbour(case)?;
    (gateway.is_ipv4() && route.gateway.is_some() && case.here() == case.trail.first().namespace).then_some(())?;
    let (namespace, device) = link(case, case.here(), route.device)?.peer?;
    let peer = link(case, namespace, device).filter(|peer| peer.master.is_none())?;
    case.facts.ask(HoldersOf { address: gateway })?.found.is_empty().then_some(())?;
    let setting = |name: &str| {
        let value = |scope: &str| case.sysctl(namespace, &format!("net/ipv4/conf/{scope}/{name}"));
        value("all").max(value(&peer.name))
    };
    (setting("proxy_arp")? != "0").then_some(())?;
    let route_to = |destination| case.facts.ask(RouteTo { namespace, destination, source: None, input: None, mark: 0 });
    let lookup = |address: IpAddr| [case.command_in(namespace, &["ip", "route", "get", &address.to_string()])];
    let (node, device, asker) = (case.facts.name(namespace), &peer.name, case.trail.last().headers.ip.source);
    if matches!(route_to(gateway)?, Routing::Failed(errno::ENETUNREACH)) {
        let fact = format!("{node} has no route to {gateway}, and so does not answer for it by proxy ARP on {device}");
        return clue([fact], lookup(gateway));
    }
    let Routing::Found(back) = route_to(asker)? else { return None };
    (back.device != Some(peer.index) && setting("rp_filter")? == "1").then_some(())?;
    let fact = format!("{node} ignores ARP from {asker} on {device}, as rp_filter is 1, and its way back is {back}");
    clue([fact], lookup(asker))
}
