//! Reads the rules that a packet met: single chains, sets and elements, never a whole nftables table.

mod cache;
mod changes;
mod counted;
mod inferred;
mod ipset;
mod legacy;
mod modules;
mod nftables;
mod reader;
mod routes;

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use self::cache::Cache;
use self::changes::Part;
pub use self::counted::LegacyWalk;
pub use self::inferred::LegacyPrefetch;
use self::reader::Reader;
use super::netns::Netns;
use lasthop_model::{
    Action, Backend, Basis, Candidate, Endpoint, Family, Hook, Ip, NearMiss, NearMissOf, NetnsId, Protocol, Rule,
    RuleMatch, ServicePort, ShadowedBy,
};
use lasthop_rules::{self as rules, Source, Table};
pub use lasthop_rules::{Engines, Verdict as NftVerdict};

/// The names of lasthop's own tables begin with this.
const OWN_TABLES: &str = "lasthop";

const CHANGED: &str = "the ruleset changed during the trace";
const UNOPENED: &str = "its network namespace cannot be opened";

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BaseChain {
    pub family: Family,
    pub table: String,
    pub chain: String,
    pub hook: Hook,
    pub priority: i32,
}

/// The rules of every namespace, each read when it is first needed and cached until it changes.
#[derive(Default)]
pub struct Rulesets {
    caches: FxHashMap<NetnsId, Cache>,
    pruned: Option<Instant>,
}

impl Rulesets {
    fn reader<'a>(&'a mut self, netns: &'a Netns) -> Reader<'a> {
        let cache = self.caches.entry(netns.id()).or_default();
        if let Err(error) = cache.connect(netns) {
            log::debug!("cannot read nftables in namespace {}: {error}", netns.id().0);
        }
        Reader { cache, netns }
    }

    /// A reader of the ruleset as it is now.
    fn current<'a>(&'a mut self, netns: &'a Netns) -> Reader<'a> {
        let reader = self.reader(netns);
        reader.cache.check_generation();
        reader.cache.legacy.revalidate();
        reader
    }

    /// Notes the ruleset's generation, and subscribes to its changes. Only later matches can be resolved.
    pub fn checkpoint(&mut self, netns: &Netns) {
        let Reader { cache, .. } = self.current(netns);
        if cache.tables().is_some_and(|tables| !tables.is_empty())
            && let Err(error) = cache.listen(netns)
        {
            log::debug!("cannot hear of changes to the rules in namespace {}: {error}", netns.id().0);
        }
        cache.close_spare_sockets();
    }

    /// Notices the changes in each namespace that has rules.
    pub fn refresh(&mut self) {
        for cache in self.caches.values_mut() {
            cache.check_generation();
            cache.close_spare_sockets();
        }
    }

    /// Drops one namespace's cache, and closes its sockets.
    pub fn forget(&mut self, netns: NetnsId) {
        self.caches.remove(&netns);
    }

    /// Drops the caches of deleted namespaces, which their sockets would otherwise keep alive. It calls `exists` about
    /// once a second, however often it is called itself.
    pub fn prune(&mut self, mut exists: impl FnMut(NetnsId) -> bool) {
        if self.pruned.get_or_insert_with(Instant::now).elapsed() >= Duration::from_secs(1) {
            self.caches.retain(|&id, _| exists(id));
            self.pruned = None;
        }
    }

    /// Whether the namespace has active nftables tables besides lasthop's own.
    pub fn has_nft_tables(&mut self, netns: &Netns) -> bool {
        let Reader { cache, .. } = self.current(netns);
        let has = cache.tables().is_some_and(|tables| tables.iter().any(|info| !info.dormant));
        cache.close_spare_sockets();
        has
    }

    /// The legacy tables that exist. Asking the kernel about any other would create it.
    pub fn legacy_tables(&mut self, netns: &Netns, family: Family) -> Vec<String> {
        legacy::names(netns, family)
    }

    pub fn base_chain(&mut self, netns: &Netns, family: Family, table: &str, chain: &str) -> Option<BaseChain> {
        let (mut reader, id) = (self.reader(netns), Table::nft(family, table));
        let found = reader.chain(&id, chain)?;
        let base = found.base.as_ref()?;
        Some(BaseChain { family, table: id.name, chain: chain.to_owned(), hook: base.hook, priority: base.priority })
    }

    pub fn base_chains(&mut self, netns: &Netns) -> Vec<BaseChain> {
        let hooked = self.current(netns).cache.hooked().unwrap_or_default();
        let described = hooked.iter().map(|hooked| BaseChain {
            family: hooked.table.family,
            table: hooked.table.name.clone(),
            chain: hooked.chain.clone(),
            hook: hooked.base.hook,
            priority: hooked.base.priority,
        });
        described.collect()
    }

    /// Every rule of a chain.
    pub fn list(&mut self, netns: &Netns, table: &Table, chain: &str) -> Option<Vec<Rule>> {
        let mut reader = self.current(netns);
        let chain = reader.chain(table, chain)?;
        Some((0..chain.len()).map(|index| rules::describe(&chain, Some(index), &mut reader)).collect())
    }

    /// Gives an observed match its rule's text and position. If those might be wrong, the result holds only what the
    /// kernel reported, and its `unread` says why.
    pub fn resolve(&mut self, netns: Option<&Netns>, hit: &NftHit, packet: &Candidate) -> Arc<RuleMatch> {
        let netns = netns.ok_or(UNOPENED);
        let read = netns.and_then(|netns| self.read(netns, hit, packet));
        let mut matched = read.unwrap_or_else(|reason| observed(unread(hit, reason), hit));
        rules::apply_verdict(&mut matched.rule, &hit.verdict);
        Arc::new(matched)
    }

    fn read(&mut self, netns: &Netns, hit: &NftHit, packet: &Candidate) -> Result<RuleMatch, &'static str> {
        let (mut reader, table) = (self.reader(netns), Table::nft(hit.family, &hit.table));
        let unchanged =
            |reader: &mut Reader<'_>, part, name: &str| reader.cache.unchanged_since(hit.time, part, &table, name);
        if !unchanged(&mut reader, Part::Chain, &hit.chain) {
            return Err(if reader.cache.check_generation() { CHANGED } else { "the ruleset cannot be read" });
        }
        let chain = reader.chain(&table, &hit.chain).ok_or(CHANGED)?;
        let tables = reader.cache.tables().ok_or(CHANGED)?;
        let handle = tables.iter().find(|info| info.table == table).and_then(|info| info.handle);
        let index = hit.handle.map(|handle| chain.index_of(handle).ok_or(CHANGED)).transpose()?;
        let mut matched = observed(rules::describe(&chain, index, &mut reader), hit);
        if let Some(index) = index {
            let program = chain.rule(index, &mut reader);
            let found = rules::observed_element(&table, program, packet, &hit.verdict, &mut reader);
            let found = found.filter(|(set, _)| unchanged(&mut reader, Part::Set, set));
            rules::with_element(&mut matched, &table, program, found, &mut reader);
        }
        let same_table = hit.table_handle.is_none() || hit.table_handle == handle;
        if same_table && unchanged(&mut reader, Part::Chain, &hit.chain) { Ok(matched) } else { Err(CHANGED) }
    }

    /// Runs `work`, and again if a rule that it read has changed meanwhile. Returns None if the rules keep changing.
    fn consistently<T>(&mut self, netns: &Netns, mut work: impl FnMut(&mut Reader<'_>) -> T) -> Option<T> {
        const ATTEMPTS: usize = 3;
        (0..ATTEMPTS).find_map(|_| {
            let mut reader = self.current(netns);
            let before = reader.cache.invalidations;
            let result = work(&mut reader);
            reader.cache.check_generation();
            (reader.cache.invalidations == before).then_some(result)
        })
    }

    /// The rules that the packet must have matched at its hook, for when the kernel reports none. `after` is its
    /// header after the hook, or None if it was dropped there. A rule whose match stays unknown is left out, and so
    /// is all that depends on it.
    pub fn infer(
        &mut self,
        netns: &Netns,
        engines: Engines,
        packet: &Candidate,
        after: Option<&Ip>,
    ) -> Vec<Arc<RuleMatch>> {
        let matches = if engines.nft {
            self.consistently(netns, |reader| rules::infer(engines, engines.legacy, packet, after, reader))
        } else {
            // This is asked at every hook, so where there are no legacy tables it makes no system call.
            let cache = self.caches.entry(netns.id()).or_default();
            cache.legacy.revalidate_if_old();
            let alone = cache.is_without_nftables();
            Some(rules::infer(engines, alone, packet, after, &mut Reader { cache, netns }))
        };
        matches.into_iter().flatten().map(Arc::new).collect()
    }

    /// What kube-proxy's iptables or nftables mode has written. None if the rules cannot be read.
    pub fn proxy_rules(&mut self, netns: &Netns, family: Family) -> Option<rules::ProxyRules> {
        let written = self.consistently(netns, |reader| {
            let readable = !modules::has_nftables() || reader.cache.tables().is_some();
            readable.then(|| rules::proxy_rules(family, reader))
        });
        // This closes the socket in a pod's namespace that has no rules.
        self.checkpoint(netns);
        written?
    }

    /// Whether the ipset of kube-proxy's IPVS mode has this port of a ClusterIP. None if there is no such set.
    pub fn is_cluster_port(&mut self, netns: &Netns, protocol: Protocol, endpoint: Endpoint) -> Option<bool> {
        let set = if endpoint.address.is_ipv4() { "KUBE-CLUSTER-IP" } else { "KUBE-6-CLUSTER-IP" };
        let key = rules::IpsetKey { address: Some(endpoint.address), port: endpoint.port };
        self.reader(netns).ipset_holds(set, protocol, &[key, key])
    }

    // Each of the following returns None if the rules cannot be read.

    pub(super) fn shadowed_by(&mut self, netns: &Netns, query: &ShadowedBy) -> Option<Vec<RuleMatch>> {
        self.consistently(netns, |reader| rules::shadowed_by(&query.packet, &query.rule.rule, reader))?
    }

    pub(super) fn near_miss(&mut self, netns: &Netns, query: &NearMissOf) -> Option<Option<NearMiss>> {
        self.consistently(netns, |reader| rules::near_miss(&query.packet, &query.rule.rule, reader))?
    }

    pub(super) fn nat_miss(&mut self, netns: &Netns, packet: &Candidate) -> Option<Option<NearMiss>> {
        self.consistently(netns, |reader| rules::nat_miss(packet, reader))?
    }

    pub(super) fn services_at(&mut self, netns: &Netns, endpoint: Endpoint) -> Option<Vec<ServicePort>> {
        self.consistently(netns, |reader| {
            // A chain that is missing and one that cannot be read look alike from here on.
            let readable = !modules::has_nftables() || reader.cache.tables().is_some();
            readable.then(|| rules::services_at(endpoint, reader))
        })?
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
