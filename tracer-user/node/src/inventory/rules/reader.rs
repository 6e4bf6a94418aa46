//! Answers the questions of the pure `rules` from one namespace.

use std::net::IpAddr;
use std::sync::Arc;

use super::shelf::{Cache, Named, Shelf};
use super::{ipset, modules, routes};
use crate::inventory::links;
use crate::inventory::netlink::Netlink;
use crate::inventory::netns::Netns;
use lasthop_model::{Family, IfIndex, Protocol};
use lasthop_rules::{Chain, Element, Engines, Hooked, IpsetKey, Set, Source, Table};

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

    fn ipset(&mut self) -> Option<&mut Netlink> {
        if self.shelf.ipset.is_none() {
            self.shelf.ipset = self.netns.netlink(Some(rustix::net::netlink::NETFILTER)).ok();
        }
        self.shelf.ipset.as_mut()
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
    fn hooked(&mut self, family: Family, engines: Engines) -> Option<Vec<Hooked>> {
        let mut chains = Vec::new();
        if engines.nft && modules::has_nftables() {
            let tables = self.shelf.tables()?;
            let active = |hooked: &&Hooked| tables.iter().any(|info| info.table == hooked.table && !info.dormant);
            chains.extend(self.shelf.hooked()?.iter().filter(active).cloned());
        }
        for name in if engines.legacy { self.shelf.legacy.names(self.netns, family) } else { Vec::new() } {
            let table = Table { family, name, legacy: true };
            for (chain, base) in self.shelf.legacy.table(self.netns, &table)?.base_chains() {
                chains.push(Hooked { table: table.clone(), chain: chain.to_owned(), base: base.clone() });
            }
        }
        Some(chains)
    }

    fn chain(&mut self, table: &Table, name: &str) -> Option<Arc<Chain>> {
        if table.legacy {
            return self.shelf.legacy.chain(self.netns, table, name);
        }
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
        ipset::name(self.ipset()?, index)
    }

    fn ipset_dimensions(&mut self, name: &str) -> Option<Vec<bool>> {
        Some(ipset::shape(self.ipset()?, name)?.ports)
    }

    fn ipset_holds(&mut self, name: &str, protocol: Protocol, keys: &[IpsetKey]) -> Option<bool> {
        let socket = self.ipset()?;
        let shape = ipset::shape(socket, name)?;
        ipset::holds(socket, name, &shape, protocol, keys)
    }

    fn address_type(&mut self, address: IpAddr) -> Option<u8> {
        routes::address_type(self.routing()?, address)
    }

    fn device_name(&mut self, index: u32) -> Option<String> {
        links::name(self.routing()?, IfIndex(index)).ok()?
    }
}
