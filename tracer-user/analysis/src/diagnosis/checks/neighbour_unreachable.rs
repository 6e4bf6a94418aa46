use std::net::IpAddr;

use crate::diagnosis::{Case, Check, Diagnosis};
use lasthop_model::{DropSite, Fate, Neighbour, NeighbourAt, NextHop, ServicesHereAt};

pub const CHECK: Check = Check {
    id: "neighbour-unreachable",
    meaning: "The next hop never answers ARP or NDP.",
    recognised: "The packet waited for its next hop's link address, and the lookup failed: the kernel dropped it for that, or the sender was told so and the entry is unresolved.",
    fix: "Check that something holds that address, and that its link is up and on the same segment.",
    run,
};

/// The next hop that did not answer ARP or NDP, and the route to it.
pub fn silent_neighbour<'a>(case: &Case<'a>) -> Option<(IpAddr, &'a NextHop)> {
    let seen = case.trail.dropped_at(DropSite::NeighbourFailed);
    let told = case.finding.refusal.is_some_and(|error| error.ip().is_host_unreachable());
    let (route, sighting) = case.trail.last_route().filter(|_| seen || told && case.trail.fate == Fate::Unknown)?;
    let address = route.gateway.unwrap_or(sighting.headers.ip.destination);
    let unresolved = || {
        let entry = case.facts.ask(NeighbourAt { namespace: case.here(), device: route.device, address });
        entry.and_then(Option::as_ref).is_some_and(Neighbour::is_unresolved)
    };
    (seen || unresolved()).then_some((address, route))
}

pub fn resolution_protocol(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "ARP" } else { "NDP" }
}

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (address, route) = silent_neighbour(case)?;
    let role = if route.gateway.is_some() { "the gateway " } else { "" };
    let device = &route.device_name;
    Some(Diagnosis {
        summary: format!(
            "{}: {role}{address} does not answer {} on {device}",
            case.headline(),
            resolution_protocol(address)
        ),
        evidence: case.who_holds(address).into_iter().chain(unannounced(case, address)).collect(),
        next: vec![case.command(&["ip", "neigh", "show", &address.to_string(), "dev", device])],
        may_be_astray: true,
        ..Diagnosis::default()
    })
}

/// Says so if the silent address is a Service's. No device has such an address, so some program must answer for it.
fn unannounced(case: &Case<'_>, address: IpAddr) -> Option<String> {
    let endpoint = Some(case.trail.ip().to()).filter(|sent_to| sent_to.address == address)?;
    let ports = case.facts.ask(ServicesHereAt { endpoint })?;
    let service = ports.iter().find(|port| port.address == Some(address))?;
    Some(format!(
        "{address} is an address of Service {}; if it is the load balancer's, a program such as MetalLB must announce it",
        service.name
    ))
}
