//! Translations that did not happen.

use super::{clue, decisive_clue};
use crate::diagnosis::checks::add_shadowed;
use crate::diagnosis::kubernetes::{self, Node};
use crate::diagnosis::{Case, Diagnosis, commands};
use crate::journey::Trail;
use crate::owners::kube_proxy::{self, Passage};
use crate::owners::{Ownership, Role};
use lasthop_model::{
    Action, Conntrack, Direction, Fate, Hook, ListenersOn, NatMissOf, NetnsId, ProxyMode, ServicePort, ServicesAt,
    Sighting, Stage,
};

/// The nearest rule that would have translated the flow's first packet at one of these hooks.
fn nearest<'a>(case: &Case<'a>, hooks: &[Hook], within: Option<NetnsId>) -> Option<Diagnosis<'a>> {
    let first = case.journey.going(Direction::Request).next()?;
    first.sightings.iter().enumerate().find_map(|(index, sighting)| {
        let Stage::Hook(visit) = &sighting.stage else { return None };
        let own = visit.is_ip() && !sighting.headers.tunnelled();
        if !own || !hooks.contains(&visit.hook) || within.is_some_and(|namespace| namespace != sighting.namespace) {
            return None;
        }
        let later = first.sightings[index..].iter().take_while(|one| one.namespace == sighting.namespace);
        let packet = Trail::candidate((visit, &first.sightings[index..index + later.count()]))?;
        let miss = case.facts.ask(NatMissOf { packet })?.as_ref()?;
        let evidence = format!("in {}, {}", case.facts.name(sighting.namespace), miss.sentence());
        clue([evidence], [commands::list_chain(case.facts, sighting.namespace, &miss.rule.rule)])
    })
}

/// The node, if it has a Service's rule for the request and yet sent that on untranslated.
pub fn unreached_service<'a>(case: &Case<'a>) -> Option<Node<'a>> {
    let untranslated = kubernetes::is_first_contact(case) && case.trail.rewrites().next().is_none();
    let node = untranslated.then(|| Node::of(case))??;
    let has_rule = node.proxy.mode != Some(ProxyMode::Ipvs) && kubernetes::has_port(case, &node.proxy.ports);
    (has_rule && node.exit(case).is_some()).then_some(node)
}

/// For a Service without a backend, kube-proxy's only rule is the one that refuses its packets.
fn refusal_skipped<'a>(case: &Case<'a>, node: &Node<'a>, service: &str) -> Option<Diagnosis<'a>> {
    let (namespace, ip) = (node.namespace, case.trail.final_ip());
    let ports = case.facts.ask(ServicesAt { namespace, endpoint: ip.to() })?;
    let is_it =
        |port: &&ServicePort| port.address.is_some() && (port.protocol, Some(port.port)) == (ip.protocol, ip.to().port);
    ports.iter().find(is_it).filter(|port| port.backends.is_empty())?;
    let inside = case.trail.sightings.iter().filter(|one| one.namespace == namespace).filter_map(|one| one.rule());
    let mut rules = inside.map(|found| &found.rule).filter(|rule| rule.table == "filter" && !rule.policy);
    let accepting = rules.find(|rule| rule.action == Action::Accept)?;
    let fact = format!(
        "Service {service} has no endpoint that {} may use, and {} accepted {} before kube-proxy could refuse it",
        node.name,
        accepting.place(),
        case.packet()
    );
    decisive_clue(fact, [commands::list_chain(case.facts, namespace, accepting)])
}

pub fn service_rule_skipped<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    // A packet that kube-proxy marked to be dropped did reach the Service's rules.
    let node =
        unreached_service(case).filter(|node| Passage::new(case.trail, node.namespace).marked_for_drop().is_none())?;
    let (to, exit) = (case.trail.final_ip().to(), node.exit(case)?);
    let service = kubernetes::service_name(case, &node.proxy.ports, to.address).unwrap_or_default();
    if let Some(diagnosis) = refusal_skipped(case, &node, &service) {
        return Some(diagnosis);
    }
    let fact = format!(
        "kube-proxy has a rule for {to} (Service {service}), but {} {}, untranslated",
        case.packet(),
        exit.describe(&node)
    );
    let (table, listing) = kube_proxy::nat_table(node.proxy.mode);
    let mut diagnosis = decisive_clue(fact, [commands::within(case.facts, node.namespace, listing)])?;
    let first = case.journey.going(Direction::Request).next()?;
    let inside = first.sightings.iter().copied().filter(|one| one.namespace == node.namespace);
    let entry = inside.clone().find_map(|one| one.state.conntrack);
    if entry.is_some_and(|entry| entry.has(Conntrack::CONFIRMED)) {
        let older = "its conntrack entry is from an earlier packet that was not translated, and only a flow's first packet meets the NAT rules";
        diagnosis.evidence.push(older.to_owned());
        diagnosis.next.push(commands::within(
            case.facts,
            node.namespace,
            &["conntrack", "-L", "-d", &to.address.to_string()],
        ));
        return Some(diagnosis);
    }
    let before_routing = inside.take_while(|one| {
        !matches!(&one.stage, Stage::Hook(visit) if visit.is_ip() && matches!(visit.hook, Hook::Forward | Hook::Postrouting))
    });
    let last = before_routing
        .filter_map(Sighting::rule)
        .filter(|found| found.rule.table == table && !found.rule.policy)
        .last();
    diagnosis.evidence.push(match last {
        Some(found) => {
            format!("its last match on the way to that rule was {} ({})", found.rule.place(), found.rule.text)
        }
        None => format!("it was seen to match no rule of table {table} before it was routed, so none led to that one"),
    });
    Some(diagnosis)
}

/// A rule that is not kube-proxy's translated the request, and kept another from doing so.
pub fn shadowing_dnat<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (rewrite, first) = case.last_rewrite()?;
    rewrite.rule?.rule().filter(|found| found.rule.service.is_none())?;
    let mut diagnosis = Diagnosis::default();
    add_shadowed(case, &mut diagnosis, first, rewrite).map(|()| diagnosis)
}

/// For a request that was not translated, and ended at the node itself or left it: the DNAT rule that came nearest to
/// matching.
pub fn missed_dnat<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let trail = case.trail;
    if !kubernetes::is_first_contact(case) || trail.rewrites().next().is_some() || trail.last().headers.tunnelled() {
        return None;
    }
    if Passage::new(trail, case.here()).health_check().is_some() {
        return None;
    }
    // A server on the node itself shows that no translation was meant.
    let is_served = || {
        let (ip, namespace) = (trail.final_ip(), case.here());
        let listeners =
            ip.to().port.and_then(|port| case.facts.ask(ListenersOn { namespace, protocol: ip.protocol, port }));
        listeners.is_some_and(|all| all.iter().any(|one| one.takes(ip.destination)))
    };
    let stopped_at_input = trail.fatal_visit().is_some_and(|visit| visit.0.hook == Hook::Input);
    let at_input = trail.met_a_closed_port() || stopped_at_input && !is_served();
    let left_the_node = || trail.fate == Fate::Left || Node::of(case).is_some_and(|node| node.exit(case).is_some());
    (at_input || left_the_node()).then(|| nearest(case, &[Hook::Prerouting, Hook::Output], None))?
}

/// For a request that was delivered and failed: the rule that sent it to another server than the one it was for. That of
/// a Service is meant to, and so is that of a mesh unless its owner has something to say.
pub(crate) fn diverted<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (rewrite, _) = case.last_rewrite()?;
    let (sighting, found) = rewrite.rule.and_then(|one| Some((one, one.rule()?)))?;
    let ownership = case.owner(sighting);
    let is_meant = |one: &Ownership| {
        one.claim.role == Role::Endpoint || one.claim.role == Role::Intercepts && one.claim.evidence.is_empty()
    };
    let remarks = ownership.iter().flat_map(|one| one.claim.evidence.clone()).collect::<Vec<String>>();
    (found.rule.service.is_none() && !ownership.as_ref().is_some_and(is_meant)).then_some(())?;
    let (place, by) =
        (case.facts.name(sighting.namespace), ownership.map(|one| format!("; {one}")).unwrap_or_default());
    let fact =
        format!("it was for {}, and {} in {place} sent it to {}{by}", rewrite.from, found.rule.place(), rewrite.to);
    clue([fact].into_iter().chain(remarks), [commands::list_chain(case.facts, sighting.namespace, &found.rule)])
}

/// A node sent a pod's request out by its uplink without SNAT, and no answer came back to that node.
pub fn missed_snat<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let request = case.journey.going(Direction::Request).next()?;
    let (namespace, exit) = case.uplink_exit(request)?;
    let source = request.ip().source;
    let mut replied = case.journey.going(Direction::Reply).flat_map(|reply| &reply.sightings);
    let answered = replied.any(|one| one.namespace == namespace);
    let stopped = case.dropping_rule().is_some() || request.final_ip().source != source;
    // A packet for another pod is meant to keep its source.
    if answered || stopped || request.first().namespace == namespace || request.rewrites().next().is_some() {
        return None;
    }
    let encrypted = request.sightings.iter().any(|one| one.namespace == namespace && one.headers.encrypted);
    if encrypted || unreached_service(case).is_some() {
        return None;
    }
    let mut diagnosis = nearest(case, &[Hook::Postrouting], Some(namespace)).unwrap_or_default();
    let node = case.facts.name(namespace);
    let kept = format!("the request left {node} by {} with its own source, {source}: no SNAT", exit.device_name);
    let untracked = super::netfilter::exemption(case, request).filter(|_| case.trail.direction() == Direction::Reply);
    diagnosis.evidence.splice(..0, [kept].into_iter().chain(untracked));
    Some(diagnosis)
}
