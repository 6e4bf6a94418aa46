//! Network policies, whichever program enforces them: which selected the pod, and how near they came to allowing.
//!
//! A default deny is in no policy's chain. It is the rule after the calls to the chains of all that select the pod.

use std::fmt;

use lasthop_model::{Allowance, AllowancesIn, Direction, Wanted};

use super::{Claim, Fix, Matched, Object, Role};
use crate::diagnosis::{commands, kubernetes};
use crate::journey::Trail;

pub const KUBERNETES: &str = "NetworkPolicy";
pub const CALICO: &str = "Calico NetworkPolicy";
pub const CALICO_GLOBAL: &str = "GlobalNetworkPolicy";

/// How many policies a verdict gives commands for.
const MOST_SHOWN: usize = 3;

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
    let reason = format!("{policy} denies {way} {}", traffic(matched, way));
    claim(matched, reason, Vec::new(), vec![policy], "Narrow that deny rule, or allow the traffic ahead of it.")
}

/// For the rule that stops what none of `selecting` allowed.
pub fn not_allowed(matched: &Matched<'_>, way: Way, selecting: Vec<Selecting<'_>>) -> Claim {
    const ADVICE: &str =
        "A pod that a policy selects gets only what some policy allows, so add a rule for this traffic.";
    let allowances = allowances(matched, &selecting);
    // A chain may also hold its policy's rules for the other direction. Those fail on the pod's own address.
    let own_side = if way == Way::Ingress { Wanted::Destination } else { Wanted::Source };
    let for_this_pod = |allowance: &&Allowance| allowance.unmet.iter().all(|unmet| unmet.wanted != own_side);
    let near: Vec<&Allowance> = allowances.into_iter().flatten().filter(for_this_pod).collect();
    let nearest = near.first().copied();
    let Some(leading) = selecting.iter().find(|one| nearest.is_none_or(|nearest| nearest.rule.rule.chain == one.chain))
    else {
        return Claim::default();
    };
    let verdict = match nearest.and_then(|nearest| difference(matched, way, nearest, &near)) {
        Some(difference) => difference,
        None if allowances.is_some_and(Vec::is_empty) => format!("selects the pod, and allows no {way}"),
        None => format!("does not allow {way} {}", traffic(matched, way)),
    };
    let others: Vec<&Selecting<'_>> = selecting.iter().filter(|one| one.chain != leading.chain).collect();
    let reason = match others[..] {
        [] => format!("{leading} {verdict}"),
        [other] => format!("{leading} {verdict}; {other} does not allow it either"),
        _ => format!(
            "{leading} {verdict}; the {} other policies that select the pod do not allow it either",
            others.len()
        ),
    };
    claim(matched, reason, nearest.and_then(nearest_rule).into_iter().collect(), selecting, ADVICE)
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
    let objects: Vec<Object> = policies.into_iter().filter_map(|one| one.policy).collect();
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
fn traffic(matched: &Matched<'_>, way: Way) -> String {
    let ip = matched.ip();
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
        _ => "networkpolicy",
    };
    match policy.name.split_once('/') {
        Some((namespace, name)) => commands::quoted(&["kubectl", "-n", namespace, "describe", resource, name]),
        None => commands::quoted(&["kubectl", "describe", resource, &policy.name]),
    }
}
