//! What has been read of one namespace's rules, and the generations that its ruleset has had.

use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::nftables::{Hooked, Nftables, TableInfo};
use super::{ipset, routes};
use crate::inventory::netlink::Netlink;
use crate::inventory::netns::Netns;
use crate::model::Hook;
use crate::rules::{Chain, Element, Set, Source, Table};

/// A match older than this many changes of the ruleset is not resolved.
const HISTORY: usize = 64;

type Named<T> = FxHashMap<(Table, String), T>;

/// Holds for one generation.
#[derive(Default)]
struct Cache {
    tables: Option<Arc<[TableInfo]>>,
    hooked: Option<Arc<[Hooked]>>,
    iptables: FxHashMap<Table, bool>,
    chains: Named<Arc<Chain>>,
    sets: Named<Set>,
    elements: Named<Arc<[Element]>>,
    ipsets: FxHashMap<u16, String>,
}

#[derive(Default)]
pub struct Shelf {
    /// A socket keeps its namespace alive, so these are held only where there are rules.
    nftables: Option<Nftables>,
    routing: Option<Netlink>,
    /// Each generation, with a time by which it had begun.
    generations: VecDeque<(u64, u32)>,
    /// When the newest generation was last known to hold.
    confirmed: u64,
    cache: Cache,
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
        (self.nftables, self.routing) = (None, None);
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
    fn read<T>(&mut self, request: impl FnOnce(&mut Nftables) -> io::Result<T>) -> Option<T> {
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
    fn made_by_iptables(&mut self, table: &Table) -> Option<bool> {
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

/// A namespace's rules, read as they are asked for.
pub struct Reader<'a> {
    pub shelf: &'a mut Shelf,
    pub netns: &'a Netns,
}

impl Reader<'_> {
    fn routing(&mut self) -> Option<&mut Netlink> {
        if self.shelf.routing.is_none() {
            self.shelf.routing = self.netns.netlink(None).ok();
        }
        self.shelf.routing.as_mut()
    }

    fn cached<T: Clone>(
        &mut self,
        place: fn(&mut Cache) -> &mut Named<T>,
        (table, name): (&Table, &str),
        request: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<T> {
        let key = (table.clone(), name.to_owned());
        if let Some(known) = place(&mut self.shelf.cache).get(&key) {
            return Some(known.clone());
        }
        let answer = request(self)?;
        place(&mut self.shelf.cache).insert(key, answer.clone());
        Some(answer)
    }
}

impl Source for Reader<'_> {
    fn chain(&mut self, table: &Table, name: &str) -> Option<Arc<Chain>> {
        self.cached(
            |cache| &mut cache.chains,
            (table, name),
            |reader| {
                let iptables = reader.shelf.made_by_iptables(table)?;
                reader.shelf.read(|socket| socket.chain(table, name, iptables)).map(Arc::new)
            },
        )
    }

    fn set(&mut self, table: &Table, name: &str) -> Option<Set> {
        self.cached(
            |cache| &mut cache.sets,
            (table, name),
            |reader| reader.shelf.read(|socket| socket.set(table, name)),
        )
    }

    fn elements(&mut self, table: &Table, name: &str) -> Option<Arc<[Element]>> {
        let set = self.set(table, name)?;
        self.cached(
            |cache| &mut cache.elements,
            (table, name),
            |reader| reader.shelf.read(|socket| socket.elements(table, name, &set)).map(Arc::from),
        )
    }

    fn element(&mut self, table: &Table, name: &str, key: &[u8]) -> Option<Option<Element>> {
        self.shelf.read(|socket| socket.element(table, name, key))
    }

    fn ipset_name(&mut self, index: u16) -> Option<String> {
        if !self.shelf.cache.ipsets.contains_key(&index) {
            let name = ipset::name(&mut self.shelf.nftables.as_mut()?.0, index)?;
            self.shelf.cache.ipsets.insert(index, name);
        }
        self.shelf.cache.ipsets.get(&index).cloned()
    }

    fn address_type(&mut self, address: IpAddr) -> Option<u8> {
        routes::address_type(self.routing()?, address)
    }

    fn device_name(&mut self, index: u32) -> Option<String> {
        routes::device_name(self.routing()?, index)
    }
}
