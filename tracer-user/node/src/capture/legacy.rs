//! Legacy iptables rules from the probe that samples their counters, and from the evaluator where that fails.

use tracer_common::event::{LEGACY_ENTRIES, LegacyEvent};

use super::attach::Attaching;
use super::rule_hops::{Matched, RuleHops};
use super::table::{LEGACY_CHANGES, LEGACY_RULES};
use crate::inventory::Inventory;
use crate::inventory::netns::Netns;
use crate::inventory::rules::{LegacyWalk, Rulesets};
use crate::kernel::bpf::MappedCounters;
use lasthop_model::{Candidate, Family};
use lasthop_rules::nla::c_text;

pub struct LegacyProbe {
    families: Vec<Family>,
    counters: MappedCounters,
    /// The report says that a table was too large.
    told: bool,
}

/// These probes slow every packet in every legacy table, and take long to verify, so they are only for a node that
/// has such tables.
pub fn attach(work: &mut Attaching<'_>) {
    let mut families = Vec::new();
    for (family, probes) in &LEGACY_RULES {
        let Inventory { namespaces, rules, .. } = &mut *work.inventory;
        if !namespaces.each().any(|netns| !rules.legacy_tables(&netns, *family).is_empty()) {
            continue;
        }
        // With one processor, the kernel keeps each counter in its entry.
        if std::fs::read_to_string("/sys/devices/system/cpu/possible").is_ok_and(|list| list.trim() == "0") {
            return work.blind("one processor: legacy iptables rules are inferred".into());
        }
        let changes = if families.is_empty() { &LEGACY_CHANGES[..] } else { &[] };
        if changes.iter().chain(probes).all(|probe| work.kprobe(probe)) {
            families.push(*family);
        }
    }
    if !families.is_empty() {
        work.annotator.rules.legacy =
            work.programs.counters().ok().map(|counters| LegacyProbe { families, counters, told: false });
    }
}

impl RuleHops {
    pub fn probes_legacy(&self, family: Family) -> bool {
        self.legacy.as_ref().is_some_and(|probe| probe.families.contains(&family))
    }

    /// The rules of one pass through a table. None if the counters do not show them, and they must be inferred.
    pub fn legacy_walk(
        &mut self,
        rulesets: &mut Rulesets,
        netns: Option<&Netns>,
        event: &LegacyEvent,
        counts: &[u8],
        packet: &Candidate,
    ) -> Option<Vec<Matched>> {
        let (family, probe) = (Family::from_kernel(event.family)?, self.legacy.as_ref()?);
        let walk = LegacyWalk {
            family,
            table: c_text(&event.table),
            hook: family.hook(event.hook)?,
            size: event.size as usize,
            counts,
            dropped: event.dropped != 0,
            generation: event.generation,
        };
        rulesets.resolve_legacy(netns, &walk, || probe.counters.replacements(), packet)
    }

    /// A note for the first pass through a table that is too large to be sampled.
    pub fn too_large(&mut self, event: &LegacyEvent) -> Option<String> {
        let first =
            event.entries as usize > LEGACY_ENTRIES && !std::mem::replace(&mut self.legacy.as_mut()?.told, true);
        first.then(|| format!("the rules of a legacy iptables table with over {LEGACY_ENTRIES} entries are inferred"))
    }
}
