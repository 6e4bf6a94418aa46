//! What has been read of one namespace's rules, and the generations that its ruleset has had.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::legacy::Legacy;
use super::nftables::{Nftables, TableInfo};
use crate::inventory::netlink::Netlink;
use crate::inventory::netns::Netns;
use crate::model::Hook;
use crate::rules::{Chain, Element, Hooked, Set, Table};

/// A match older than this many changes of the ruleset is not resolved.
const HISTORY: usize = 64;

pub type Named<T> = FxHashMap<(Table, String), T>;

/// Holds for one generation.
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
    pub routing: Option<Netlink>,
    pub ipset: Option<Netlink>,
    pub legacy: Legacy,
    /// Each generation, with a time by which it had begun.
    generations: VecDeque<(u64, u32)>,
    /// When the newest generation was last known to hold.
    confirmed: u64,
    pub cache: Cache,
}

fn now() -> u64 {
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

    pub fn disconnect(&mut self) {
        (self.nftables, self.routing, self.ipset) = (None, None, None);
    }

    /// Reads the generation, and forgets what was read in another.
    pub fn look(&mut self) -> Option<u32> {
        let before = now();
        let generation = self.nftables.as_mut()?.generation().ok()?;
        self.confirmed = before;
        if self.generations.back().is_none_or(|newest| newest.1 != generation) {
            self.generations.push_back((now(), generation));
            self.generations.drain(..self.generations.len().saturating_sub(HISTORY));
            self.cache = Cache::default();
        }
        Some(generation)
    }

    /// Whether the newest generation is known to have held at a time.
    pub fn held_at(&mut self, time: u64) -> bool {
        if self.confirmed < time {
            self.look();
        }
        self.confirmed >= time && self.generations.back().is_some_and(|newest| newest.0 <= time)
    }

    /// Runs a request, and gives its answer only if that is of the newest generation.
    pub fn read<T>(&mut self, request: impl FnOnce(&mut Nftables) -> io::Result<T>) -> Option<T> {
        let generation = self.generations.back()?.1;
        let answer = request(self.nftables.as_mut()?);
        answer.ok().filter(|_| self.look() == Some(generation))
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
