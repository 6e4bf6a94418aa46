//! The AWS VPC CNI. A pod has an address of one of the node's network interfaces, and must send by that interface.
//!
//! Each pod has the policy rule 512, which leads to the main table. One on a secondary interface also has 1536, which
//! leads to that interface's table. Rule 1024 takes what has the mark 0x80 to the primary interface.

use lasthop_model::{Facts, RouteTo, RoutesTo, Routing, Sighting, Stage};

use super::{Claim, Fix, Matched, Owner, Ownership, Role, Routed, routed};
use crate::journey::Trail;

pub(super) const OWNER: Owner = Owner { program: "aws-vpc-cni", claim, claim_route };

const SETTINGS: &[&str] = &["kubectl", "-n", "kube-system", "describe", "daemonset", "aws-node"];

/// Whether it is the node's end of a pod's veth.
fn leads_to_a_pod(device: &str) -> bool {
    routed::is_hashed(device, "eni", 11)
}

fn arrival_from_a_pod<'a>(trail: &Trail<'a>) -> Option<&'a Sighting> {
    let first = trail.sightings.iter().find(|one| matches!(one.stage, Stage::Receive { .. }))?;
    first.device.as_ref().is_some_and(|device| leads_to_a_pod(&device.name)).then_some(first)
}

fn claim(matched: &Matched<'_>) -> Option<Claim> {
    let rule = matched.rule();
    let in_its_chain = ["AWS-SNAT-CHAIN-", "AWS-CONNMARK-CHAIN-"].iter().any(|start| rule.chain.starts_with(start));
    (in_its_chain || rule.table == "aws-cni").then(Claim::default)
}

fn claim_route(routed: &Routed<'_>) -> Option<Claim> {
    arrival_from_a_pod(routed.trail).filter(|arrival| arrival.namespace == routed.namespace)?;
    let advice = match routed.rule_priority()? {
        1024 => {
            "It marks and masquerades what leaves the VPC, unless AWS_VPC_K8S_CNI_EXTERNALSNAT or \
                 AWS_VPC_K8S_CNI_EXCLUDE_SNAT_CIDRS says otherwise."
        }
        1536 if is_for_a_local_pod(routed) => {
            "The other pod lacks its rule 512, which would come first and lead to its veth. Recreate that pod."
        }
        1536 => "The pod sends by a secondary interface, so that interface's subnet and security groups apply.",
        _ => return None,
    };
    Some(Claim::route(Fix::showing(advice, SETTINGS)))
}

fn is_for_a_local_pod(routed: &Routed<'_>) -> bool {
    let routes =
        routed.facts.ask(RoutesTo { namespace: routed.namespace, destination: routed.trail.final_ip().destination });
    routes.into_iter().flatten().any(|one| one.route.device_name.as_deref().is_some_and(leads_to_a_pod))
}

/// For a lost packet from a pod that has none of its policy rules. The reason says so.
pub(crate) fn of_missing_rules(trail: &Trail<'_>, facts: &Facts) -> Option<Ownership> {
    let arrival = arrival_from_a_pod(trail)?;
    let (namespace, pod) = (arrival.namespace, arrival.headers.ip.source);
    let sent_on = trail.sightings.iter().rfind(|one| one.namespace == namespace && one.stage == Stage::Transmit)?;
    // What has been given the node's address may leave by its primary interface.
    let exit =
        sent_on.device.as_ref().filter(|exit| sent_on.headers.ip.source == pod && !leads_to_a_pod(&exit.name))?;
    let to_the_pod = facts.ask(RouteTo { namespace, destination: pod, source: None, input: None, mark: 0 })?;
    matches!(to_the_pod, Routing::Found(route) if route.rule.is_none()).then_some(())?;
    let reason = format!(
        "{} lacks the policy rule that each pod gets, so {pod} left it by {}, whichever interface that address belongs to",
        facts.name(namespace),
        exit.name
    );
    let advice = "Recreate the pod. systemd-networkd deletes such rules when it restarts, unless networkd.conf has \
                  ManageForeignRoutingPolicyRules=no.";
    let claim =
        Claim { role: Role::MissingRoute, reason: Some(reason), ..Claim::route(Fix::showing(advice, SETTINGS)) };
    Some(Ownership { program: OWNER.program, claim })
}

/// The owner of the tc programs that dropped a packet, if they are those of its network policy agent.
pub(crate) fn of_tc_drop(device: &str, filters: &[&str], packet: &str) -> Option<Ownership> {
    let [only] = filters else { return None };
    let way =
        only.split([' ', ':']).nth(1)?.strip_prefix("handle_").filter(|way| ["ingress", "egress"].contains(way))?;
    leads_to_a_pod(device).then_some(())?;
    let advice = "Its agent enforces NetworkPolicies, and lists what each selects and allows as a PolicyEndpoint.";
    let claim = Claim {
        role: Role::Program,
        reason: Some(format!("the pod's network policies do not allow {packet} as {way}")),
        fix: Some(Fix::showing(advice, &["kubectl", "get", "policyendpoints", "-A"])),
        ..Claim::default()
    };
    Some(Ownership { program: OWNER.program, claim })
}
