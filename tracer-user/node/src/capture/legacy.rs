//! Legacy iptables rules, from the probe that samples their counters.

use std::sync::Arc;

use tracer_common::event::{LEGACY_ENTRIES, LegacyEvent};

use crate::inventory::netns::Netns;
use crate::inventory::rules::{LegacyWalk, Rulesets};
use crate::kernel::bpf::MappedCounters;
use lasthop_model::{Candidate, Family, RuleMatch};
use lasthop_rules::nla::c_text;

/// A match, with the packet's mark after it if that is known.
pub type Matched = (Arc<RuleMatch>, Option<u32>);

pub struct LegacyProbe {
    families: Vec<Family>,
    counters: MappedCounters,
    /// Whether the note about a table that is too large has been recorded.
    told: bool,
}

impl LegacyProbe {
    pub fn new(families: Vec<Family>, counters: MappedCounters) -> Self {
        Self { families, counters, told: false }
    }

    pub fn covers(&self, family: Family) -> bool {
        self.families.contains(&family)
    }

    /// The rules of one pass through a table. None if the counters do not show them, and they must be inferred.
    pub fn walk(
        &self,
        rulesets: &mut Rulesets,
        netns: Option<&Netns>,
        event: &LegacyEvent,
        counts: &[u8],
        packet: &Candidate,
    ) -> Option<Vec<Matched>> {
        let family = Family::from_kernel(event.family)?;
        let walk = LegacyWalk {
            family,
            table: c_text(&event.table),
            hook: family.hook(event.hook)?,
            size: event.size as usize,
            counts,
            dropped: event.dropped != 0,
            generation: event.generation,
        };
        rulesets.resolve_legacy(netns, &walk, || self.counters.replacements(), packet)
    }

    /// A note for the first pass through a table that is too large to be sampled.
    pub fn too_large(&mut self, event: &LegacyEvent) -> Option<String> {
        let first = event.entries as usize > LEGACY_ENTRIES && !std::mem::replace(&mut self.told, true);
        first.then(|| format!("the rules of a legacy iptables table with over {LEGACY_ENTRIES} entries are inferred"))
    }
}
