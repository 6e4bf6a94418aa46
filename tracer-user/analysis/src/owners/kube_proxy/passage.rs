//! What kube-proxy's rules did with one packet. The rule that drops a packet is often not the one that knows why.

use lasthop_model::{Action, NetnsId, Rule, Sighting};
use lasthop_rules::service::ServiceChain;

use super::{FIREWALL, HEALTH_CHECK_COMMENT, IPVS_NODE_PORTS, MARK_DROP, NODE_PORTS, is_lookup, kind_of};
use crate::decoded_rule::DecodedRule;
use crate::journey::Trail;

/// The rules that a packet matched in one namespace, in order.
pub struct Passage<'a>(Vec<(&'a Sighting, &'a Rule)>);

fn target(rule: &Rule) -> Option<&str> {
    if let Action::Jump(chain) | Action::Goto(chain) = &rule.action { Some(chain) } else { None }
}

fn target_kind(rule: &Rule) -> Option<ServiceChain> {
    ServiceChain::of(&rule.table, target(rule)?)
}

impl<'a> Passage<'a> {
    /// The rules that a tunnel packet around it matched are left out.
    pub fn new(trail: &Trail<'a>, namespace: NetnsId) -> Self {
        let inside = trail.sightings.iter().filter(|one| one.namespace == namespace && !one.headers.tunnelled());
        Self(inside.filter_map(|one| Some((*one, &one.rule()?.rule))).collect())
    }

    fn rules(&self) -> impl Iterator<Item = &'a Rule> {
        self.0.iter().map(|(_, rule)| *rule)
    }

    /// The first rule with which kube-proxy marked the packet for kubelet's rule to drop, as it does up to 1.24. The
    /// packet goes on after the mark, so a load balancer's chain may mark it again, whatever its source is.
    pub fn marked_for_drop(&self) -> Option<&'a Sighting> {
        let is_own = |rule: &Rule| kind_of(rule).is_some() || (rule.table == "nat" && rule.chain == FIREWALL);
        self.0.iter().find(|(_, rule)| target(rule) == Some(MARK_DROP) && is_own(rule)).map(|(sighting, _)| *sighting)
    }

    /// Whether the packet came to a chain of this kind.
    pub fn entered(&self, kind: ServiceChain) -> bool {
        self.rules().any(|rule| target_kind(rule) == Some(kind))
    }

    /// Whether the packet matched a rule in a chain of this kind.
    pub(super) fn matched_in(&self, kind: ServiceChain) -> bool {
        self.rules().any(|rule| kind_of(rule) == Some(kind))
    }

    /// Whether the packet came to the chain that looks up Services, and matched no rule there.
    pub fn matched_no_service(&self) -> bool {
        self.rules().any(|rule| target(rule).is_some_and(|chain| is_lookup(rule, chain)))
            && !self.rules().any(|rule| is_lookup(rule, &rule.chain))
    }

    /// The rule that accepted the packet as one for a health check port. The nftables mode has no such rule.
    pub fn health_check(&self) -> Option<&'a Rule> {
        self.rules()
            .filter(|rule| rule.table == "filter" && rule.action == Action::Accept)
            .filter(|rule| [NODE_PORTS, IPVS_NODE_PORTS].contains(&&*rule.chain))
            .find(|rule| DecodedRule::new(rule).comments.iter().any(|comment| comment.ends_with(HEALTH_CHECK_COMMENT)))
    }

    /// Whether the endpoint's chain added the client to its list for session affinity, which is named after the chain.
    pub fn noted_the_client(&self) -> bool {
        self.rules().filter(|rule| kind_of(rule) == Some(ServiceChain::Endpoint)).any(|rule| {
            DecodedRule::new(rule).adds_to.is_some_and(|list| list == rule.chain.replacen("endpoint-", "affinity-", 1))
        })
    }
}
