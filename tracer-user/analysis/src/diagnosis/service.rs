//! Evidence about the Service that a flow was sent to. It is given for a healthy flow too.

use super::Case;
use super::kubernetes::{self, Node, list};
use crate::journey::{Kind, Trail};
use crate::owners::kube_proxy::Passage;
use lasthop_model::{
    ApiService, Direction, Endpoint, Hook, IpvsStep, NetnsId, Outcome, Protocol, ProxyAt, ProxyMode, ServicesAt,
    Sighting, Stage, VirtualServerAt,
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
    let address = service_address(case, request);
    let compared = address.and_then(|(namespace, to)| {
        compare(case, kubernetes::in_api(case, to.address)?, namespace, request.ip().protocol, to)
    });
    let on_the_way = address.into_iter().flat_map(|(namespace, _)| {
        let passage = Passage::new(request, namespace);
        [affinity(case, request, &passage), marked_but_forwarded(case, request, &passage)]
    });
    let facts = on_the_way.chain([health_check(case, request), answered_by_the_node(case)]);
    compared.into_iter().flatten().chain(facts.flatten()).collect()
}

fn affinity(case: &Case<'_>, request: &Trail<'_>, passage: &Passage<'_>) -> Option<String> {
    let rewrite = passage.noted_the_client().then(|| request.rewrites().next())??;
    let claim = case.owner(rewrite.rule?)?.claim;
    let (service, backend) = (claim.objects.first()?, rewrite.to);
    Some(format!("{service} has session affinity, so this client's next connections go to {backend} too"))
}

/// Up to 1.24, a packet from outside the source ranges is dropped only if it is to or from the node itself. One that
/// goes on may yet reach the load balancer, so this is no cause.
fn marked_but_forwarded(case: &Case<'_>, request: &Trail<'_>, passage: &Passage<'_>) -> Option<String> {
    let marker = passage.marked_for_drop()?;
    let mut inside = request.sightings.iter().filter(|one| one.namespace == marker.namespace);
    inside.find(|one| matches!(&one.stage, Stage::Hook(visit) if visit.is_ip() && visit.hook == Hook::Forward))?;
    let reason = case.owner(marker)?.claim.reason?;
    Some(format!("{reason}, so {} did not translate the request", case.facts.name(marker.namespace)))
}

/// No rule translates a health check port, so whatever happens there is kube-proxy's own doing.
fn health_check(case: &Case<'_>, request: &Trail<'_>) -> Option<String> {
    let rule = Passage::new(request, request.last().namespace).health_check()?;
    let service = rule.service.as_ref().map_or_else(|| "a Service".to_owned(), |tag| format!("Service {}", tag.name));
    let port = request.final_ip().to().port?;
    let meaning = match request.met_a_closed_port() {
        true => "kube-proxy itself should listen there",
        false => "kube-proxy answers there, with 503 if the node has no ready endpoint or kube-proxy is unhealthy",
    };
    Some(format!(
        "in {}, {port} is the health check port of {service}; {meaning}",
        case.facts.name(request.last().namespace)
    ))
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
