//! Reads the rules that a packet met: single chains, sets and elements, never a whole nftables table.

mod cache;
mod changes;
mod counted;
mod inferred;
mod ipset;
mod legacy;
pub(crate) mod modules;
mod nftables;
mod reader;
mod resolve;
mod routes;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use self::cache::Cache;
pub use self::counted::LegacyWalk;
pub use self::inferred::LegacyPrefetch;
use self::reader::Reader;
pub use self::resolve::NftHit;
use super::descriptors;
use super::netns::Netns;
use lasthop_analysis::owners::kube_proxy;
use lasthop_model::{
    Allowance, AllowancesIn, Candidate, Endpoint, Family, Hook, NearMiss, NearMissOf, NetnsId, Protocol, Rule,
    RuleMatch, ServicePort, ShadowedBy,
};
use lasthop_rules::{self as rules, Source, Table};
pub use lasthop_rules::{Engines, Verdict as NftVerdict};

/// The names of lasthop's own tables begin with this.
const OWN_TABLES: &str = "lasthop";

const CHANGED: &str = "the ruleset changed during the trace";
const UNOPENED: &str = "its network namespace cannot be opened";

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
    /// The namespaces in which sockets may be open for the packets that pass, oldest first.
    active: VecDeque<NetnsId>,
    pruned: Option<Instant>,
}

impl Rulesets {
    /// A namespace's cache. The namespace becomes active: the sockets that are opened in it stay open while it is used.
    fn cache(&mut self, id: NetnsId) -> &mut Cache {
        if self.caches.get(&id).is_none_or(|cache| cache.recently_used.is_none()) {
            if self.active.len() >= descriptors::max_active_namespaces()
                && let Some(oldest) = self.active.front()
            {
                self.deactivate(*oldest);
            }
            self.active.push_back(id);
        }
        let cache = self.caches.entry(id).or_default();
        cache.recently_used = Some(true);
        cache
    }

    /// Closes a namespace's sockets. If it has nftables tables, those by which changes are noticed stay open.
    fn deactivate(&mut self, id: NetnsId) {
        self.active.retain(|&active| active != id);
        self.monitor(id);
        if let Some(cache) = self.caches.get_mut(&id) {
            cache.recently_used = None;
            cache.close_spare_sockets();
        }
    }

    /// Makes a namespace monitored, if it has nftables tables and descriptors can be spared. Returns it if it is.
    fn monitor(&mut self, id: NetnsId) -> Option<&mut Cache> {
        let wanted = self.caches.get(&id).is_some_and(|cache| !cache.monitored && !cache.is_without_nftables());
        let has_room =
            || self.caches.values().filter(|cache| cache.monitored).count() < descriptors::max_monitored_namespaces();
        let granted = wanted && has_room();
        let cache = self.caches.get_mut(&id)?;
        cache.monitored |= granted;
        cache.monitored.then_some(cache)
    }

    fn reader<'a>(&'a mut self, netns: &'a Netns) -> Reader<'a> {
        let cache = self.cache(netns.id());
        cache.connect(netns);
        Reader { cache, netns }
    }

    /// A reader of the ruleset as it was at `time`, or at some time since.
    fn as_of<'a>(&'a mut self, netns: &'a Netns, time: u64) -> Reader<'a> {
        let cache = self.cache(netns.id());
        cache.catch_up(netns, time);
        Reader { cache, netns }
    }

    /// A reader of the ruleset as it is now.
    fn current<'a>(&'a mut self, netns: &'a Netns) -> Reader<'a> {
        self.as_of(netns, cache::now())
    }

    /// Notes the ruleset's generation, and subscribes to its changes. Only later matches can be resolved.
    pub fn checkpoint(&mut self, netns: &Netns) {
        if self.current(netns).cache.tables().is_some()
            && let Some(cache) = self.monitor(netns.id())
            && let Err(error) = cache.listen(netns)
        {
            log::debug!("cannot follow the changes to the rules in namespace {}: {error}", netns.id().0);
        }
        self.deactivate(netns.id());
    }

    /// Notices the changes in each namespace that is monitored or active.
    pub fn refresh(&mut self) {
        self.caches.values_mut().for_each(|cache| _ = cache.check_generation());
    }

    /// Drops one namespace's cache, and closes its sockets.
    pub fn forget(&mut self, netns: NetnsId) {
        self.caches.remove(&netns);
        self.active.retain(|&active| active != netns);
    }

    /// Drops the caches of deleted namespaces, which their sockets would otherwise keep alive, and closes the sockets
    /// of idle ones. It does so about once a second, however often it is called.
    pub fn prune(&mut self, mut exists: impl FnMut(NetnsId) -> bool) {
        if self.pruned.get_or_insert_with(Instant::now).elapsed() >= Duration::from_secs(1) {
            self.caches.retain(|&id, _| exists(id));
            for id in self.active.clone() {
                let used = self.caches.get_mut(&id).and_then(|cache| cache.recently_used.replace(false));
                if used != Some(true) {
                    self.deactivate(id);
                }
            }
            self.pruned = None;
        }
    }

    /// Whether the namespace has active nftables tables besides lasthop's own.
    pub fn has_nft_tables(&mut self, netns: &Netns) -> bool {
        let has = self.current(netns).cache.tables().is_some_and(|tables| tables.iter().any(|info| !info.dormant));
        self.deactivate(netns.id());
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

    /// Runs `work` on rules no older than `time`, and again if one that it read has changed meanwhile. Returns None if
    /// the rules keep changing.
    fn consistently<T>(&mut self, netns: &Netns, time: u64, mut work: impl FnMut(&mut Reader<'_>) -> T) -> Option<T> {
        const ATTEMPTS: usize = 3;
        (0..ATTEMPTS).find_map(|_| {
            let mut reader = self.as_of(netns, time);
            let before = reader.cache.invalidations;
            let result = work(&mut reader);
            reader.cache.confirm(time);
            (reader.cache.invalidations == before).then_some(result)
        })
    }

    /// What kube-proxy's iptables or nftables mode has written. None if the rules cannot be read.
    pub fn proxy_rules(&mut self, netns: &Netns, family: Family) -> Option<kube_proxy::ProxyRules> {
        let written = self.consistently(netns, cache::now(), |reader| {
            let readable = !modules::has_nftables() || reader.cache.tables().is_some();
            readable.then(|| kube_proxy::proxy_rules(family, reader))
        });
        // This may be the first read of the namespace's rules, and the trace goes on to use them.
        self.checkpoint(netns);
        written?
    }

    /// See [`kube_proxy::legacy_rules_about`].
    pub(super) fn legacy_rules_about(&mut self, netns: &Netns, name: &str) -> Option<kube_proxy::ProxyRules> {
        let written =
            self.consistently(netns, cache::now(), |reader| kube_proxy::legacy_rules_about(name, Family::Ip, reader));
        self.checkpoint(netns);
        written?
    }

    pub(super) fn ports_named(&mut self, netns: &Netns, name: &str) -> Vec<ServicePort> {
        self.consistently(netns, cache::now(), |reader| kube_proxy::ports_named(name, reader)).unwrap_or_default()
    }

    /// Every port at every address of every Service, with its backends. None if the rules keep changing.
    pub(super) fn all_ports(&mut self, netns: &Netns, family: Family) -> Option<Vec<ServicePort>> {
        self.consistently(netns, cache::now(), |reader| kube_proxy::all_ports(family, reader))
    }

    /// Whether the ipset of kube-proxy's IPVS mode has this port of a ClusterIP. None if there is no such set.
    pub fn is_cluster_port(&mut self, netns: &Netns, protocol: Protocol, endpoint: Endpoint) -> Option<bool> {
        let set = kube_proxy::cluster_ip_ipset(endpoint.address);
        let key = rules::IpsetKey { address: Some(endpoint.address), port: endpoint.port };
        self.reader(netns).ipset_holds(set, protocol, &[key, key])
    }

    // Each of the following returns None if the rules cannot be read.

    pub(super) fn shadowed_by(&mut self, netns: &Netns, query: &ShadowedBy) -> Option<Vec<RuleMatch>> {
        self.consistently(netns, cache::now(), |reader| rules::shadowed_by(&query.packet, &query.rule.rule, reader))?
    }

    pub(super) fn near_miss(&mut self, netns: &Netns, query: &NearMissOf) -> Option<Option<NearMiss>> {
        self.consistently(netns, cache::now(), |reader| rules::near_miss(&query.packet, &query.rule.rule, reader))?
    }

    pub(super) fn allowances(&mut self, netns: &Netns, query: &AllowancesIn) -> Option<Vec<Allowance>> {
        let AllowancesIn { packet, rule, chains } = query;
        self.consistently(netns, cache::now(), |reader| rules::allowances(packet, &rule.rule, chains, reader))?
    }

    pub(super) fn first_rule_after(&mut self, netns: &Netns, jump: &Rule) -> Option<Option<RuleMatch>> {
        self.consistently(netns, cache::now(), |reader| rules::first_rule_after(jump, reader))?
    }

    pub(super) fn nat_miss(&mut self, netns: &Netns, packet: &Candidate) -> Option<Option<NearMiss>> {
        self.consistently(netns, cache::now(), |reader| rules::nat_miss(packet, reader))?
    }

    pub(super) fn services_at(&mut self, netns: &Netns, endpoint: Endpoint) -> Option<Vec<ServicePort>> {
        self.consistently(netns, cache::now(), |reader| {
            // A chain that is missing and one that cannot be read look alike from here on.
            let readable = !modules::has_nftables() || reader.cache.tables().is_some();
            readable.then(|| kube_proxy::services_at(endpoint, reader))
        })?
    }
}
