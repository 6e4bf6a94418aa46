//! What a trace did not test.

use super::flow::Setting;
use crate::diagnosis::Case;
use crate::journey::{Kind, Trail};
use crate::owners::Role;
use crate::owners::kube_proxy::Passage;
use crate::request::Exchange;
use lasthop_model::{Direction, IpvsStep, Mode, Observed, Outcome, RouteKind, ServicesAt, VirtualServerAt};
use lasthop_rules::service::ServiceChain;

/// `server` is the process that took the flow.
pub fn untested(case: &Case<'_>, setting: Setting<'_>, server: Option<&str>) -> Vec<String> {
    let (mode, mut untested) = (&setting.header.mode, Vec::from_iter(unlinked(setting, server)));
    if case.journey.trails.iter().all(Trail::is_reconstructed) {
        untested.push("only this one loss was seen: not the way to it, nor whether a retry got through".into());
    }
    if case.finding.outcome == Outcome::Delivered {
        let exchange = Exchange::new(case.journey, setting.observations);
        let is_sealed = exchange.is_tls() && matches!(mode, Mode::Watch { .. });
        let sealed = is_sealed.then_some("what the server answered, which TLS encrypts; trace its URL to read that");
        untested.extend(exchange.unread_answer().or(sealed).map(str::to_owned));
    }
    let (handshake_only, single) = match mode {
        Mode::Watch { .. } | Mode::Tries { sweep: true, .. } => return untested,
        Mode::Tries { .. } => (setting.tried.is_some_and(|tried| tried.handshake_only), true),
        Mode::Target { handshake_only, repeat, .. } => (*handshake_only, *repeat == 1),
        Mode::Command { .. } => (false, true),
    };
    if handshake_only && case.finding.outcome == Outcome::Delivered && case.trail.kind == Kind::Syn {
        let proof = server
            .filter(|_| !setting.has_onward_flows)
            .map(|server| format!(", which proves only that {server} listens"))
            .unwrap_or_default();
        untested.push(format!(
            "only the handshake{proof}; give a URL to follow a request and its response, which finds MTU faults"
        ));
    }
    if let Some(count) = backends(case).filter(|&count| single && count > 1) {
        let repeat =
            if matches!(mode, Mode::Command { .. }) { "try trace TARGET --repeat 20" } else { "try --repeat 20" };
        let how = limit_on_backends(case).unwrap_or(repeat);
        untested.push(format!("tested 1 of {count} backends; {how}"));
    }
    untested.extend(own_node_port(case).map(|port| {
        format!("a port tried from its own node takes another way than from outside; for that, run: lasthop watch port {port}")
    }));
    untested
}

/// Says that the server opened flows that may have been for this one, if it did.
fn unlinked(setting: Setting<'_>, server: Option<&str>) -> Option<String> {
    let unlinked = |one: &lasthop_model::Observation| {
        if let Observed::Unlinked { failed } = one.what { Some(failed) } else { None }
    };
    let (failed, server) = (setting.observations.iter().find_map(unlinked)?, server?);
    let failures = if failed > 0 { format!(", and {failed} of those failed") } else { String::new() };
    Some(format!(
        "what lies behind {server}: it opened flows meanwhile{failures}, but it has other clients, and none is known to be \
         for this request; the handshake proves only that it listens"
    ))
}

/// How many backends the flow's Service has.
fn backends(case: &Case<'_>) -> Option<usize> {
    let request = case.journey.going(Direction::Request).next()?;
    if let Some(sighting) = request.ipvs(IpvsStep::Schedule) {
        let (namespace, ip) = (sighting.namespace, &sighting.headers.ip);
        let server =
            case.facts.ask(VirtualServerAt { namespace, protocol: ip.protocol, endpoint: ip.to() })?.as_ref()?;
        return Some(server.backends.iter().filter(|backend| backend.weight > 0).count());
    }
    let rewrite = request.rewrites().next()?;
    let rule = rewrite.rule.filter(|rule| case.owner(rule).is_some_and(|owner| owner.claim.role == Role::Endpoint))?;
    let ports = case.facts.ask(ServicesAt { namespace: rule.namespace, endpoint: rewrite.from })?;
    let port = ports.iter().find(|port| Some(port.port) == rewrite.from.port && port.backends.contains(&rewrite.to))?;
    Some(port.backends.len())
}

/// Why more connections from this client would not try every backend.
fn limit_on_backends(case: &Case<'_>) -> Option<&'static str> {
    let request = case.journey.going(Direction::Request).next()?;
    let passage = Passage::new(request, request.rewrites().next()?.rule?.namespace);
    if passage.noted_the_client() {
        return Some("session affinity keeps this client on it, so try from another");
    }
    (passage.entered(ServiceChain::External) && passage.entered(ServiceChain::Local))
        .then_some("externalTrafficPolicy Local keeps this client to those on this node, so try the other nodes too")
}

/// The destination port, if the flow was sent to an address of its own namespace and a rule translated it there, as for
/// a NodePort or a hostPort.
fn own_node_port(case: &Case<'_>) -> Option<u16> {
    let request = case.journey.going(Direction::Request).next()?;
    let (first, rewrite) = (request.first(), request.rewrites().next()?);
    let local = first.is_local_output() && first.state.route.as_ref()?.kind == RouteKind::Local;
    // In IPVS mode every ClusterIP is a local address too.
    rewrite.from.port.filter(|_| local && rewrite.rule.is_some_and(|rule| rule.namespace == first.namespace))
}
