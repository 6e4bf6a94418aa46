//! Network policies, whichever program enforces them: which selected the pod, and how near they came to allowing.
//!
//! A default deny is in no policy's chain. It is the rule after the calls to the chains of all that select the pod.

use std::fmt;

use lasthop_model::{Allowance, AllowancesIn, Direction, Ip, Wanted};

use super::{Claim, Fix, Matched, Object, Role, cilium, policy_text};
use crate::diagnosis::{commands, kubernetes};
use crate::journey::Trail;

pub const KUBERNETES: &str = "NetworkPolicy";
pub const CALICO: &str = "Calico NetworkPolicy";
pub const CALICO_GLOBAL: &str = "GlobalNetworkPolicy";

pub const ALLOW_IT: &str = "What a policy selects gets only what some policy allows, so allow this traffic in one.";

/// How many policies a verdict gives commands for, and quotes.
pub const MOST_SHOWN: usize = 3;

/// As seen from the pod that a policy selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Ingress,
    Egress,
}

impl fmt::Display for Way {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if *self == Self::Ingress { "ingress" } else { "egress" })
    }
}

/// A policy that selected the pod.
pub struct Selecting<'a> {
    pub chain: &'a str,
    /// None if its rules do not name it in a way that is known.
    pub policy: Option<Object>,
}

/// `NetworkPolicy shop/deny-all`, or `the policy in chain CHAIN`.
impl fmt::Display for Selecting<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.policy {
            Some(policy) => policy.fmt(out),
            None => write!(out, "the policy in chain {}", self.chain),
        }
    }
}

/// `namespace/name` as a policy, if both are names that Kubernetes accepts.
pub fn namespaced(kind: &'static str, namespace: &str, name: &str) -> Option<Object> {
    (is_name(namespace) && is_name(name)).then(|| Object { kind, name: format!("{namespace}/{name}") })
}

pub fn is_name(name: &str) -> bool {
    commands::is_plain_name(name) && !name.contains('/')
}

pub fn allowed(way: Way, policy: Option<Object>) -> Claim {
    Claim { objects: policy.into_iter().collect(), role: Role::Allows(way), ..Claim::default() }
}

/// For a rule of a policy's own that denies the packet.
pub fn denied(matched: &Matched<'_>, way: Way, policy: Selecting<'_>) -> Claim {
    let reason = format!("{policy} denies {way} {}", traffic(matched.ip(), way));
    let evidence = policy_text::lines(matched.facts, policy.policy.iter().map(|named| (named, way)));
    claim(matched, reason, evidence, vec![policy], "Narrow that deny rule, or allow the traffic ahead of it.")
}

/// For the rule that stops what none of `selecting` allowed. `is_for_this_way` leaves out the rules for the other
/// direction, if a policy's chain holds both.
pub fn not_allowed(
    matched: &Matched<'_>,
    way: Way,
    selecting: Vec<Selecting<'_>>,
    is_for_this_way: impl Fn(&Allowance) -> bool,
) -> Claim {
    let allowances: Option<Vec<&Allowance>> =
        allowances(matched, &selecting).map(|all| all.iter().filter(|one| is_for_this_way(one)).collect());
    let near = allowances.as_deref().unwrap_or_default();
    // If some rule has the packet's port, then the peer is at fault, though another rule may have only that right.
    let has_the_port = |one: &&Allowance| {
        !one.unmet.iter().any(|unmet| matches!(unmet.wanted, Wanted::Ports(_) | Wanted::Protocol(_)))
    };
    let nearest = near.iter().copied().find(has_the_port).or(near.first().copied());
    let Some(leading) = selecting.iter().find(|one| nearest.is_none_or(|nearest| nearest.rule.rule.chain == one.chain))
    else {
        return Claim::default();
    };
    let has_no_rule = allowances.as_ref().is_some_and(Vec::is_empty);
    let verdict = match nearest.and_then(|nearest| difference(matched, way, nearest, near)) {
        Some(difference) => difference,
        None if has_no_rule => format!("applies, and has no rule on this node that allows {way}"),
        None => format!("does not allow {way} {}", traffic(matched.ip(), way)),
    };
    let others: Vec<&Selecting<'_>> = selecting.iter().filter(|one| one.chain != leading.chain).collect();
    let reason = match others[..] {
        [] => format!("{leading} {verdict}"),
        [other] => format!("{leading} {verdict}; {other} does not allow it either"),
        _ => format!("{leading} {verdict}; the {} other policies that apply do not allow it either", others.len()),
    };
    let unwritten = "a policy's rule may not be on the node if it selects no pod, or is for the other address family";
    let mut evidence = Vec::from_iter(nearest.and_then(nearest_rule).or(has_no_rule.then(|| unwritten.to_owned())));
    let named = [leading].into_iter().chain(others).filter_map(|one| Some((one.policy.as_ref()?, way)));
    evidence.extend(policy_text::lines(matched.facts, named));
    claim(matched, reason, evidence, selecting, ALLOW_IT)
}

fn allowances<'a>(matched: &Matched<'a>, selecting: &[Selecting<'_>]) -> Option<&'a Vec<Allowance>> {
    matched.facts.ask(AllowancesIn {
        packet: Trail::candidate(matched.trail.fatal_visit()?)?,
        rule: (**matched.sighting.rule()?).clone(),
        chains: selecting.iter().map(|one| one.chain.to_owned()).collect(),
    })
}

fn claim(
    matched: &Matched<'_>,
    mut reason: String,
    mut evidence: Vec<String>,
    policies: Vec<Selecting<'_>>,
    advice: &'static str,
) -> Claim {
    if matched.trail.direction() == Direction::Reply {
        reason += &format!(", which stops {}", matched.packet());
    }
    evidence.extend(changes(matched));
    blame(reason, evidence, policies.into_iter().filter_map(|one| one.policy).collect(), advice)
}

/// The claim that these policies stopped the packet, with the commands that show them.
pub fn blame(reason: String, evidence: Vec<String>, objects: Vec<Object>, advice: &'static str) -> Claim {
    let commands = objects.iter().take(MOST_SHOWN).map(describe).collect();
    Claim {
        objects,
        reason: Some(reason),
        evidence,
        fix: Some(Fix { advice, commands, change: None }),
        ..Claim::default()
    }
}

/// `from 192.0.2.7 to tcp port 80`, or for egress `to tcp 192.0.2.7:80`.
pub fn traffic(ip: &Ip, way: Way) -> String {
    match (way, ip.to().port) {
        (Way::Ingress, Some(port)) => format!("from {} to {} port {port}", ip.source, ip.protocol),
        (Way::Ingress, None) => format!("from {} by {}", ip.source, ip.protocol),
        (Way::Egress, _) => format!("to {} {}", ip.protocol, ip.to()),
    }
}

/// What the policy allows in place of the packet, if only its port or only its protocol is at fault.
fn difference(matched: &Matched<'_>, way: Way, nearest: &Allowance, all: &[&Allowance]) -> Option<String> {
    let sole =
        |allowance: &Allowance| if let [unmet] = &allowance.unmet[..] { Some(unmet.wanted.clone()) } else { None };
    let ip = matched.ip();
    match sole(nearest)? {
        Wanted::Protocol(protocol) => Some(format!("allows this {way} by {protocol}, not by {}", ip.protocol)),
        Wanted::Ports(_) => {
            let siblings = all.iter().filter(|one| one.rule.rule.chain == nearest.rule.rule.chain);
            let ports =
                siblings.filter_map(|one| if let Wanted::Ports(ports) = sole(one)? { Some(ports) } else { None });
            let mut ports: Vec<(u16, u16)> = ports.flatten().collect();
            ports.sort_unstable();
            ports.dedup();
            let noun = if matches!(ports[..], [(first, last)] if first == last) { "port" } else { "ports" };
            let range =
                |(first, last): (u16, u16)| if first == last { first.to_string() } else { format!("{first}-{last}") };
            Some(format!(
                "allows {way} to {noun} {}, not {}",
                kubernetes::list(ports.into_iter().map(range)),
                ip.to().port?
            ))
        }
        _ => None,
    }
}

fn nearest_rule(nearest: &Allowance) -> Option<String> {
    let failed: Vec<&str> = nearest.unmet.iter().filter_map(|unmet| unmet.failed.as_deref()).collect();
    let place = nearest.rule.rule.place();
    (!failed.is_empty()).then(|| format!("nearest allow rule (inferred): {place}, but {}", failed.join(", and ")))
}

/// How NAT changed the packet before the policies saw it.
fn changes(matched: &Matched<'_>) -> Vec<String> {
    let (sent, seen) = (matched.trail.ip(), matched.sighting.headers.own());
    let destination = (sent.to() != seen.to())
        .then(|| format!("it was sent to {}, but policies see its translated destination, {}", sent.to(), seen.to()));
    let source = (sent.source != seen.source)
        .then(|| format!("it was sent from {}, but policies see its translated source, {}", sent.source, seen.source));
    destination.into_iter().chain(source).collect()
}

fn describe(policy: &Object) -> String {
    let resource = match policy.kind {
        CALICO => "networkpolicies.crd.projectcalico.org",
        CALICO_GLOBAL => "globalnetworkpolicies.crd.projectcalico.org",
        cilium::POLICY => "ciliumnetworkpolicy",
        cilium::CLUSTER_POLICY => "ciliumclusterwidenetworkpolicy",
        _ => "networkpolicy",
    };
    match policy.name.split_once('/') {
        Some((namespace, name)) => commands::quoted(&["kubectl", "-n", namespace, "describe", resource, name]),
        None => commands::quoted(&["kubectl", "describe", resource, &policy.name]),
    }
}
