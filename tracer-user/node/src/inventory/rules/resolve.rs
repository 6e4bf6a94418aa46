//! Gives a match that the kernel reported the text and position of its rule.

use std::sync::Arc;

use lasthop_model::{Action, Backend, Basis, Candidate, Family, Hook, Rule, RuleMatch};
use lasthop_rules::{self as rules, Source, Table};
use rustc_hash::FxHashMap;

use super::changes::Part;
use super::reader::Reader;
use super::{BaseChain, CHANGED, NftVerdict, Rulesets, UNOPENED};
use crate::inventory::netns::Netns;

/// With more resolved matches than this, all are forgotten.
const MAX_RESOLVED: usize = 16_384;

/// A match, as the kernel reported it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NftHit {
    pub family: Family,
    pub table: String,
    pub table_handle: Option<u64>,
    pub chain: String,
    /// None for the base chain's policy.
    pub handle: Option<u64>,
    pub verdict: NftVerdict,
    pub depth: u8,
    /// Nanoseconds of `CLOCK_MONOTONIC`.
    pub time: u64,
}

/// The matches that have been resolved since the namespace's rules last changed. Most packets match the same few rules.
#[derive(Default)]
pub struct Resolved {
    /// Keyed by handle, which is unique only within a table, and which a policy lacks.
    by_handle: FxHashMap<Option<u64>, Vec<(NftHit, Arc<RuleMatch>)>>,
    count: usize,
    /// The base chains whose hooks have been asked for.
    base_chains: Vec<BaseChain>,
}

impl Resolved {
    /// The same match, if it was resolved for a time no later than this one's. The rule cannot have changed in between.
    fn get(&self, hit: &NftHit) -> Option<&Arc<RuleMatch>> {
        let NftHit { family, table, table_handle, chain, handle, verdict, depth, time } = hit;
        let same = |earlier: &NftHit| {
            (&earlier.family, &earlier.table_handle, &earlier.depth) == (family, table_handle, depth)
                && (&earlier.chain, &earlier.table, &earlier.verdict) == (chain, table, verdict)
                && earlier.time <= *time
        };
        self.by_handle.get(handle)?.iter().find(|(earlier, _)| same(earlier)).map(|(_, matched)| matched)
    }

    fn insert(&mut self, hit: &NftHit, matched: Arc<RuleMatch>) {
        if self.count == MAX_RESOLVED {
            *self = Self::default();
        }
        self.by_handle.entry(hit.handle).or_default().push((hit.clone(), matched));
        self.count += 1;
    }
}

struct Described {
    matched: RuleMatch,
    /// The rule looks the packet up in a set or map, so another packet may match it by another element.
    has_lookup: bool,
}

impl Rulesets {
    /// The hook that a base chain is on. Unlike [`Self::base_chain`], it allocates nothing for a chain that it has met.
    pub(crate) fn hook_of(&mut self, netns: &Netns, family: Family, table: &str, chain: &str) -> Option<Hook> {
        let known = &self.cache(netns.id()).objects.resolved.base_chains;
        if let Some(known) = known.iter().find(|one| one.family == family && one.chain == chain && one.table == table) {
            return Some(known.hook);
        }
        let base = self.base_chain(netns, family, table, chain)?;
        Some(self.cache(netns.id()).objects.resolved.base_chains.push_mut(base).hook)
    }

    /// Gives an observed match its rule's text and position. If those might be wrong, the result holds only what the
    /// kernel reported, and its `unread` says why.
    pub fn resolve(&mut self, netns: Option<&Netns>, hit: &NftHit, packet: &Candidate) -> Arc<RuleMatch> {
        let with_verdict = |mut matched: RuleMatch| {
            rules::apply_verdict(&mut matched.rule, &hit.verdict);
            Arc::new(matched)
        };
        let Some(netns) = netns else { return with_verdict(observed(unread(hit, UNOPENED), hit)) };
        let mut reader = self.reader(netns);
        if reader.cache.confirm(hit.time)
            && let Some(matched) = reader.cache.objects.resolved.get(hit)
        {
            return matched.clone();
        }
        match describe(&mut reader, hit, packet) {
            Ok(Described { matched, has_lookup }) => {
                let matched = with_verdict(matched);
                if !has_lookup {
                    reader.cache.objects.resolved.insert(hit, matched.clone());
                }
                matched
            }
            Err(reason) => with_verdict(observed(unread(hit, reason), hit)),
        }
    }
}

/// Fails with the reason why the rule cannot be named.
fn describe(reader: &mut Reader<'_>, hit: &NftHit, packet: &Candidate) -> Result<Described, &'static str> {
    let table = Table::nft(hit.family, &hit.table);
    let unchanged =
        |reader: &mut Reader<'_>, part, name: &str| reader.cache.unchanged_since(hit.time, part, &table, name);
    if !unchanged(reader, Part::Chain, &hit.chain) {
        return Err(if reader.cache.confirm(hit.time) { CHANGED } else { "the ruleset cannot be read" });
    }
    let chain = reader.chain(&table, &hit.chain).ok_or(CHANGED)?;
    let tables = reader.cache.tables().ok_or(CHANGED)?;
    let handle = tables.iter().find(|info| info.table == table).and_then(|info| info.handle);
    let index = hit.handle.map(|handle| chain.index_of(handle).ok_or(CHANGED)).transpose()?;
    let (mut matched, mut has_lookup) = (observed(rules::describe(&chain, index, reader), hit), false);
    if let Some(index) = index {
        let program = chain.rule(index, reader);
        has_lookup = program.steps.iter().any(|step| step.lookup().is_some());
        let found = rules::observed_element(&table, program, packet, &hit.verdict, reader);
        let found = found.filter(|(set, _)| unchanged(reader, Part::Set, set));
        rules::with_element(&mut matched, &table, program, found, reader);
    }
    let same_table = hit.table_handle.is_none() || hit.table_handle == handle;
    if same_table && unchanged(reader, Part::Chain, &hit.chain) {
        Ok(Described { matched, has_lookup })
    } else {
        Err(CHANGED)
    }
}

fn observed(rule: Rule, hit: &NftHit) -> RuleMatch {
    RuleMatch { rule, basis: Basis::Observed, depth: hit.depth, element: None }
}

fn unread(hit: &NftHit, reason: &str) -> Rule {
    let iptables = Table::nft(hit.family, &hit.table).suits_iptables();
    Rule {
        backend: if iptables { Backend::IptablesNft } else { Backend::Nftables },
        family: hit.family,
        table: hit.table.clone(),
        chain: hit.chain.clone(),
        position: None,
        text: hit.handle.map(|handle| format!("rule with handle {handle} ({reason})")).unwrap_or_default(),
        action: Action::Other,
        policy: hit.handle.is_none(),
        partial: false,
        unread: hit.handle.map(|_| reason.to_owned()),
        service: None,
        neighbours: Vec::new(),
    }
}
