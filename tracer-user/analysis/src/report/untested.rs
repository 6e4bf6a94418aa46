//! What a trace did not test.

use crate::diagnosis::Case;
use crate::journey::Kind;
use lasthop_model::{Direction, IpvsStep, Mode, Outcome, RouteKind, ServicesAt, VirtualServerAt};

pub fn untested(case: &Case<'_>, mode: &Mode) -> Vec<String> {
    let (handshake_only, single) = match mode {
        Mode::Watch { .. } => return Vec::new(),
        Mode::Target { handshake_only, repeat, .. } => (*handshake_only, *repeat == 1),
        Mode::Command { .. } => (false, true),
    };
    let mut untested = Vec::new();
    if handshake_only && case.finding.outcome == Outcome::Delivered && case.trail.kind == Kind::Syn {
        untested
            .push("only the handshake; give a URL to follow a request and its response, which finds MTU faults".into());
    }
    if let Some(count) = backends(case).filter(|&count| single && count > 1) {
        let how = if matches!(mode, Mode::Target { .. }) { "try --repeat 20" } else { "try trace TARGET --repeat 20" };
        untested.push(format!("tested 1 of {count} backends; {how}"));
    }
    untested.extend(own_node_port(case).map(|port| {
        format!("a port tried from its own node takes another way than from outside; for that, run: lasthop watch port {port}")
    }));
    untested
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
    let rule = rewrite.rule.filter(|rule| rule.rule().is_some_and(|found| found.rule.service.is_some()))?;
    let ports = case.facts.ask(ServicesAt { namespace: rule.namespace, endpoint: rewrite.from })?;
    let port = ports.iter().find(|port| Some(port.port) == rewrite.from.port && port.backends.contains(&rewrite.to))?;
    Some(port.backends.len())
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
