//! What a check may look at, and the lookups that several checks share.

use std::net::IpAddr;
use std::sync::Arc;

use super::{Diagnosis, clues, commands, words};
use crate::decoded_rule::{DecodedRule, Side};
use crate::journey::{Finding, Journey, Rewrite, Trail};
use crate::owners::{self, Claim, Ownership};
use lasthop_model::{
    Device, Direction, Facts, Holder, HoldersOf, Link, LinkAt, NearMiss, NearMissOf, NetnsId, NextHop, Outcome, Route,
    RouteKind, RouteTo, RoutesTo, RuleMatch, Sighting, Sysctl,
};

/// A flow that was not delivered.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub journey: &'a Journey<'a>,
    pub finding: Finding<'a>,
    /// The packet that the verdict is about.
    pub trail: &'a Trail<'a>,
    pub facts: &'a Facts,
}

impl<'a> Case<'a> {
    pub fn new(journey: &'a Journey<'a>, finding: Finding<'a>, facts: &'a Facts) -> Self {
        Self { journey, finding, trail: finding.subject, facts }
    }

    /// The namespace in which the packet ended.
    pub fn here(&self) -> NetnsId {
        self.trail.last().namespace
    }

    /// The name of that namespace.
    pub fn place(&self) -> String {
        self.facts.name(self.here())
    }

    /// `Dropped in NAMESPACE`, or the like for another outcome.
    pub fn headline(&self) -> String {
        let verb = if self.finding.outcome == Outcome::Rejected { "Rejected" } else { "Dropped" };
        format!("{verb} in {}", self.place())
    }

    /// The packet in words, as the subject of a clause: `the SYN`, `the reply (SYN-ACK)`.
    pub fn packet(&self) -> String {
        words::packet(self.trail)
    }

    /// A command to run where the packet ended.
    pub fn command(&self, command: &[&str]) -> String {
        self.command_in(self.here(), command)
    }

    pub fn command_in(&self, namespace: NetnsId, command: &[&str]) -> String {
        commands::within(self.facts, namespace, command)
    }

    pub fn sysctl(&self, namespace: NetnsId, path: &str) -> Option<&'a str> {
        self.facts.ask(Sysctl { namespace, path: path.to_owned() })?.as_deref().map(str::trim)
    }

    /// The mark with which routing looked up the source of a packet that came in by this device.
    pub fn mark_for_source(&self, device: &Device) -> u32 {
        let on = |scope: &str| self.sysctl(self.here(), &format!("net/ipv4/conf/{scope}/src_valid_mark")) == Some("1");
        Some(self.trail.last().state.mark).filter(|&mark| mark != 0 && (on("all") || on(&device.name))).unwrap_or(0)
    }

    /// The settings of a device where the packet ended.
    pub fn link(&self, device: &Device) -> Option<&'a Link> {
        self.link_in(self.here(), device)
    }

    pub fn link_in(&self, namespace: NetnsId, device: &Device) -> Option<&'a Link> {
        self.facts.ask(LinkAt { namespace, device: device.index })?.as_ref()
    }

    /// `eth0 in NAMESPACE`.
    pub fn holder(&self, holder: &Holder) -> String {
        let down = match (holder.up, holder.tentative) {
            (false, _) => ", which is down",
            (true, true) => ", where it is tentative: duplicate address detection has failed, or has not finished",
            (true, false) => "",
        };
        format!("{} in {}{down}", holder.device_name, self.facts.name(holder.namespace))
    }

    /// Who has an address on this machine, as a sentence.
    pub fn who_holds(&self, address: IpAddr) -> Option<String> {
        let holders = (!address.is_loopback()).then(|| self.facts.ask(HoldersOf { address }))??;
        let names: Vec<String> = holders.found.iter().take(3).map(|holder| self.holder(holder)).collect();
        Some(match names.is_empty() {
            true => format!("no device in the {} namespaces that lasthop can open has {address}", holders.searched),
            false => format!("{address} is on {}", names.join(" and on ")),
        })
    }

    /// The last change of the request's destination, and the trail of the first packet whose destination was changed
    /// that way. Only a connection's first packet runs the NAT rules, so only its trail shows the rule.
    pub fn last_rewrite(&self) -> Option<(Rewrite<'a>, &'a Trail<'a>)> {
        let seen = self.trail.rewrites().next_back().filter(|_| self.trail.direction() == Direction::Request)?;
        let same = |trail: &'a Trail<'a>| {
            Some((trail.rewrites().rfind(|one| one.to == seen.to && one.rule.is_some())?, trail))
        };
        self.journey.going(Direction::Request).find_map(same).or(Some((seen, self.trail)))
    }

    /// The rule or policy that dropped the packet.
    pub fn dropping_rule(&self) -> Option<(&'a Sighting, &'a RuleMatch)> {
        let sighting = self.trail.dropping_rule()?;
        Some((sighting, sighting.rule()?))
    }

    /// A diagnosis that blames a rule, with the command that lists its chain.
    pub fn blame(&self, rule: &'a Sighting, summary: String) -> Diagnosis<'a> {
        let next = rule.rule().map(|found| commands::list_chain(self.facts, rule.namespace, &found.rule));
        Diagnosis { summary, deciding: Some(rule), next: next.into_iter().collect(), ..Diagnosis::default() }
    }

    /// The owner of the rule that a sighting of any of the flow's packets shows.
    pub(crate) fn owner(&self, rule: &Sighting) -> Option<Ownership> {
        let has_it = |trail: &&Trail<'_>| trail.sightings.iter().any(|one| std::ptr::eq(*one, rule));
        owners::of([self.trail].into_iter().chain(&self.journey.trails).find(has_it)?, rule, self.facts)
    }

    /// As [`Self::blame`], with the owner's advice and commands.
    pub(crate) fn blame_owner(&self, rule: &'a Sighting, ownership: &Ownership, summary: String) -> Diagnosis<'a> {
        let mut diagnosis = self.blame(rule, summary);
        diagnosis.evidence = ownership.advice(&self.facts.name(rule.namespace));
        diagnosis.next.splice(..0, ownership.claim.fix.iter().flat_map(|fix| fix.commands.iter().cloned()));
        diagnosis
    }

    /// A diagnosis that blames the firewall rule or policy that dropped the packet. It is in the terms of the rule's
    /// owner if that has a reason, and otherwise has `summary`, and the rule that most nearly accepted the packet.
    pub(crate) fn blame_firewall(&self, rule: &'a Sighting, summary: String) -> Diagnosis<'a> {
        if let Some(wrong_turn) = clues::misrouted_to_the_firewall(self) {
            // Letting it pass would not get it to its destination, so the owner's advice would mislead.
            let (namespace, last) = (self.here(), self.trail.last());
            let query = RouteTo {
                namespace,
                destination: last.headers.ip.destination,
                source: None,
                input: None,
                mark: last.state.mark,
            };
            let mut diagnosis = self.blame(rule, format!("{summary}; {wrong_turn}"));
            diagnosis
                .next
                .insert(0, self.command(&["ip", "route", "show", "to", "match", &query.destination.to_string()]));
            return Diagnosis { evidence: clues::passed_over(self.facts, query), ..diagnosis };
        }
        if let Some(loose) = clues::came_by_a_loose_veth(self) {
            let mut diagnosis = self.blame(rule, format!("{summary}; {loose}"));
            diagnosis.next.insert(0, self.command(&["bridge", "link", "show"]));
            return diagnosis;
        }
        let Some(ownership) = self.owner(rule) else {
            // The evaluator finds no miss on a condition that only the kernel can judge, such as an IPsec policy.
            let exemption = || DecodedRule::new(&rule.rule()?.rule).exempted_by();
            let unmet = |more| format!("the rule before it accepts such a packet only if it also matches {more}");
            let near_miss = self.near_miss().or_else(|| exemption().map(unmet));
            let tests_destination =
                |found: &Arc<RuleMatch>| DecodedRule::new(&found.rule).tested_sides.contains(&Side::Destination);
            let matters = near_miss.is_some() || rule.rule().is_some_and(tests_destination);
            let evidence =
                near_miss.into_iter().chain(matters.then(|| self.translation_seen_by(rule)).flatten()).collect();
            return Diagnosis { evidence, ..self.blame(rule, summary) };
        };
        let Claim { reason, evidence, .. } = &ownership.claim;
        let in_its_terms = reason.as_ref().map(|reason| format!("{}: {reason}", self.headline()));
        let near_miss = in_its_terms.is_none().then(|| self.near_miss()).flatten();
        let mut diagnosis = self.blame_owner(rule, &ownership, in_its_terms.unwrap_or(summary));
        diagnosis.evidence.splice(..0, near_miss.into_iter().chain(evidence.iter().cloned()));
        diagnosis
    }

    /// Says so if the request came to this rule with another destination than its sender gave it.
    fn translation_seen_by(&self, rule: &Sighting) -> Option<String> {
        let (rewrite, first) = self.last_rewrite().filter(|(rewrite, _)| rule.headers.ip.to() == rewrite.to)?;
        let place = self.facts.name(first.sightings[rewrite.index].namespace);
        Some(format!(
            "the rule saw it with the destination {}, to which {place} had translated {}",
            rewrite.to, rewrite.from
        ))
    }

    /// The nearest rule that would have kept the packet from the one that dropped it, as a sentence.
    pub fn near_miss(&self) -> Option<String> {
        self.nearest_miss().map(NearMiss::sentence)
    }

    pub(crate) fn nearest_miss(&self) -> Option<&'a NearMiss> {
        let packet = Trail::candidate(self.trail.fatal_visit()?)?;
        self.facts.ask(NearMissOf { packet, rule: self.dropping_rule()?.1.clone() })?.as_ref()
    }

    /// The routes, in any table, that would send a packet for this address on. Default routes are left out.
    pub fn routes_for(&self, namespace: NetnsId, destination: IpAddr) -> impl Iterator<Item = &'a Route> {
        let routes = self.facts.ask(RoutesTo { namespace, destination }).into_iter().flatten().map(|one| &one.route);
        routes.filter(|route| route.kind == RouteKind::Unicast && route.prefix.prefix_len() > 1)
    }

    /// The first namespace after the sender that forwarded the packet by the device of its default route, outside any
    /// tunnel; and the route that the packet took there.
    pub fn uplink_exit(&self, trail: &Trail<'a>) -> Option<(NetnsId, &'a NextHop)> {
        let beyond_its_sender = trail.sightings.iter().skip_while(|one| one.namespace == trail.first().namespace);
        beyond_its_sender.take_while(|one| !one.headers.tunnelled()).find_map(|one| {
            let (namespace, hop) = (one.namespace, one.departure()?);
            let routes = self.facts.ask(RoutesTo { namespace, destination: one.headers.ip.destination })?;
            let default = |route: &Route| route.prefix.prefix_len() == 0 && route.table == Route::MAIN;
            routes
                .iter()
                .any(|one| default(&one.route) && one.route.device == Some(hop.device))
                .then_some((namespace, hop))
        })
    }
}
