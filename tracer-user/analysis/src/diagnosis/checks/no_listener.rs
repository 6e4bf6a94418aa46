use std::net::IpAddr;

use crate::diagnosis::{Case, Check, Diagnosis};
use crate::journey::Kind;
use lasthop_model::{Direction, Endpoint, HoldersOf, Listener, ListenersOn, Protocol};

pub const CHECK: Check = Check {
    id: "no-listener",
    meaning: "The request reaches its pod or host, where nothing listens on that address and port.",
    recognised: "The kernel found no socket for a SYN or a datagram, and the socket list agrees.",
    fix: "Start the server, bind it to all addresses, or correct the Service's targetPort.",
    run,
};

fn run<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let request = matches!(case.trail.kind, Kind::Syn | Kind::Datagram) && case.trail.direction() == Direction::Request;
    if !request || !case.trail.met_a_closed_port() {
        return None;
    }
    let (protocol, to) = (case.trail.final_ip().protocol, case.trail.final_ip().to());
    let listeners = case.facts.ask(ListenersOn { namespace: case.here(), protocol, port: to.port? });
    let takes_it = |listener: &Listener| listener.takes(to.address);
    if !to.address.is_loopback() && listens_elsewhere(case, protocol, to) {
        return None;
    }
    let named_by_the_kernel = case.trail.discard()?.reason.is_some();
    let evidence = match listeners {
        // Without a drop reason, the function does not tell a closed port from a wrong checksum. So the socket list
        // must confirm it.
        None if !named_by_the_kernel => return None,
        Some(all) if !named_by_the_kernel && all.iter().any(takes_it) => return None,
        None => Vec::new(),
        Some(all) => all.iter().take(3).map(|other| describe(other, to.address)).collect(),
    };
    let flags = if protocol == Protocol::TCP { "-ltnp" } else { "-lunp" };
    Some(Diagnosis {
        summary: format!("{}: nothing listens on {protocol} {to}", case.headline()),
        evidence,
        next: vec![case.command(&["ss", flags])],
        may_be_astray: true,
        ..Diagnosis::default()
    })
}

/// Whether another namespace has the same address, and a server listening there. Then the packet came to the wrong
/// namespace.
fn listens_elsewhere(case: &Case<'_>, protocol: Protocol, to: Endpoint) -> bool {
    let holders = case.facts.ask(HoldersOf { address: to.address }).into_iter().flat_map(|holders| &holders.found);
    holders.filter(|holder| holder.namespace != case.here()).any(|holder| {
        let listeners =
            to.port.and_then(|port| case.facts.ask(ListenersOn { namespace: holder.namespace, protocol, port }));
        listeners.into_iter().flatten().any(|listener| listener.takes(to.address))
    })
}

fn describe(listener: &Listener, to: IpAddr) -> String {
    let why = match listener.local.address {
        _ if listener.takes(to) => "but it came later, or is bound to another device or peer",
        address if address.to_canonical().is_loopback() => "which only its own namespace can reach",
        address if address.is_ipv4() && to.is_ipv6() => "for IPv4 only",
        _ if listener.v6_only && to.is_ipv4() => "for IPv6 only",
        _ => "which is another address",
    };
    format!("a socket listens on {}, {why}", listener.local)
}
