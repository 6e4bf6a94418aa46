//! Rules that decide a packet's fate without dropping it themselves.

use super::clue;
use crate::decoded_rule::{DecodedRule, Target};
use crate::diagnosis::{Case, Diagnosis, words};
use crate::journey::Trail;
use crate::owners::kube_proxy;
use lasthop_model::{
    Action, Backend, ConntrackState, Direction, DropSite, Family, Fate, Hook, RouteTo, Routing, Rule, Sighting, Stage,
};

/// The packet's last rule sent it to an NFQUEUE, and it went no further.
pub fn queued<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let rules = case.trail.sightings.iter().rev().skip_while(|one| one.discard().is_some());
    let mut rules = rules.map_while(|sighting| Some((*sighting, sighting.rule()?)));
    let (sighting, found) = rules.find(|(_, found)| found.rule.action == Action::Queue)?;
    let sent = format!("{} sends {} to an NFQUEUE", found.rule.place(), case.packet());
    let mut diagnosis = match case.trail.discard() {
        Some(discard) if discard.is_at(DropSite::NfQueue) => {
            case.blame(sighting, format!("{sent} that no program reads, or that is full"))
        }
        Some(discard) if discard.is_at(DropSite::NfReinject) => {
            clue([format!("{sent}, and it was dropped as it came back")], None)?
        }
        None if case.trail.fate == Fate::Unknown => clue([format!("{sent}, and it was not seen to come back")], None)?,
        _ => return None,
    };
    diagnosis.next.push(case.command(&["cat", "/proc/net/netfilter/nfnetlink_queue"]));
    Some(diagnosis)
}

/// The packet is exempt from conntrack. Tunnel packets are left out, because many clusters exempt those on purpose.
pub fn untracked<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    clue(exemption(case, case.trail), None)
}

/// Where, and by which rule, one of the flow's packets was exempted from conntrack.
pub(super) fn exemption(case: &Case<'_>, trail: &Trail<'_>) -> Option<String> {
    let own = || trail.sightings.iter().copied().filter(|one| !one.headers.tunnelled());
    let exempt = |one: &&Sighting| one.state.conntrack.is_some_and(|entry| entry.state == ConntrackState::Untracked);
    let namespace = own().find(exempt)?.namespace;
    let mut rules = own().filter(|one| one.namespace == namespace).filter_map(Sighting::rule);
    let rule = rules.find(|found| DecodedRule::new(&found.rule).targets.contains(&Target::Notrack));
    let by = rule.map(|found| format!(", by {}", found.rule.place())).unwrap_or_default();
    let effect = "so it gets no NAT, and is never ESTABLISHED";
    Some(format!("in {}, {} is not tracked{by}, {effect}", case.facts.name(namespace), words::packet(trail)))
}

/// A rule for INVALID packets dropped a reply, in a namespace whose conntrack never saw the request.
pub fn request_unseen<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    case.dropping_rule().filter(|(_, found)| DecodedRule::new(&found.rule).requires_invalid)?;
    (case.trail.direction() == Direction::Reply && !case.trail.last().headers.tunnelled()).then_some(())?;
    let requests = case.journey.going(Direction::Request);
    let is_tracked_here =
        |one: &&Sighting| one.namespace == case.here() && !one.headers.tunnelled() && one.state.conntrack.is_some();
    let unseen =
        requests.clone().all(|request| !request.is_outlined() && !request.sightings.iter().any(is_tracked_here));
    let fact = format!("conntrack in {} judges it INVALID, and was not seen to track the request", case.place());
    clue(unseen.then_some(fact), [case.command(&["conntrack", "-S"])])
}

/// Some targets drop a packet that they cannot do their work on.
pub fn target_failed<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    const ADDRESSES: &[&str] = &["ip", "-br", "address", "show"];
    let (_, found) = case.dropping_rule()?;
    let (name, why, next) = DecodedRule::new(&found.rule).targets.iter().find_map(|target| match target {
        Target::Tproxy => Some(("TPROXY", "no transparent socket listens on the rule's port", &["ss", "-ltunp"][..])),
        Target::Redirect => Some(("REDIRECT", "the device by which it came has no address", ADDRESSES)),
        Target::Masquerade => Some(("MASQUERADE", "there is no address to give it", ADDRESSES)),
        Target::Notrack => None,
    })?;
    clue([format!("{name} drops a packet if {why}")], [case.command(next)])
}

/// Netfilter dropped the packet by a rule that was not seen, before IP had it.
pub fn before_ip<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let [.., before, _] = case.trail.sightings[..] else { return None };
    let unnamed = case.trail.dropped_at(DropSite::Netfilter) && case.dropping_rule().is_none();
    let arrival = matches!(before.stage, Stage::Receive { .. } | Stage::TcIngress);
    let device = before.device.as_ref().filter(|_| unnamed && arrival)?;
    let evidence =
        format!("it was seen at no IP hook after {}, so look at the netdev and bridge families' chains", device.name);
    clue([evidence], [case.command(&["nft", "list", "ruleset"])])
}

/// The rule that dropped the packet looks up the way back to its source, and that is not the way by which it came.
pub fn reverse_path<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let (sighting, _) = case.dropping_rule().filter(|(_, found)| DecodedRule::new(&found.rule).tests_reverse_path)?;
    let (input, source) = (case.trail.routing_input()?, sighting.headers.ip.source);
    let back = RouteTo { namespace: case.here(), destination: source, source: None, input: None, mark: 0 };
    let way = match case.facts.ask(back)? {
        Routing::Found(route) if route.device == Some(input.index) => return None,
        Routing::Found(route) => format!("the way back to {source} is {route}"),
        Routing::Failed(_) => format!("there is no way back to {source}"),
    };
    let fact = format!("the rule is a reverse-path filter: it came in by {}, and without a mark {way}", input.name);
    clue([fact], [case.command(&["ip", "route", "get", &source.to_string()])])
}

/// The packet met kube-proxy's rules in both of iptables' backends, in one namespace. It keeps only one up to date.
pub fn two_backends<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    let first = case.journey.going(Direction::Request).next()?;
    let by_backend = |backend: Backend| {
        let is_its = move |rule: &Rule| {
            let called = if let Action::Jump(chain) = &rule.action { chain } else { &rule.chain };
            rule.backend == backend && kube_proxy::is_service_chain(called)
        };
        first.sightings.iter().filter(move |one| one.rule().is_some_and(|found| is_its(&found.rule)))
    };
    let has_both = |legacy: &&&Sighting| by_backend(Backend::IptablesNft).any(|nft| nft.namespace == legacy.namespace);
    let namespace = by_backend(Backend::IptablesLegacy).find(has_both)?.namespace;
    let fact = format!(
        "{} has kube-proxy's rules in both iptables-legacy and iptables-nft; both apply, and it updates only one",
        case.facts.name(namespace)
    );
    clue(
        [fact],
        ["iptables-legacy-save", "iptables-nft-save"]
            .map(|program| case.command_in(namespace, &[program, "-t", "nat"])),
    )
}

/// Says so if a chain's policy dropped a frame that a bridge was only passing from one of its ports to another.
pub(crate) fn only_bridged(trail: &Trail<'_>) -> Option<String> {
    trail.dropping_rule()?.rule().filter(|found| found.rule.policy)?;
    let (visit, _) = trail.fatal_visit().filter(|(visit, _)| visit.is_ip() && visit.hook == Hook::Forward)?;
    let bridge = visit.input.as_ref().filter(|input| input.is("bridge") && visit.output.as_ref() == Some(input))?;
    let passed_up = |one: &Sighting| matches!(one.stage, Stage::Receive { .. }) && one.device.as_ref() == Some(bridge);
    let six = if visit.family == Family::Ip6 { "6" } else { "" };
    (!trail.sightings.iter().any(|one| passed_up(one))).then(|| {
        format!(
            "it was only being bridged by {}; bridge-nf-call-ip{six}tables makes such frames pass FORWARD",
            bridge.name
        )
    })
}

pub fn bridged<'a>(case: &Case<'a>) -> Option<Diagnosis<'a>> {
    clue(only_bridged(case.trail), None)
}
