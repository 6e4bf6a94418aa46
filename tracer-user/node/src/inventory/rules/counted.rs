//! Turns the counters that a probe sampled around a legacy iptables table into the rules that matched.

use std::sync::Arc;

use super::reader::Reader;
use super::{CHANGED, Rulesets, UNOPENED};
use crate::inventory::netns::Netns;
use lasthop_model::{Action, Backend, Basis, Candidate, Family, Hook, Rule, RuleMatch};
use lasthop_rules::{self as rules, Marked, Table};

pub struct LegacyWalk<'a> {
    pub family: Family,
    pub table: String,
    pub hook: Hook,
    /// The size of the table, in bytes.
    pub size: usize,
    /// How often each entry matched. Empty if that could not be counted.
    pub counts: &'a [u8],
    /// The table is known to have dropped the packet.
    pub dropped: bool,
    /// Changes whenever any legacy table is replaced.
    pub generation: u64,
}

impl Rulesets {
    /// Returns each match, with the packet's mark after it. Returns None if the counts do not fit one packet's walk.
    ///
    /// If the table as it was can no longer be read, no rule is named, and a drop is blamed on an unread rule.
    pub fn resolve_legacy(
        &mut self,
        netns: Option<&Netns>,
        walk: &LegacyWalk<'_>,
        generation_now: impl Fn() -> u64,
        packet: &Candidate,
    ) -> Option<Vec<(Arc<RuleMatch>, Option<u32>)>> {
        let Some(netns) = netns else { return Some(unread(walk, UNOPENED)) };
        let cache = self.cache(netns.id());
        let id = Table { family: walk.family, name: walk.table.clone(), legacy: true };
        let table = cache.legacy.as_of(netns, &id, walk.generation, generation_now);
        let Some(table) = table.filter(|table| table.size() == walk.size) else { return Some(unread(walk, CHANGED)) };
        let mut matches: Vec<Marked> =
            rules::counted_walk(&table, walk.hook, walk.counts, packet, &mut Reader { cache, netns })?;
        if walk.dropped {
            rules::mark_dropped(&mut matches);
        }
        Some(matches.into_iter().map(|(matched, mark)| (Arc::new(matched), mark)).collect())
    }
}

fn unread(walk: &LegacyWalk<'_>, reason: &str) -> Vec<(Arc<RuleMatch>, Option<u32>)> {
    let rule = Rule {
        backend: Backend::IptablesLegacy,
        family: walk.family,
        table: walk.table.clone(),
        chain: walk.hook.to_string(),
        position: None,
        text: format!("a rule in or under this chain ({reason})"),
        action: if walk.dropped { Action::Drop } else { Action::Other },
        policy: false,
        partial: false,
        unread: Some(reason.to_owned()),
        service: None,
        neighbours: Vec::new(),
    };
    vec![(Arc::new(RuleMatch { rule, basis: Basis::Observed, depth: 0, element: None }), None)]
}
