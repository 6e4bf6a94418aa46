//! The rules of a packet's visit to a hook, as sightings.

use std::sync::Arc;

use tracer_common::event as raw;

use super::{Annotator, Followed};
use crate::capture::rule_hops::{self, Matched};
use crate::inventory::Inventory;
use lasthop_model::{Candidate, Family, HookVisit, PacketState, Record, Sighting, Stage};
use lasthop_rules::nla::c_text;

impl Annotator {
    pub(super) fn probed_rule(
        &mut self,
        inventory: &mut Inventory,
        event: &raw::RuleEvent,
        followed: &mut Followed,
        now: &Sighting,
    ) -> Option<Stage> {
        let visit = match &followed.visit {
            Some((_, visit)) => visit.clone(),
            // IPVS and conntrack end a visit early, and a chain may still follow them.
            None => {
                let family = Family::from_kernel(event.family)?;
                Arc::new(HookVisit { family, hook: family.hook(event.hook)?, input: None, output: None })
            }
        };
        let netns = inventory.namespaces.get(now.namespace);
        let packet = Candidate::new(now, visit);
        let (rulesets, walker) = (&mut inventory.rules, &mut followed.walker);
        rule_hops::probed_rule(rulesets, netns.as_ref(), event, &self.layout, walker, &packet).map(Stage::Rule)
    }

    /// Records the rules of one pass through a legacy table.
    pub(super) fn probed_table(
        &mut self,
        inventory: &mut Inventory,
        event: &raw::LegacyEvent,
        counts: &[u8],
        followed: &mut Followed,
        now: &Sighting,
    ) -> Option<()> {
        let family = Family::from_kernel(event.family)?;
        let visit = HookVisit { family, hook: family.hook(event.hook)?, input: None, output: None };
        let netns = inventory.namespaces.get(now.namespace);
        let packet = Candidate::new(now, Arc::new(visit));
        match self.rules.legacy_walk(&mut inventory.rules, netns.as_ref(), event, counts, &packet) {
            Some(matches) => self.record_rules(now, matches),
            None => followed.uncounted.push(c_text(&event.table)),
        }
        followed.last.time = now.time;
        self.records.extend(self.rules.too_large(event).map(Record::Blind));
        Some(())
    }

    /// Records the rules that no probe reported, now that `next` shows how the packet's visit to a hook ended.
    pub(super) fn finish_visit(
        &mut self,
        inventory: &mut Inventory,
        followed: &mut Followed,
        next: &Sighting,
    ) -> Option<()> {
        let dropped = matches!(&next.stage, Stage::Dropped(discard) if discard.is_by_netfilter());
        let uncounted = std::mem::take(&mut followed.uncounted);
        let (arrival, matches) = match followed.visit.take() {
            Some((arrival, visit)) => {
                let netns = inventory.namespaces.get(arrival.namespace)?;
                let mut packet = Candidate::new(&arrival, visit);
                packet.conntrack = packet.conntrack.or(next.state.conntrack.map(|seen| seen.as_on_arrival()));
                let after = (!dropped).then_some(&next.headers.ip);
                let (rulesets, time) = (&mut inventory.rules, arrival.time + self.began);
                let matches = match followed.untraced {
                    true => self.rules.after_untraced_visit(rulesets, &netns, &packet, after),
                    false => self.rules.after_visit(rulesets, &netns, &packet, after, time, &uncounted),
                };
                (arrival, matches)
            }
            None if dropped && self.hooked.is_some() => {
                let netns = inventory.namespaces.get(next.namespace)?;
                let visit =
                    HookVisit { family: Family::Bridge, hook: lasthop_model::Hook::Forward, input: None, output: None };
                let packet = Candidate::new(next, Arc::new(visit));
                let time = followed.last.time + self.began;
                (next.clone(), self.rules.dropped_elsewhere(&mut inventory.rules, &netns, &packet, time))
            }
            None => return None,
        };
        self.record_rules(&Sighting { time: followed.last.time, ..arrival }, matches);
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
