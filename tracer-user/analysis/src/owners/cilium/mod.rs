//! Cilium. It has no rules to match: its tc programs drop a packet, and leave the reason in it as a [`DropNote`]. Only
//! its agent knows the names of identities and policies.

mod reasons;

use lasthop_model::{CiliumLabelsOf, CiliumRule, CiliumRulesAt, DropNote, Facts, Ip};

use super::policy::{self, Way};
use super::{Claim, Fix, Object, Ownership, Role, policy_text};
use crate::diagnosis::{commands, kubernetes, words};
use crate::journey::Trail;

pub const POLICY: &str = "CiliumNetworkPolicy";
pub const CLUSTER_POLICY: &str = "CiliumClusterwideNetworkPolicy";

/// The program for what a pod sends. The kernel keeps 15 bytes of a program's name.
const FROM_POD: &str = "cil_from_contai";
/// Run in the agent's pod on that node, it prints each drop.
const MONITOR: [&str; 4] = ["cilium-dbg", "monitor", "--type", "drop"];

/// The owner of a drop by tc, given the filters that are attached there, as `TcFilter::text` has them.
pub(crate) fn of_tc_drop(trail: &Trail<'_>, filters: &[&str], facts: &Facts) -> Option<Ownership> {
    let programs = filters.iter().filter_map(|text| text.strip_prefix("bpf ").or(text.strip_prefix("tcx ")));
    let own: Vec<&str> = programs.filter(|name| name.starts_with("cil_")).collect();
    let claim = match trail.last().state.drop_note.filter(|_| !own.is_empty()) {
        Some(note) => explain(trail, note, own.iter().any(|name| name.starts_with(FROM_POD)), facts),
        // Without a note, another program on the device may have dropped it.
        None if own.is_empty() || own.len() < filters.len() => return None,
        None => {
            let advice = "It left no reason in the packet, so its drop notifications may be off.";
            Claim { fix: Some(Fix::showing(advice, &["cilium-dbg", "config"])), ..Claim::default() }
        }
    };
    Some(Ownership { program: "cilium", claim: Claim { role: Role::Program, ..claim } })
}

fn explain(trail: &Trail<'_>, note: DropNote, from_a_pod: bool, facts: &Facts) -> Claim {
    // A local receiver's policy may run on the sender's device, so the endpoint decides first.
    let way = if note.endpoint != 0 { Some(Way::Ingress) } else { from_a_pod.then_some(Way::Egress) };
    let mut claim = match (note.reason, way) {
        (reasons::NO_POLICY_ALLOWS, Some(way)) => not_allowed(trail.final_ip(), way, facts),
        (reasons::POLICY_DENIES, Some(way)) => denied(trail.final_ip(), way, facts),
        (reason, _) => {
            let why = reasons::meaning(reason).map_or(format!(" for its reason {reason}"), |why| format!(", as {why}"));
            Claim {
                reason: Some(format!("Cilium drops {}{why}", words::packet(trail))),
                fix: Some(Fix::showing("In its pod on this node, cilium-dbg shows each such drop.", &MONITOR)),
                ..Claim::default()
            }
        }
    };
    let (source, destination) = (identity(note.source, facts), identity(note.destination, facts));
    let noted = format!("Cilium noted drop reason {} in the packet, from {source} to {destination}", note.reason);
    claim.evidence.insert(0, noted);
    claim
}

fn identity(identity: u32, facts: &Facts) -> String {
    if identity == 0 {
        return "an identity that it did not note".into();
    }
    let labels = || {
        let labels = facts.ask(CiliumLabelsOf { identity }).filter(|labels| !labels.is_empty())?;
        Some(kubernetes::list(labels.iter().map(ToString::to_string)))
    };
    let name = reasons::reserved_identity(identity).map(str::to_owned).or_else(labels);
    format!("identity {identity}{}", name.map(|name| format!(" ({name})")).unwrap_or_default())
}

/// The rules for this way of the pod whose policy stopped the packet, each with its policy. None if they are not known.
fn rules<'a>(ip: &Ip, way: Way, facts: &'a Facts) -> Option<Vec<(Object, &'a CiliumRule)>> {
    let address = if way == Way::Ingress { ip.destination } else { ip.source };
    let all = facts.ask(CiliumRulesAt { address })?.iter().filter(|rule| rule.ingress == (way == Way::Ingress));
    Some(all.filter_map(|rule| Some((object(rule)?, rule))).collect())
}

fn object(rule: &CiliumRule) -> Option<Object> {
    let kind = [policy::KUBERNETES, POLICY, CLUSTER_POLICY].into_iter().find(|&kind| kind == rule.kind)?;
    match &rule.namespace {
        Some(namespace) => policy::namespaced(kind, &namespace.0, &rule.name.0),
        None => policy::is_name(&rule.name.0).then(|| Object { kind, name: rule.name.0.clone() }),
    }
}

fn has_the_port(rule: &CiliumRule, ip: &Ip) -> bool {
    let is_within = |(first, last): (u16, u16)| ip.to().port.is_none_or(|port| (first..=last).contains(&port));
    rule.protocol.is_none_or(|protocol| protocol == ip.protocol) && rule.ports.is_none_or(is_within)
}

/// `tcp 8080`, `udp 5000-5009` or `any port`.
fn port_of(rule: &CiliumRule) -> String {
    let protocol = rule.protocol.map_or("port".into(), |protocol| protocol.to_string());
    match rule.ports {
        Some((first, last)) if first == last => format!("{protocol} {first}"),
        Some((first, last)) => format!("{protocol} {first}-{last}"),
        None => format!("any {protocol}"),
    }
}

fn not_allowed(ip: &Ip, way: Way, facts: &Facts) -> Claim {
    let stopped = format!("no policy of Cilium's allows {way} {}", policy::traffic(ip, way));
    let Some(mut rules) = rules(ip, way, facts) else {
        return blame(
            stopped,
            vec!["its agent did not answer with rules that lasthop can read, so no policy is named".into()],
            [],
            policy::ALLOW_IT,
        );
    };
    rules.retain(|(_, rule)| rule.allows);
    // A rule that has the packet's port is the nearest, as only the peer is then at fault.
    rules.sort_by_key(|(_, rule)| !has_the_port(rule, ip));
    let Some((nearest, rule)) = rules.first() else {
        let unnamed = format!(
            "its agent names no policy that allows the pod any {way}; it never lists one that only selects a pod"
        );
        return blame(stopped, vec![unnamed], [], policy::ALLOW_IT);
    };
    let miss = if has_the_port(rule, ip) {
        format!("a rule for {}, but for other peers", port_of(rule))
    } else {
        let ports: Vec<String> = rules.iter().filter(|one| one.0 == *nearest).map(|one| port_of(one.1)).collect();
        format!("rules only for {}", kubernetes::list(ports.into_iter()))
    };
    let reason = format!("{nearest} does not allow {way} {}: it has {miss}", policy::traffic(ip, way));
    let policies = distinct(rules.into_iter().map(|(policy, _)| policy));
    let evidence = policy_text::lines(facts, policies.iter().map(|policy| (policy, way)));
    blame(reason, evidence, policies, policy::ALLOW_IT)
}

/// The agent merges all policies' rules for a port, so those that allow are listed beside the one that denies.
fn denied(ip: &Ip, way: Way, facts: &Facts) -> Claim {
    let mut rules = rules(ip, way, facts).unwrap_or_default();
    // Kubernetes' own policies cannot deny.
    rules.retain(|(policy, rule)| rule.denies && has_the_port(rule, ip) && policy.kind != policy::KUBERNETES);
    let policies = distinct(rules.into_iter().map(|(policy, _)| policy));
    let who = match &policies[..] {
        [] => "a policy of Cilium's".to_owned(),
        [only] => only.to_string(),
        several => format!("one of {}", kubernetes::list(several.iter().map(ToString::to_string))),
    };
    let advice = "A deny rule comes before any allow rule, so narrow it.";
    blame(format!("{who} denies {way} {}", policy::traffic(ip, way)), Vec::new(), policies, advice)
}

fn distinct(policies: impl IntoIterator<Item = Object>) -> Vec<Object> {
    let mut distinct = Vec::new();
    for policy in policies {
        if !distinct.contains(&policy) {
            distinct.push(policy);
        }
    }
    distinct
}

/// As [`policy::blame`]. If no policy is named, its command lists them all.
fn blame(
    reason: String,
    evidence: Vec<String>,
    policies: impl IntoIterator<Item = Object>,
    advice: &'static str,
) -> Claim {
    let mut claim = policy::blame(reason, evidence, distinct(policies), advice);
    if let Some(fix) = claim.fix.as_mut().filter(|fix| fix.commands.is_empty()) {
        fix.commands.push(commands::quoted(&["kubectl", "get", "netpol,cnp,ccnp", "-A"]));
    }
    claim
}
