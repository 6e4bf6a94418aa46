//! Owners: the programs that write rules and routes. An owner reads a rule's chain, comments and mark, and says which of the
//! user's objects the rule was written for, and how to fix what the rule does.
//!
//! Cilium and systemd have BPF programs in place of rules. The check or the clue for such a drop asks them.
//!
//! An owner never changes the place or the rule in a verdict, which the kernel reported. A rule that no owner knows
//! is still blamed, by its chain and position.

mod allow_rules;
pub(crate) mod aws;
mod calico;
pub(crate) mod cilium;
mod claim;
pub(crate) mod docker;
mod firewalld;
pub(crate) mod flannel;
mod istio;
pub mod kube_proxy;
mod kube_router;
mod linkerd;
mod matched;
mod podman;
mod policy;
mod policy_text;
pub mod portmap;
mod routed;
pub(crate) mod systemd;
mod tailscale;
mod ufw;

use lasthop_model::{Facts, NetnsId, Rule, Sighting};

pub use self::claim::{Change, Claim, Fix, Object, Ownership, Role};
pub use self::matched::Matched;
pub use self::policy::Way;
pub use self::routed::Routed;
use crate::journey::Trail;

/// Where several claim a rule, the earlier one wins. ufw sets a chain's policy after Docker has.
const OWNERS: &[Owner] = &[
    kube_proxy::OWNER,
    portmap::OWNER,
    kube_router::OWNER,
    calico::OWNER,
    istio::OWNER,
    linkerd::OWNER,
    firewalld::OWNER,
    ufw::OWNER,
    docker::OWNER,
    podman::OWNER,
    tailscale::OWNER,
    flannel::OWNER,
    aws::OWNER,
];

struct Owner {
    program: &'static str,
    /// None if the rule is not this program's.
    claim: fn(&Matched<'_>) -> Option<Claim>,
    /// Likewise for a route.
    claim_route: fn(&Routed<'_>) -> Option<Claim>,
}

/// The owner of a route that a packet took.
pub(crate) fn of_route(routed: &Routed<'_>) -> Option<Ownership> {
    OWNERS.iter().find_map(|owner| Some(Ownership { program: owner.program, claim: (owner.claim_route)(routed)? }))
}

/// The owner of the rule that one of a trail's sightings shows.
pub fn of(trail: &Trail<'_>, sighting: &Sighting, facts: &Facts) -> Option<Ownership> {
    let matched = Matched::new(trail, sighting, facts)?;
    OWNERS.iter().find_map(|owner| Some(Ownership { program: owner.program, claim: (owner.claim)(&matched)? }))
}

/// A sentence for each network policy that let a packet pass.
pub fn allowing_policies(trail: &Trail<'_>, facts: &Facts) -> Vec<String> {
    let sentence = |(namespace, policy, way)| format!("in {}, {policy} allows this {way}", facts.name(namespace));
    allowing(trail, facts).into_iter().map(sentence).collect()
}

/// What the API has for the network policies that let a packet pass.
pub(crate) fn allowing_policy_texts(trail: &Trail<'_>, facts: &Facts) -> Vec<String> {
    policy_text::lines(facts, allowing(trail, facts).iter().map(|(_, policy, way)| (policy, *way)))
}

fn allowing(trail: &Trail<'_>, facts: &Facts) -> Vec<(NetnsId, Object, Way)> {
    // Every healthy flow comes here, so its other rules are left undecoded.
    let may_allow = |rule: &Rule| kube_router::is_allow(rule) || calico::may_follow_an_allow(rule);
    let rules = trail.sightings.iter().filter(|one| one.rule().is_some_and(|found| may_allow(&found.rule)));
    let policies = rules.filter_map(|sighting| {
        let claim = of(trail, sighting, facts)?.claim;
        let Role::Allows(way) = claim.role else { return None };
        Some((sighting.namespace, claim.objects.into_iter().next()?, way))
    });
    // kube-router has a bridged packet pass a pod's chain twice.
    let mut policies: Vec<_> = policies.collect();
    policies.dedup();
    policies
}
