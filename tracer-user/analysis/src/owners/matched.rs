//! What an owner may look at.

use lasthop_model::{Action, Direction, Facts, Hook, Ip, Protocol, Rule, Sighting};

use crate::decoded_rule::DecodedRule;
use crate::diagnosis::words;
use crate::journey::Trail;

/// A rule that a packet matched, and what led to it.
pub struct Matched<'a> {
    pub decoded: DecodedRule<'a>,
    /// The rules of the same table that the packet matched before it at the same hook, the latest first. A program
    /// often names its object only on the jump to a chain.
    pub earlier: Vec<DecodedRule<'a>>,
    pub trail: &'a Trail<'a>,
    /// The packet at the rule.
    pub sighting: &'a Sighting,
    pub facts: &'a Facts,
    /// The index of that sighting in the trail.
    index: usize,
}

impl<'a> Matched<'a> {
    /// None unless the sighting is one of the trail's, and shows a rule.
    pub(super) fn new(trail: &'a Trail<'a>, sighting: &'a Sighting, facts: &'a Facts) -> Option<Self> {
        let rule = &sighting.rule()?.rule;
        let index = trail.sightings.iter().position(|one| std::ptr::eq(*one, sighting))?;
        let before = trail.sightings[..index].iter().rev().map_while(|one| one.rule()).map(|found| &found.rule);
        let same_table = |other: &&Rule| (other.family, &other.table) == (rule.family, &rule.table);
        let earlier = before.filter(same_table).map(DecodedRule::new).collect();
        Some(Self { decoded: DecodedRule::new(rule), earlier, trail, sighting, facts, index })
    }

    pub fn rule(&self) -> &'a Rule {
        self.decoded.rule
    }

    /// Whether the rule dropped or rejected the packet.
    pub fn stops(&self) -> bool {
        matches!(self.rule().action, Action::Drop | Action::Reject)
    }

    /// The jumps that led from the base chain to the rule's chain, the latest first.
    pub fn jumps(&self) -> impl Iterator<Item = &DecodedRule<'a>> {
        let mut chain = &*self.rule().chain;
        self.earlier.iter().filter(move |jump| {
            let leads_here = jump.leads_to() == Some(chain);
            if leads_here {
                chain = &jump.rule.chain;
            }
            leads_here
        })
    }

    /// The rules that the packet matched since it came into the rule's chain, the latest first.
    pub fn since_entry(&self) -> impl Iterator<Item = &DecodedRule<'a>> {
        self.earlier.iter().take_while(|one| one.leads_to() != Some(&self.rule().chain))
    }

    /// Whether the rule is a policy that drops, in a base chain that called a chain which `is_own` accepts.
    pub fn is_policy_after(&self, is_own: impl Fn(&str) -> bool) -> bool {
        let calls = |one: &DecodedRule<'_>| one.rule.chain == self.rule().chain && one.leads_to().is_some_and(&is_own);
        self.rule().policy && self.stops() && self.earlier.iter().any(calls)
    }

    pub fn hook(&self) -> Option<Hook> {
        Some(self.trail.visit_until(self.index)?.0.hook)
    }

    /// The header that the rule saw. That of a tunnel packet is the outer one.
    pub fn ip(&self) -> &'a Ip {
        &self.sighting.headers.ip
    }

    /// The packet in words: `the SYN`.
    pub fn packet(&self) -> String {
        words::packet(self.trail)
    }

    /// The port that a firewall would have to open. A reply has none, as it goes to a port that was picked at random.
    pub fn port_to_open(&self) -> Option<(Protocol, u16)> {
        let is_fixed = self.trail.direction() == Direction::Request || self.sighting.headers.tunnelled();
        let ip = self.ip();
        Some((ip.protocol, ip.to().port?)).filter(|_| is_fixed && [Protocol::TCP, Protocol::UDP].contains(&ip.protocol))
    }
}
