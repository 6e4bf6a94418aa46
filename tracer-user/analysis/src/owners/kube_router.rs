//! kube-router's network policies, which k3s also enforces by default.
//!
//! Each local pod has a chain `KUBE-POD-FW-HASH`, entered by the pod's address. It calls `KUBE-NWPLCY-HASH` for each
//! policy that selects the pod, where an allow rule sets a mark, and then rejects what has no mark. The hashes change
//! at every sync, so all names are taken from the comments of the rules that the packet matched.

use lasthop_model::{Action, Allowance, Rule, Wanted};

use super::policy::{self, Selecting, Way};
use super::{Claim, Matched, Object, Owner};
use crate::decoded_rule::{DecodedRule, Side};

pub(super) const OWNER: Owner = Owner { program: "kube-router", claim, claim_route: super::routed::none };

const POD_CHAIN: &str = "KUBE-POD-FW-";
const POLICY_CHAIN: &str = "KUBE-NWPLCY-";
const HASH_LENGTH: usize = 16;

fn is_hashed(chain: &str, prefix: &str) -> bool {
    let is_base32 = |byte: u8| matches!(byte, b'A'..=b'Z' | b'2'..=b'7');
    chain.strip_prefix(prefix).is_some_and(|hash| hash.len() == HASH_LENGTH && hash.bytes().all(is_base32))
}

pub(super) fn is_allow(rule: &Rule) -> bool {
    rule.action == Action::Mark && is_hashed(&rule.chain, POLICY_CHAIN)
}

fn claim(matched: &Matched<'_>) -> Option<Claim> {
    let entry = matched.jumps().find(|jump| jump.leads_to().is_some_and(|chain| is_hashed(chain, POD_CHAIN)))?;
    // The comment of the rule that rejects says "destined for" in both directions.
    let Some(way) = entry.tests_address.map(|side| if side == Side::Source { Way::Egress } else { Way::Ingress })
    else {
        return Some(Claim::default());
    };
    let named = |call: &DecodedRule<'_>| policy_called(call, [entry, &matched.decoded]);
    if is_allow(matched.rule()) {
        return Some(policy::allowed(way, matched.jumps().next().and_then(named)));
    }
    // The pod's chain also drops what conntrack finds invalid, which has nothing to do with its policies.
    if !(matched.stops() && matched.decoded.uses_mark) {
        return Some(Claim::default());
    }
    let calls = matched.since_entry().filter_map(|call| {
        Some(Selecting { chain: call.leads_to().filter(|chain| is_hashed(chain, POLICY_CHAIN))?, policy: named(call) })
    });
    let mut selecting: Vec<Selecting<'_>> = calls.collect();
    selecting.reverse();
    Some(policy::not_allowed(matched, way, selecting, |rule| is_for(way, rule)))
}

/// A policy's chain holds its rules for both directions. Each tests for the selected pods on its own side.
fn is_for(way: Way, allowance: &Allowance) -> bool {
    let (own_side, elsewhere) = match way {
        Way::Ingress => (Side::Destination, Wanted::Destination),
        Way::Egress => (Side::Source, Wanted::Source),
    };
    let tested = DecodedRule::new(&allowance.rule.rule).tested_sides;
    (tested.is_empty() || tested.contains(&own_side)) && allowance.unmet.iter().all(|unmet| unmet.wanted != elsewhere)
}

/// Up to version 2.10 the call's comment is `run through nw policy NAME`, and the namespace is in the comments about
/// the pod. Later it is `NAMESPACE/NAME policy`.
fn policy_called(call: &DecodedRule<'_>, about_the_pod: [&DecodedRule<'_>; 2]) -> Option<Object> {
    let (namespace, name) = call.comments.iter().find_map(|comment| {
        let Some(name) = comment.strip_prefix("run through nw policy ") else {
            return comment.strip_suffix(" policy")?.split_once('/');
        };
        let mut comments = about_the_pod.iter().flat_map(|rule| &rule.comments);
        Some((comments.find_map(|comment| comment.split_once(" namespace: ")?.1.split(' ').next())?, name))
    })?;
    policy::namespaced(policy::KUBERNETES, namespace, name)
}
