//! The cache of one namespace's rules, with the time at which each chain and set last changed.
//!
//! nftables raises a generation number with every change, and notifications say which chains and sets the change
//! touched. The kernel does not say when a change was made, so the cache assumes the latest possible time: the moment
//! at which it noticed. A match from before that moment is therefore never given the text of a newer rule.

use std::io;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::changes::{Changed, Listener, Part};
use super::legacy::Legacy;
use super::nftables::{Nftables, TableInfo};
use super::resolve::Resolved;
use crate::inventory::netlink::Netlink;
use crate::inventory::netns::Netns;
use lasthop_model::Hook;
use lasthop_rules::{Chain, Element, Hooked, Set, Table};

/// If more chains and sets than this have changed, the whole cache is flushed.
const MAX_CHANGES: usize = 16_384;
/// Any change interrupts a dump of all tables or chains. Such a dump is tried this many times.
const ATTEMPTS: usize = 3;

pub type Named<T> = FxHashMap<(Table, String), T>;

pub type Lookups = FxHashMap<Vec<u8>, Option<Element>>;

/// The nftables objects that have been read.
#[derive(Default)]
pub struct Objects {
    tables: Option<Arc<[TableInfo]>>,
    hooked: Option<Arc<[Hooked]>>,
    iptables: FxHashMap<Table, bool>,
    pub chains: Named<Arc<Chain>>,
    pub sets: Named<Set>,
    pub elements: Named<Arc<[Element]>>,
    /// The results of looking up single keys. Only a set that cannot change within a generation has an entry here.
    pub lookups: Named<Lookups>,
    pub resolved: Resolved,
}

#[derive(Default)]
pub struct Cache {
    /// Its `nftables` socket stays open even while no packet passes, so that every change is noticed in time.
    pub monitored: bool,
    /// It has been used since [`super::Rulesets::prune`] last looked. None if it is not among the active namespaces.
    pub recently_used: Option<bool>,
    nftables: Option<Nftables>,
    listener: Option<Listener>,
    pub routing: Option<Netlink>,
    pub ipset: Option<Netlink>,
    pub legacy: Legacy,
    pub objects: Objects,
    generation: Option<u32>,
    /// Every change before this time has been noticed. A read resets it, as the answer may hold a newer change.
    confirmed: u64,
    /// When [`Self::catch_up`] last asked the kernel.
    caught_up: u64,
    /// When the whole cache was last flushed, because it was not known what had changed.
    flushed_at: u64,
    /// When each chain and set last changed, if it has since the flush.
    changes: FxHashMap<(Part, Table, String), u64>,
    /// How many times a cached object has turned out to be stale.
    pub invalidations: u64,
}

/// Nanoseconds of `CLOCK_MONOTONIC`, which is also the probes' clock.
pub fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

impl Cache {
    pub fn connect(&mut self, netns: &Netns) {
        if self.nftables.is_none() {
            let failed = |error: &io::Error| log::debug!("cannot read nftables in namespace {}: {error}", netns.id().0);
            self.nftables = Nftables::open(netns).inspect_err(failed).ok();
        }
    }

    pub fn is_connected(&self) -> bool {
        self.nftables.is_some()
    }

    /// Notices every change up to `time`. Events are read in batches, so this asks the kernel once for a whole batch.
    pub fn catch_up(&mut self, netns: &Netns, time: u64) {
        if self.caught_up <= time {
            self.caught_up = now();
            self.connect(netns);
            self.check_generation();
            self.legacy.revalidate();
        }
    }

    /// Subscribes to notifications of changes. Without them, any change flushes the whole cache.
    pub fn listen(&mut self, netns: &Netns) -> io::Result<()> {
        if self.listener.is_none() {
            self.listener = Some(Listener::open(netns)?);
            self.generation = None;
            self.check_generation();
        }
        Ok(())
    }

    /// Closes all but the sockets by which a monitored namespace notices changes. Each keeps the namespace alive.
    pub fn close_spare_sockets(&mut self) {
        (self.routing, self.ipset, self.caught_up) = (None, None, 0);
        self.legacy.close();
        if !self.monitored {
            // The namespace may now be deleted, and another get both its id and its generation number.
            if !self.is_without_nftables() {
                self.objects = Objects { tables: self.objects.tables.take(), ..Objects::default() };
            }
            self.nftables = None;
        }
    }

    /// Whether it is known to have had no nftables table when it was last read.
    pub fn is_without_nftables(&self) -> bool {
        self.objects.tables.as_ref().map_or(self.nftables.is_none(), |tables| tables.is_empty())
    }

    /// Asks for the generation, and evicts what has changed. Returns false if the ruleset cannot be read.
    pub fn check_generation(&mut self) -> bool {
        let before = now();
        let Some(Ok(generation)) = self.nftables.as_mut().map(Nftables::generation) else { return false };
        self.confirmed = before;
        match self.generation.replace(generation) {
            Some(known) if known == generation => {}
            known => match known.and_then(|_| self.listener.as_mut()?.until(generation)) {
                Some(changed) if !changed.tables && self.changes.len() < MAX_CHANGES => self.evict(changed),
                _ => {
                    (self.flushed_at, self.changes, self.objects) = (now(), FxHashMap::default(), Objects::default());
                    self.invalidations += 1;
                }
            },
        }
        true
    }

    fn evict(&mut self, Changed { parts, mut hooks, .. }: Changed) {
        let (time, objects) = (now(), &mut self.objects);
        objects.resolved = Resolved::default();
        for (part, table, name) in parts {
            let key = (table, name);
            let was_read = match part {
                Part::Chain => objects.chains.remove(&key).is_some(),
                Part::Set => {
                    objects.lookups.remove(&key);
                    objects.sets.remove(&key).is_some() | objects.elements.remove(&key).is_some()
                }
            };
            hooks |=
                objects.hooked.iter().flat_map(|all| all.iter()).any(|one| one.chain == key.1 && one.table == key.0);
            self.invalidations += u64::from(was_read);
            self.changes.insert((part, key.0, key.1), time);
        }
        if hooks {
            (objects.hooked, objects.iptables) = (None, FxHashMap::default());
        }
    }

    /// Notices every change to nftables up to `time`, and any that a cached object holds. Returns false if it cannot.
    pub fn confirm(&mut self, time: u64) -> bool {
        self.confirmed >= time || self.check_generation()
    }

    /// Whether a chain or set, as the cache has it, is what it was at `time`.
    pub fn unchanged_since(&mut self, time: u64, part: Part, table: &Table, name: &str) -> bool {
        self.confirm(time)
            && self.flushed_at <= time
            && self.changes.get(&(part, table.clone(), name.to_owned())).is_none_or(|&changed| changed <= time)
    }

    /// Runs a request. Its answer may hold a change that is not yet noticed.
    pub fn read<T>(&mut self, mut request: impl FnMut(&mut Nftables) -> io::Result<T>) -> Option<T> {
        self.confirmed = 0;
        let socket = self.nftables.as_mut()?;
        let interrupted =
            |answer: &io::Result<T>| answer.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted);
        (0..ATTEMPTS).map(|_| request(socket)).find(|answer| !interrupted(answer))?.ok()
    }

    pub fn tables(&mut self) -> Option<Arc<[TableInfo]>> {
        if self.objects.tables.is_none() {
            self.objects.tables = Some(self.read(Nftables::tables)?.into());
        }
        self.objects.tables.clone()
    }

    pub fn hooked(&mut self) -> Option<Arc<[Hooked]>> {
        if self.objects.hooked.is_none() {
            self.objects.hooked = Some(self.read(Nftables::hooked)?.into());
        }
        self.objects.hooked.clone()
    }

    /// Whether iptables made the table. It is recognised by its base chains, which iptables names after their hooks.
    pub fn made_by_iptables(&mut self, table: &Table) -> Option<bool> {
        if let Some(&known) = self.objects.iptables.get(table) {
            return Some(known);
        }
        let hooks = [Hook::Output, Hook::Prerouting, Hook::Forward, Hook::Input, Hook::Postrouting];
        let made = table.suits_iptables()
            && self.read(|socket| Ok(hooks.iter().any(|hook| socket.base(table, &hook.to_string()).is_ok())))?;
        self.objects.iptables.insert(table.clone(), made);
        Some(made)
    }
}
