//! Legacy iptables rules, from the probe that samples their counters.

use std::sync::Arc;

use tracer_common::event::{LEGACY_ENTRIES, LegacyEvent};

use crate::inventory::netns::Netns;
use crate::inventory::rules::{LegacyWalk, Rulesets};
use crate::kernel::bpf::MappedCounters;
use lasthop_model::{Candidate, Family, RuleMatch};

/// A match, with the packet's mark after it if that is known.
pub type Matched = (Arc<RuleMatch>, Option<u32>);

/// The kernel has no other tables for IPv4 and IPv6.
const TABLES: [&str; 5] = ["filter", "nat", "mangle", "raw", "security"];

/// The name in [`LegacyEvent::table`]. Kernels differ in the fields and padding before it, but it is always aligned.
pub fn table_name(bytes: &[u8]) -> Option<&'static str> {
    let is_at =
        |rest: &[u8], name: &str| rest.strip_prefix(name.as_bytes()).is_some_and(|after| after.starts_with(&[0]));
    (0..bytes.len()).step_by(8).find_map(|start| TABLES.into_iter().find(|name| is_at(&bytes[start..], name)))
}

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
            table: table_name(&event.table)?.to_owned(),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_behind_any_padding() {
        for padding in [0, 8, 40, 64] {
            let bytes = [&vec![0xff; padding][..], b"security", &[0; 24]].concat();
            assert_eq!(table_name(&bytes), Some("security"));
        }
    }

    #[test]
    fn other_bytes_name_no_table() {
        assert_eq!([table_name(b"natural\0"), table_name(b"\0\0raw\0\0\0"), table_name(&[0; 96])], [None; 3]);
    }
}
