//! Calico's Felix, in its iptables and nftables modes.
//!
//! Each endpoint has a chain for each direction. For every tier, that calls the chains of the policies that select the
//! endpoint, and then drops what none of them accepted or passed on. A policy's chain has a hashed name, so the policy
//! is named by a comment on its first rule, which the packet need not have matched.

use lasthop_model::{Action, FirstRuleAfter, PodRangesIn, RouteKind, Rule};

use super::policy::{self, Selecting, Way};
use super::{Claim, Fix, Matched, Object, Owner, Routed};
use crate::decoded_rule::DecodedRule;

pub(super) const OWNER: Owner = Owner { program: "calico", claim, claim_route };

const NFT_TABLE: &str = "calico";
const LIST_NODES: &[&str] = &["kubectl", "get", "pods", "-A", "-l", "k8s-app=calico-node", "-o", "wide"];

/// The part of a chain's name that says what it is for: `tw` in `cali-tw-cali1234`. In nftables mode the name begins
/// with that of an iptables table.
fn purpose<'a>(table: &str, chain: &'a str) -> Option<&'a str> {
    let chain = if table == NFT_TABLE { chain.split_once('-')?.1 } else { chain };
    chain.strip_prefix("cali-")?.split('-').next()
}

fn policy_way(table: &str, chain: &str) -> Option<Way> {
    match purpose(table, chain)? {
        "pi" => Some(Way::Ingress),
        "po" => Some(Way::Egress),
        _ => None,
    }
}

/// For the chain to or from a workload, or from or to one of the host's own devices.
fn endpoint_way(rule: &Rule) -> Option<Way> {
    match purpose(&rule.table, &rule.chain)? {
        "tw" | "fh" | "fhfw" => Some(Way::Ingress),
        "fw" | "th" | "thfw" => Some(Way::Egress),
        _ => None,
    }
}

pub(super) fn may_follow_an_allow(rule: &Rule) -> bool {
    rule.action == Action::Return && endpoint_way(rule).is_some()
}

/// An nftables rule has only one comment, so there they are joined by semicolons.
fn comments<'a>(rule: &'a DecodedRule<'_>) -> impl Iterator<Item = &'a str> {
    rule.comments.iter().flat_map(|comment| comment.split(';')).map(str::trim)
}

fn claim(matched: &Matched<'_>) -> Option<Claim> {
    let rule = matched.rule();
    purpose(&rule.table, &rule.chain)?;
    // Felix knows its own rules by a hash in their first comment.
    comments(&matched.decoded).next().filter(|first| first.starts_with("cali:"))?;
    let says = |ending: &str| comments(&matched.decoded).any(|comment| comment.ends_with(ending));
    let because = |reason: String, advice| Claim {
        reason: Some(reason),
        fix: Some(Fix::showing(advice, LIST_NODES)),
        ..Claim::default()
    };
    let claim = match (endpoint_way(rule), policy_way(&rule.table, &rule.chain)) {
        (Some(way), _) if says("Return if policy accepted") => {
            policy::allowed(way, in_this_tier(matched).next().and_then(|last| last.policy))
        }
        _ if !matched.stops() => Claim::default(),
        (Some(way), _) if says("if no policies passed packet") => {
            let mut selecting: Vec<Selecting<'_>> = in_this_tier(matched).collect();
            selecting.reverse();
            policy::not_allowed(matched, way, selecting, |_| true)
        }
        (Some(way), _) if says("if no profiles matched") => because(
            format!("no Calico policy or profile allows the {way} of {}", matched.packet()),
            "A host endpoint denies all that no policy allows. For a pod, Felix may lack its namespace's profile.",
        ),
        (_, Some(way)) => {
            let policy = matched.jumps().next().and_then(|call| selecting(matched, call));
            policy::denied(matched, way, policy.unwrap_or(Selecting { chain: &rule.chain, policy: None }))
        }
        _ if says("Unknown interface") => because(
            format!("Calico has no rules for the pod's device, and so stops {}", matched.packet()),
            "Felix has not learnt of that pod. Read the log of calico-node on this node.",
        ),
        _ if says("from non-allowed hosts") || says("from non-Calico hosts") => because(
            format!("Calico does not know {} as a node, and so stops {}", matched.ip().source, matched.packet()),
            "The sending node must use the address that Calico has detected for it.",
        ),
        _ => {
            Claim { fix: Some(Fix::showing("It would undo any change to its chains.", LIST_NODES)), ..Claim::default() }
        }
    };
    Some(claim)
}

/// The policies that were called since the tier began, the latest first.
fn in_this_tier<'a>(matched: &Matched<'a>) -> impl Iterator<Item = Selecting<'a>> {
    let tier = matched.since_entry().take_while(|rule| !comments(rule).any(|comment| comment.starts_with("Start of ")));
    tier.filter_map(|call| selecting(matched, call))
}

/// None unless the rule calls a policy that is in force. A staged one only logs what it would do.
fn selecting<'a>(matched: &Matched<'a>, call: &DecodedRule<'a>) -> Option<Selecting<'a>> {
    let chain = call.leads_to().filter(|chain| policy_way(&call.rule.table, chain).is_some())?;
    let mut matches = matched.trail.sightings.iter().filter_map(|one| one.rule());
    let jump = (**matches.find(|found| std::ptr::eq(&found.rule, call.rule))?).clone();
    let first = matched.facts.ask(FirstRuleAfter { namespace: matched.sighting.namespace, jump });
    let first = first.and_then(Option::as_ref).map(|first| DecodedRule::new(&first.rule));
    let mut titles = first.iter().flat_map(comments);
    if titles.any(|title| title.starts_with("Staged") || title.contains("staged:")) {
        return None;
    }
    Some(Selecting { chain, policy: first.iter().flat_map(comments).find_map(titled) })
}

/// The policy in a comment `KIND ID DIRECTION`. Up to version 3.31 the kind is always `Policy`, and the id tells.
fn titled(comment: &str) -> Option<Object> {
    let [kind, id, "ingress" | "egress"] = comment.split(' ').collect::<Vec<&str>>()[..] else { return None };
    match (kind, id.split_once('/')) {
        ("Policy", Some((namespace, name))) => match name.strip_prefix("knp.default.") {
            Some(name) => policy::namespaced(policy::KUBERNETES, namespace, name),
            None => policy::namespaced(policy::CALICO, namespace, name),
        },
        ("KubernetesNetworkPolicy", Some((namespace, name))) => policy::namespaced(policy::KUBERNETES, namespace, name),
        ("NetworkPolicy", Some((namespace, name))) => policy::namespaced(policy::CALICO, namespace, name),
        // These stand for Kubernetes' policies of the whole cluster, which are other resources.
        ("Policy", None) if ["kanp.", "kbanp.", "kcnp."].iter().any(|prefix| id.starts_with(prefix)) => None,
        ("Policy" | "GlobalNetworkPolicy", None) if policy::is_name(id) => {
            Some(Object { kind: policy::CALICO_GLOBAL, name: id.to_owned() })
        }
        _ => None,
    }
}

/// A node's own block of pod addresses has a blackhole route, which BIRD writes or, with vxlan, Felix.
fn claim_route(routed: &Routed<'_>) -> Option<Claim> {
    const BIRD: u8 = 12;
    const FELIX: u8 = 80;
    let route = routed.route;
    if routed.device_is(&["vxlan.calico", "vxlan-v6.calico", "wireguard.cali"]) {
        let advice = "Felix writes the tunnel's routes and peers from the addresses that it has for each node.";
        return Some(Claim::route(Fix::showing(advice, LIST_NODES)));
    }
    (route.kind == RouteKind::Blackhole).then_some(())?;
    // BIRD also runs without Calico.
    let has_pods = || {
        let pods = routed.facts.ask(PodRangesIn { namespace: routed.namespace });
        pods.is_some_and(|pods| pods.iter().any(|pod| route.prefix.contains(pod)))
    };
    (route.origin == FELIX || route.origin == BIRD && has_pods()).then_some(())?;
    let advice = "It drops what is sent to this node's block and to no pod that has a route: a pod that is gone, or one on \
                  another node that borrowed the address.";
    let objects = vec![Object { kind: "block", name: route.prefix.to_string() }];
    Some(Claim { objects, ..Claim::route(Fix::showing(advice, &["calicoctl", "ipam", "show", "--show-borrowed"])) })
}

#[cfg(test)]
mod tests {
    use super::titled;

    #[test]
    fn a_title_of_each_version_names_its_policy_and_no_other_text_does() {
        for (title, policy) in [
            ("Policy store/knp.default.till.v2 ingress", Some("NetworkPolicy store/till.v2")),
            ("KubernetesNetworkPolicy store/till egress", Some("NetworkPolicy store/till")),
            ("Policy store/default.till egress", Some("Calico NetworkPolicy store/default.till")),
            ("NetworkPolicy store/till ingress", Some("Calico NetworkPolicy store/till")),
            ("Policy security.quarantine ingress", Some("GlobalNetworkPolicy security.quarantine")),
            ("GlobalNetworkPolicy quarantine ingress", Some("GlobalNetworkPolicy quarantine")),
            ("Policy kanp.adminnetworkpolicy.all ingress", None),
            ("FuturePolicy store/till ingress", None),
            ("Policy store/knp.default.--all ingress", None),
            ("Policy store/a/b ingress", None),
            ("Policy explicitly accepted", None),
        ] {
            assert_eq!(titled(title).map(|policy| policy.to_string()).as_deref(), policy, "{title}");
        }
    }
}
