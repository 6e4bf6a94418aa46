//! Evidence about the Service that a flow was sent to. It is given for a healthy flow too.

use super::Case;
use super::kubernetes::{self, Node, list};
use crate::journey::{Kind, Trail};
use lasthop_model::{
    ApiService, Direction, Endpoint, IpvsStep, NetnsId, Outcome, Protocol, ProxyAt, ProxyMode, ServicesAt, Sighting,
    VirtualServerAt,
};

/// The namespace in which a request was addressed to a Service, and the Service address that it had there.
fn service_address(case: &Case<'_>, request: &Trail<'_>) -> Option<(NetnsId, Endpoint)> {
    let names_a_service = |one: &&&Sighting| one.rule().is_some_and(|found| found.rule.service.is_some());
    let met = request.sightings.iter().find(names_a_service).copied().or_else(|| request.ipvs(IpvsStep::Schedule));
    let translated_by_conntrack =
        || Some(request.sightings[request.rewrites().find(|rewrite| rewrite.rule.is_none())?.index]);
    if let Some(sighting) = met.or_else(translated_by_conntrack) {
        return Some((sighting.namespace, sighting.headers.own().to()));
    }
    let to = case.trail.final_ip().to();
    let lost = case.finding.outcome != Outcome::Delivered && case.trail.direction() == Direction::Request;
    lost.then(|| kubernetes::in_api(case, to.address))??;
    Some((Node::of(case)?.namespace, to))
}

/// The name of a Service that no rule on the way named, as with IPVS.
pub fn name(case: &Case<'_>) -> Option<String> {
    let (_, to) = service_address(case, case.journey.going(Direction::Request).next()?)?;
    kubernetes::service_name(case, &[], to.address)
}

pub fn evidence(case: &Case<'_>) -> Vec<String> {
    let Some(request) = case.journey.going(Direction::Request).next() else { return Vec::new() };
    let compared = service_address(case, request).and_then(|(namespace, to)| {
        compare(case, kubernetes::in_api(case, to.address)?, namespace, request.ip().protocol, to)
    });
    compared.into_iter().flatten().chain(answered_by_the_node(case)).collect()
}

/// The API's endpoints, and whether the node's rules have the same.
fn compare(
    case: &Case<'_>,
    service: &ApiService,
    namespace: NetnsId,
    protocol: Protocol,
    to: Endpoint,
) -> Option<Vec<String>> {
    let wanted = &service.ports.iter().find(|port| port.protocol == protocol && Some(port.port) == to.port)?.backends;
    let shown = |endpoints: &[Endpoint]| list(endpoints.iter().map(Endpoint::to_string));
    let mut lines = vec![match wanted.is_empty() {
        true => format!("the API has no ready endpoint for Service {}", service.name),
        false => format!("the API's endpoints for Service {}: {}", service.name, shown(wanted)),
    }];
    let node = case.facts.name(namespace);
    lines.extend(backends(case, namespace, protocol, to).map(|written| {
        let only_in = |one: &[Endpoint], other: &[Endpoint]| -> Vec<Endpoint> {
            one.iter().filter(|endpoint| !other.contains(endpoint)).copied().collect()
        };
        let (extra, missing) = (only_in(&written, wanted), only_in(wanted, &written));
        let disagree = format!("the rules in {node} disagree with the API");
        match (extra.is_empty(), missing.is_empty()) {
            (true, true) => format!("the rules in {node} agree with the API"),
            (true, false) if service.selective => {
                format!("the rules in {node} leave out {}, as the Service's traffic policy allows", shown(&missing))
            }
            (true, false) => format!("{disagree}: they lack {}", shown(&missing)),
            (false, true) => format!("{disagree}: they still have {}", shown(&extra)),
            (false, false) => format!("{disagree}: they lack {}, and still have {}", shown(&missing), shown(&extra)),
        }
    }));
    Some(lines)
}

/// None if kube-proxy does not have this port, or its rules cannot be read.
fn backends(case: &Case<'_>, namespace: NetnsId, protocol: Protocol, to: Endpoint) -> Option<Vec<Endpoint>> {
    let ports = case.facts.ask(ServicesAt { namespace, endpoint: to })?;
    let port =
        ports.iter().find(|port| port.address.is_some() && port.protocol == protocol && Some(port.port) == to.port);
    port.map(|port| port.backends.clone()).or_else(|| {
        let server = case.facts.ask(VirtualServerAt { namespace, protocol, endpoint: to })?.as_ref()?;
        Some(server.backends.iter().filter(|backend| backend.weight > 0).map(|backend| backend.endpoint).collect())
    })
}

/// In IPVS mode the node holds every ClusterIP, and some versions of kube-proxy let it answer for them.
fn answered_by_the_node(case: &Case<'_>) -> Option<String> {
    if case.trail.kind != Kind::EchoRequest || case.finding.outcome != Outcome::Delivered || !case.trail.delivered() {
        return None;
    }
    let address = case.trail.final_ip().destination;
    let proxy = case.facts.ask(ProxyAt { namespace: case.here(), address })?;
    (proxy.mode == Some(ProxyMode::Ipvs) && !proxy.ports.is_empty()).then(|| {
        format!(
            "{} answered itself, as it holds each ClusterIP in IPVS mode; to test the Service, use its ports: {}",
            case.place(),
            kubernetes::list_ports(&proxy.ports)
        )
    })
}
