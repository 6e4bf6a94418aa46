use std::net::IpAddr;
use std::ops::RangeInclusive;

use crate::diagnosis::{Case, Check, Diagnosis, commands, kubernetes};
use crate::journey::Kind;
use crate::owners::{Role, docker};
use lasthop_model::{
    Direction, Endpoint, HoldersOf, LinkAt, Listener, ListenersOn, PortsAt, Protocol, ProxyAt, ProxyMode, ServerSocket,
    ServerSocketAt, ServicesAt, VirtualServerAt,
};

const NODE_PORTS: RangeInclusive<u16> = 30000..=32767;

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
    if case.trail.is_reconstructed() && is_a_node_port(case, to) {
        return None;
    }
    let named_by_the_kernel = case.trail.discard()?.reason.is_some();
    let evidence: Vec<String> = match listeners {
        // Without a drop reason, the function does not tell a closed port from a wrong checksum. So the socket list
        // must confirm it.
        None if !named_by_the_kernel => return None,
        Some(all) if !named_by_the_kernel && all.iter().any(takes_it) => return None,
        None => Vec::new(),
        Some(all) => all.iter().take(3).map(|other| describe(case, other, to.address) + &holder(case, other)).collect(),
    };
    let closed = format!("nothing listens on {protocol} {to}");
    let mut diagnosis =
        intercepted(case, &closed).or_else(|| no_node_port(case, &closed)).unwrap_or_else(|| Diagnosis {
            summary: format!("{}: {closed}", case.headline()),
            evidence: evidence.is_empty().then(|| other_ports(case, protocol, to)).flatten().into_iter().collect(),
            ..Diagnosis::default()
        });
    diagnosis.evidence.splice(..0, evidence);
    diagnosis.evidence.extend(docker::missing_resolver_rule(to).map(str::to_owned));
    diagnosis.next.push(case.command(&["ss", if protocol == Protocol::TCP { "-ltnp" } else { "-lunp" }]));
    Some(Diagnosis { may_be_astray: true, ..diagnosis })
}

/// The closed port is that of a mesh's proxy.
fn intercepted<'a>(case: &Case<'a>, closed: &str) -> Option<Diagnosis<'a>> {
    let rule = case.last_rewrite()?.0.rule?;
    let ownership = case.owner(rule).filter(|ownership| ownership.claim.role == Role::Intercepts)?;
    let (program, packet) = (ownership.program, case.packet());
    let summary = format!("{}: {program} redirects {packet} to its proxy, but {closed}", case.headline());
    Some(case.blame_owner(rule, &ownership, summary))
}

/// The closed port is in Kubernetes' default range for NodePorts, on a node whose kube-proxy has no rule for it.
fn no_node_port<'a>(case: &Case<'a>, closed: &str) -> Option<Diagnosis<'a>> {
    let (namespace, ip) = (case.here(), case.trail.final_ip());
    let (protocol, endpoint) = (ip.protocol, ip.to());
    let port = endpoint.port.filter(|port| NODE_PORTS.contains(port) && case.last_rewrite().is_none())?;
    let mode = case.facts.ask(ProxyAt { namespace, address: ip.destination })?.mode?;
    // IPVS has a virtual server for each address that it serves NodePorts at, and lasthop asks about only this one.
    let (at, or_else) = match mode {
        ProxyMode::Ipvs => (format!(" at {}", ip.destination), ", or serves no NodePort at that address"),
        // This mode writes no rule for a health check port, which is in the same range.
        ProxyMode::Nftables => (String::new(), ", or does not listen on its health check port"),
        ProxyMode::Iptables => (String::new(), ""),
    };
    let has_it = match mode {
        ProxyMode::Ipvs => case.facts.ask(VirtualServerAt { namespace, protocol, endpoint })?.is_some(),
        _ => kubernetes::has_port(case, case.facts.ask(ServicesAt { namespace, endpoint })?),
    };
    (!has_it).then(|| Diagnosis {
        summary: format!("{}: kube-proxy has no NodePort {port}{at}, and {closed}", case.headline()),
        evidence: vec![format!(
            "{port} is in the default range for NodePorts; if a Service has it, kube-proxy ({mode} mode) has not written its rule{or_else}"
        )],
        next: vec![commands::quoted(&["kubectl", "get", "services", "-A"])],
        ..Diagnosis::default()
    })
}

fn other_ports(case: &Case<'_>, protocol: Protocol, to: Endpoint) -> Option<String> {
    let ports = case.facts.ask(PortsAt { namespace: case.here(), protocol, address: to.address })?;
    let (place, address) = (case.place(), to.address);
    Some(match ports.is_empty() {
        true => format!("{place} listens on no {protocol} port at {address}"),
        false => format!(
            "at {address}, {place} listens on {protocol} {}",
            kubernetes::list(ports.iter().map(u16::to_string))
        ),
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

/// `; it is nginx's, of nginx.service`, or nothing if the listener's process is not known.
fn holder(case: &Case<'_>, listener: &Listener) -> String {
    let ip = case.trail.final_ip();
    let query =
        ServerSocketAt { namespace: case.here(), protocol: ip.protocol, local: listener.local, remote: ip.from() };
    let Some(ServerSocket { process: Some(process), unit, .. }) = case.facts.ask(query).and_then(Option::as_ref) else {
        return String::new();
    };
    format!("; it is {process}'s{}", unit.as_ref().map(|unit| format!(", of {unit}")).unwrap_or_default())
}

fn describe(case: &Case<'_>, listener: &Listener, to: IpAddr) -> String {
    let bound = listener.device.and_then(|device| case.facts.ask(LinkAt { namespace: case.here(), device })?.as_ref());
    if let Some((bound, input)) =
        bound.zip(case.trail.routing_input()).filter(|(bound, input)| listener.takes(to) && bound.index != input.index)
    {
        return format!(
            "a socket listens on {}, but is bound to the device {}, and this came by {}",
            listener.local, bound.name, input.name
        );
    }
    let why = match listener.local.address {
        _ if listener.takes(to) => "but it came later, or is bound to another device or peer",
        address if address.to_canonical().is_loopback() => "which only its own namespace can reach",
        address if address.is_ipv4() && to.is_ipv6() => "for IPv4 only",
        _ if listener.v6_only && to.is_ipv4() => "for IPv6 only",
        _ => "which is another address",
    };
    format!("a socket listens on {}, {why}", listener.local)
}

/// Nothing is meant to listen on a NodePort. Why its rule did not take the packet shows only on the packet's way.
fn is_a_node_port(case: &Case<'_>, endpoint: Endpoint) -> bool {
    let ports = case.facts.ask(ServicesAt { namespace: case.here(), endpoint }).into_iter().flatten();
    ports.into_iter().any(|port| port.address.is_none() && !port.backends.is_empty())
}
