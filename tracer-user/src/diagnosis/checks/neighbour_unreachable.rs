use std::net::IpAddr;

use crate::diagnosis::{Case, Check, Diagnosis};
use crate::model::NextHop;

pub const CHECK: Check = Check {
    id: "neighbour-unreachable",
    meaning: "The next hop never answers ARP or NDP.",
    recognised: "The packet waited for its next hop's link address, and the kernel dropped it as the lookup failed.",
    fix: "Check that something holds that address, and that its link is up and on the same segment.",
    run,
};

/// The next hop that did not answer, and the route to it.
pub fn silent_neighbour<'a>(case: &Case<'a>) -> Option<(IpAddr, &'a NextHop)> {
    let functions = ["neigh_invalidate", "arp_error_report", "ndisc_error_report"];
    let (route, sighting) = case.trail.last_route().filter(|_| case.trail.dropped(&["NEIGH_FAILED"], &functions))?;
    Some((route.gateway.unwrap_or(sighting.headers.ip.destination), route))
}

pub fn lookup(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "ARP" } else { "NDP" }
}

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (address, route) = silent_neighbour(case)?;
    let role = if route.gateway.is_some() { "the gateway " } else { "" };
    let device = &route.device_name;
    Some(Diagnosis {
        summary: format!("{}: {role}{address} does not answer {} on {device}", case.headline(), lookup(address)),
        evidence: case.who_holds(address).into_iter().collect(),
        next: vec![case.command(&["ip", "neigh", "show", &address.to_string(), "dev", device])],
        ..Diagnosis::default()
    })
}
