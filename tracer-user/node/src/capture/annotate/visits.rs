//! The rules of a packet's visit to a hook, as sightings.

use std::sync::Arc;

use tracer_common::event as raw;

use super::followed::Followed;
use crate::capture::legacy::{self, Matched};
use crate::capture::rule_hops::{self, RuleHops, Span};
use crate::inventory::Inventory;
use crate::kernel::layout::Layout;
use lasthop_model::{Candidate, Family, HookVisit, PacketState, Record, Sighting, Stage};

/// What it takes to name rules, and where their records go.
pub struct Visits<'a> {
    pub inventory: &'a mut Inventory,
    pub rules: &'a mut RuleHops,
    pub layout: &'a Layout,
    pub records: &'a mut Vec<Record>,
    /// When the capture began, on the probes' clock.
    pub began: u64,
    pub without_kprobes: bool,
}

impl Visits<'_> {
    /// The rule that the nftables probe reported. None for the end of a chain.
    pub fn probed_rule(&mut self, event: &raw::RuleEvent, followed: &mut Followed, now: &Sighting) -> Option<Stage> {
        let visit = match &followed.visit {
            Some((_, visit)) => visit.clone(),
            // IPVS and conntrack end a visit early, and a chain may still follow them.
            None => {
                let family = Family::from_kernel(event.family)?;
                Arc::new(HookVisit { family, hook: family.hook(event.hook)?, input: None, output: None })
            }
        };
        let netns = self.inventory.namespaces.keep_open(now.namespace);
        let packet = Candidate::new(now, visit);
        let (rulesets, walker) = (&mut self.inventory.rules, &mut followed.walker);
        rule_hops::probed_rule(rulesets, netns, event, self.layout, walker, &packet).map(Stage::Rule)
    }

    /// Records the rules of one pass through a legacy table.
    pub fn probed_table(
        &mut self,
        event: &raw::LegacyEvent,
        counts: &[u8],
        followed: &mut Followed,
        now: &Sighting,
    ) -> Option<()> {
        let family = Family::from_kernel(event.family)?;
        let visit = HookVisit { family, hook: family.hook(event.hook)?, input: None, output: None };
        let netns = self.inventory.namespaces.keep_open(now.namespace);
        let packet = Candidate::new(now, Arc::new(visit));
        let probe = self.rules.legacy.as_ref();
        match probe.and_then(|probe| probe.walk(&mut self.inventory.rules, netns, event, counts, &packet)) {
            Some(matches) => self.record_rules(now, matches),
            None => followed.uncounted.push(legacy::table_name(&event.table)),
        }
        followed.last.time = now.time;
        self.records.extend(self.rules.legacy.as_mut()?.too_large(event).map(Record::Blind));
        Some(())
    }

    /// Records the rules that no probe reported, now that `next` shows how the packet's visit to a hook ended.
    pub fn finish(&mut self, followed: &mut Followed, next: &Sighting) -> Option<()> {
        let dropped = matches!(&next.stage, Stage::Dropped(discard) if discard.is_by_netfilter());
        let uncounted = std::mem::take(&mut followed.uncounted);
        let (end, unprobed) = (next.time + self.began, followed.unprobed);
        let span_from = |start| Span { start: start + self.began, end, left_as: &next.headers.ip, unprobed };
        let (arrival, matches) = match followed.visit.take() {
            Some((arrival, visit)) => {
                let netns = self.inventory.namespaces.keep_open(arrival.namespace)?;
                let mut packet = Candidate::new(&arrival, visit);
                packet.conntrack = packet.conntrack.or(next.state.conntrack.map(|seen| seen.as_on_arrival()));
                // IPsec works between two hooks, and what it changed is no rule's doing.
                let left = if next.headers.encrypted == arrival.headers.encrypted { next } else { &arrival };
                let after = (!dropped).then_some(&left.headers.ip);
                let (rulesets, span) = (&mut self.inventory.rules, span_from(arrival.time));
                let matches = match followed.untraced {
                    true => self.rules.after_untraced_visit(rulesets, netns, &packet, after, span),
                    false => self.rules.after_visit(rulesets, netns, &packet, after, span, &uncounted),
                };
                (arrival, matches)
            }
            None if dropped && self.without_kprobes => {
                let netns = self.inventory.namespaces.keep_open(next.namespace)?;
                let visit =
                    HookVisit { family: Family::Bridge, hook: lasthop_model::Hook::Forward, input: None, output: None };
                let packet = Candidate::new(next, Arc::new(visit));
                let span = span_from(followed.last.time);
                (next.clone(), self.rules.dropped_elsewhere(&mut self.inventory.rules, netns, &packet, span))
            }
            None => return None,
        };
        if !matches.is_empty() {
            self.record_rules(&Sighting { time: followed.last.time, ..arrival }, matches);
        }
        Some(())
    }

    fn record_rules(&mut self, arrival: &Sighting, matches: Vec<Matched>) {
        let mut state = arrival.state.clone();
        for (rule, mark) in matches {
            if let Some(mark) = mark.filter(|&mark| mark != state.mark) {
                state = Arc::new(PacketState { mark, ..(*state).clone() });
            }
            let sighting = Sighting { stage: Stage::Rule(rule), device: None, state: state.clone(), ..arrival.clone() };
            self.records.push(Record::Sighting(sighting));
        }
    }
}
