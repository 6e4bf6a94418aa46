//! The rules that a packet matched at a hook: from the nftables probe, from the trace, or else from the evaluator.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracer_common::event::RuleEvent;

use super::datagrams::Datagrams;
use super::legacy::{LegacyProbe, Matched};
use super::nft_trace::TraceStream;
use super::waiting_walks::Walk;
use super::walk::{Base, Step, Walker};
use crate::inventory::netns::Netns;
use crate::inventory::rules::{Engines, Rulesets};
use crate::kernel::layout::Layout;
use lasthop_model::{Action, Backend, Candidate, Family, Ip, NetnsId, RuleMatch};
use lasthop_rules::nla::c_text;

#[derive(Default)]
pub struct RuleHops {
    /// The nftables probe is attached and switched on.
    pub probed: bool,
    pub legacy: Option<LegacyProbe>,
    streams: FxHashMap<NetnsId, TraceStream>,
    /// Walks that were forgotten for want of room.
    forgotten: u64,
    /// These two are kept only so that their buffers are reused.
    datagrams: Datagrams,
    walker: Walker,
}

/// When a packet came to a hook, and when it was next seen, on the probes' clock.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub start: u64,
    pub end: u64,
    /// The packet at the end, also if it was dropped.
    pub left_as: &'a Ip,
    /// The nftables probe was off for this packet.
    pub unprobed: bool,
}

impl RuleHops {
    pub fn add_stream(&mut self, namespace: NetnsId, stream: TraceStream) {
        self.streams.insert(namespace, stream);
    }

    pub fn remove_stream(&mut self, namespace: NetnsId) {
        self.forgotten += self.streams.remove(&namespace).map_or(0, |stream| stream.overflows);
    }

    /// Forgets the probes and the streams, which have been detached.
    pub fn detach(&mut self) {
        *self = Self { forgotten: self.lost(), ..Self::default() };
    }

    pub fn lost(&self) -> u64 {
        self.forgotten + self.streams.values().map(|stream| stream.overflows).sum::<u64>()
    }

    /// The rules of a finished visit to a hook that no probe reported. `after` is None if the packet was dropped.
    pub fn after_visit(
        &mut self,
        rulesets: &mut Rulesets,
        netns: &Netns,
        packet: &Candidate,
        after: Option<&Ip>,
        span: Span<'_>,
        uncounted: &[Option<&str>],
    ) -> Vec<Matched> {
        let traced = self.streams.contains_key(&netns.id());
        let counted = self.legacy.as_ref().is_some_and(|probe| probe.covers(packet.visit.family));
        let engines =
            Engines { nft: (!self.probed || span.unprobed) && !traced, legacy: !counted || !uncounted.is_empty() };
        let mut inferred = rulesets.infer_at(span.start, netns, engines, packet, after);
        // The kernel may drop a packet that a rule has just translated, as when its new destination has no route.
        if inferred.is_empty() && after.is_none() && span.left_as.to() != packet.ip.to() {
            inferred = rulesets.infer_at(span.start, netns, engines, packet, Some(span.left_as));
            let translates = |one: &Arc<RuleMatch>| matches!(one.rule.action, Action::Dnat(_) | Action::Redirect);
            inferred.truncate(inferred.iter().position(translates).map_or(0, |index| index + 1));
        }
        let is_uncounted = |table: &str| uncounted.iter().any(|name| name.is_none_or(|name| name == table));
        inferred.retain(|one| !counted || one.rule.backend != Backend::IptablesLegacy || is_uncounted(&one.rule.table));
        let hook = packet.visit.hook;
        let observed = self.traced(rulesets, netns, packet, span, |rulesets, Walk { base, .. }| {
            matches!(base.family, Family::Ip | Family::Ip6 | Family::Inet)
                && rulesets.hook_of(netns, base.family, &base.table, &base.chain) == Some(hook)
        });
        if inferred.is_empty() {
            return observed;
        }
        inferred.into_iter().map(|rule| (rule, None)).chain(observed).collect()
    }

    /// As [`Self::after_visit`], for a packet whose rules only the nftables probe can have seen.
    pub fn after_untraced_visit(
        &mut self,
        rulesets: &mut Rulesets,
        netns: &Netns,
        packet: &Candidate,
        after: Option<&Ip>,
        span: Span<'_>,
    ) -> Vec<Matched> {
        let engines = Engines { nft: !self.probed || span.unprobed, legacy: true };
        let inferred = rulesets.infer_from_cache(span.start, netns, engines, packet, after);
        inferred.into_iter().map(|rule| (rule, None)).collect()
    }

    /// The walk that dropped a packet between IP's hooks, where no hook program sees it come.
    pub fn dropped_elsewhere(
        &mut self,
        rulesets: &mut Rulesets,
        netns: &Netns,
        packet: &Candidate,
        span: Span<'_>,
    ) -> Vec<Matched> {
        self.traced(rulesets, netns, packet, span, |_, walk| {
            matches!(walk.base.family, Family::Bridge | Family::Netdev) && walk.drops()
        })
    }

    fn traced(
        &mut self,
        rulesets: &mut Rulesets,
        netns: &Netns,
        packet: &Candidate,
        span: Span<'_>,
        belongs: impl Fn(&mut Rulesets, &Walk) -> bool,
    ) -> Vec<Matched> {
        let Some(stream) = self.streams.get_mut(&netns.id()) else { return Vec::new() };
        let belongs = |rulesets: &mut Rulesets, walk: &Walk| {
            walk.packet.may_be_between(&packet.ip, span.left_as) && belongs(rulesets, walk)
        };
        stream.receive(span.end, &mut self.datagrams);
        let mut walks = stream.take(&packet.ip, |walk| belongs(rulesets, walk));
        if walks.is_empty() && stream.is_full() {
            stream.make_room();
            stream.receive(span.end, &mut self.datagrams);
            self.forgotten += 1;
            walks = stream.take(&packet.ip, |walk| belongs(rulesets, walk));
        }
        let mut matches = Vec::new();
        for Walk { base, steps, .. } in walks {
            self.walker.restart();
            for (step, mark) in steps {
                let hit = self.walker.step(&base, step, span.start);
                matches.extend(hit.map(|hit| (rulesets.resolve(Some(netns), hit, packet), Some(mark))));
            }
        }
        matches
    }
}

/// The rule that the nftables probe reported. None for the end of a chain.
pub fn probed_rule(
    rulesets: &mut Rulesets,
    netns: Option<&Netns>,
    event: &RuleEvent,
    layout: &Layout,
    walker: &mut Walker,
    packet: &Candidate,
) -> Option<Arc<RuleMatch>> {
    let mut base = Base {
        family: Family::from_kernel(event.family)?,
        table: c_text(&event.table),
        table_handle: Some(event.table_handle).filter(|&handle| handle != 0),
        chain: c_text(&event.base_chain),
    };
    if base.table.is_empty() {
        base.table = netns.and_then(|netns| table_of(rulesets, netns, &base, event)).unwrap_or_else(|| "?".into());
    }
    let hit = walker.step(&base, Step::probed(event, layout), event.sighting.time)?;
    Some(rulesets.resolve(netns, hit, packet))
}

/// The one table that has such a base chain.
fn table_of(rulesets: &mut Rulesets, netns: &Netns, base: &Base, event: &RuleEvent) -> Option<String> {
    let wanted = (base.family, &base.chain, base.family.hook(event.hook)?, event.priority);
    let chains = rulesets.base_chains(netns);
    let mut alike = chains.into_iter().filter(|one| (one.family, &one.chain, one.hook, one.priority) == wanted);
    alike.next().filter(|_| alike.next().is_none()).map(|chain| chain.table)
}
