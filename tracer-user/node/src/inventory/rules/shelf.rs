//! What has been read of one namespace's rules, and since when each part of them has stood.
//!
//! The kernel does not say when a change was made. It is taken to be as late as it was noticed, so a match that came
//! before that is never given the text of what the chain holds now.

use std::io;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::changes::{Changed, Listener, Part};
use super::legacy::Legacy;
use super::nftables::{Nftables, TableInfo};
use crate::inventory::netlink::Netlink;
use crate::inventory::netns::Netns;
use lasthop_model::Hook;
use lasthop_rules::{Chain, Element, Hooked, Set, Table};

/// With more changed chains and sets than this, everything counts as changed.
const REMEMBERED: usize = 16_384;
/// A list of all tables or chains is torn by any change, and is asked for this often.
const ATTEMPTS: usize = 3;

pub type Named<T> = FxHashMap<(Table, String), T>;

#[derive(Default)]
pub struct Cache {
    tables: Option<Arc<[TableInfo]>>,
    hooked: Option<Arc<[Hooked]>>,
    iptables: FxHashMap<Table, bool>,
    pub chains: Named<Arc<Chain>>,
    pub sets: Named<Set>,
    pub elements: Named<Arc<[Element]>>,
}

#[derive(Default)]
pub struct Shelf {
    /// A socket keeps its namespace alive, so these are held only where there are rules.
    nftables: Option<Nftables>,
    listener: Option<Listener>,
    pub routing: Option<Netlink>,
    pub ipset: Option<Netlink>,
    pub legacy: Legacy,
    pub cache: Cache,
    generation: Option<u32>,
    /// Every change before this time has been noticed, also any that what is cached may hold.
    confirmed: u64,
    /// When everything last changed, and each part that has changed since.
    upheaval: u64,
    changes: FxHashMap<(Part, Table, String), u64>,
    /// How often something that had been read has changed.
    pub disturbances: u64,
}

pub fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

impl Shelf {
    pub fn connect(&mut self, netns: &Netns) -> io::Result<()> {
        if self.nftables.is_none() {
            self.nftables = Some(Nftables::open(netns)?);
        }
        Ok(())
    }

    /// Without this, any change counts as a change of everything.
    pub fn listen(&mut self, netns: &Netns) -> io::Result<()> {
        if self.listener.is_none() {
            self.listener = Some(Listener::open(netns)?);
            self.generation = None;
            self.look();
        }
        Ok(())
    }

    /// Closes the sockets that are not needed to notice changes.
    pub fn rest(&mut self) {
        (self.routing, self.ipset) = (None, None);
        if self.listener.is_none() && self.is_without_nftables() {
            self.nftables = None;
        }
    }

    /// Whether it is known to have had no nftables table when it was last read.
    pub fn is_without_nftables(&self) -> bool {
        self.cache.tables.as_ref().map_or(self.nftables.is_none(), |tables| tables.is_empty())
    }

    /// Notices what has changed. False if the ruleset cannot be read.
    pub fn look(&mut self) -> bool {
        let before = now();
        let Some(Ok(generation)) = self.nftables.as_mut().map(Nftables::generation) else { return false };
        self.confirmed = before;
        match self.generation.replace(generation) {
            Some(known) if known == generation => {}
            known => match known.and_then(|_| self.listener.as_mut()?.until(generation)) {
                Some(changed) if !changed.tables && self.changes.len() < REMEMBERED => self.forget(changed),
                _ => {
                    (self.upheaval, self.changes, self.cache) = (now(), FxHashMap::default(), Cache::default());
                    self.disturbances += 1;
                }
            },
        }
        true
    }

    fn forget(&mut self, Changed { parts, mut hooks, .. }: Changed) {
        let (time, cache) = (now(), &mut self.cache);
        for (part, table, name) in parts {
            let key = (table, name);
            let was_read = match part {
                Part::Chain => cache.chains.remove(&key).is_some(),
                Part::Set => cache.sets.remove(&key).is_some() | cache.elements.remove(&key).is_some(),
            };
            hooks |= cache.hooked.iter().flat_map(|all| all.iter()).any(|one| one.chain == key.1 && one.table == key.0);
            self.disturbances += u64::from(was_read);
            self.changes.insert((part, key.0, key.1), time);
        }
        if hooks {
            (cache.hooked, cache.iptables) = (None, FxHashMap::default());
        }
    }

    /// Whether a chain or set was, at a time, what it is in the cache.
    pub fn stood_at(&mut self, time: u64, part: Part, table: &Table, name: &str) -> bool {
        (self.confirmed >= time || self.look())
            && self.upheaval <= time
            && self.changes.get(&(part, table.clone(), name.to_owned())).is_none_or(|&changed| changed <= time)
    }

    /// Runs a request. Its answer may hold a change that is not yet noticed.
    pub fn read<T>(&mut self, mut request: impl FnMut(&mut Nftables) -> io::Result<T>) -> Option<T> {
        self.confirmed = 0;
        let socket = self.nftables.as_mut()?;
        let torn =
            |answer: &io::Result<T>| answer.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted);
        (0..ATTEMPTS).map(|_| request(socket)).find(|answer| !torn(answer))?.ok()
    }

    pub fn tables(&mut self) -> Option<Arc<[TableInfo]>> {
        if self.cache.tables.is_none() {
            self.cache.tables = Some(self.read(Nftables::tables)?.into());
        }
        self.cache.tables.clone()
    }

    pub fn hooked(&mut self) -> Option<Arc<[Hooked]>> {
        if self.cache.hooked.is_none() {
            self.cache.hooked = Some(self.read(Nftables::hooked)?.into());
        }
        self.cache.hooked.clone()
    }

    /// iptables names its base chains after their hooks.
    pub fn made_by_iptables(&mut self, table: &Table) -> Option<bool> {
        if let Some(&known) = self.cache.iptables.get(table) {
            return Some(known);
        }
        let hooks = [Hook::Output, Hook::Prerouting, Hook::Forward, Hook::Input, Hook::Postrouting];
        let made = table.suits_iptables()
            && self.read(|socket| Ok(hooks.iter().any(|hook| socket.base(table, &hook.to_string()).is_ok())))?;
        self.cache.iptables.insert(table.clone(), made);
        Some(made)
    }
}
