//! The [`Source`] from which the pure `rules` crate reads one namespace's chains and sets.

use std::net::IpAddr;
use std::sync::Arc;

use super::cache::{Cache, Lookups, Named, Objects};
use super::nftables::SetInfo;
use super::{ipset, modules, routes};
use crate::inventory::links;
use crate::inventory::netlink::Netlink;
use crate::inventory::netns::Netns;
use lasthop_model::{Family, IfIndex, Protocol};
use lasthop_rules::{Chain, Element, Engines, Hooked, IpsetKey, Set, Source, Table};

/// With more cached lookups than this in one set, all of them are forgotten.
const MAX_LOOKUPS: usize = 4096;

/// A namespace's rules, read as they are asked for.
pub struct Reader<'a> {
    pub cache: &'a mut Cache,
    pub netns: &'a Netns,
}

impl Reader<'_> {
    /// Whether these engines may have any table that a packet of this family meets.
    pub fn has_tables(&mut self, family: Family, engines: Engines) -> bool {
        (engines.nft && !self.cache.is_without_nftables())
            || (engines.legacy && self.cache.legacy.has_tables(self.netns, family))
    }

    fn routing(&mut self) -> Option<&mut Netlink> {
        if self.cache.routing.is_none() {
            self.cache.routing = self.netns.netlink(None).ok();
        }
        self.cache.routing.as_mut()
    }

    fn ipset(&mut self) -> Option<&mut Netlink> {
        if self.cache.ipset.is_none() {
            self.cache.ipset = self.netns.netlink(Some(rustix::net::netlink::NETFILTER)).ok();
        }
        self.cache.ipset.as_mut()
    }

    fn cached<T: Clone>(
        &mut self,
        place: fn(&mut Objects) -> &mut Named<T>,
        (table, name): (&Table, &str),
        request: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<T> {
        let key = (table.clone(), name.to_owned());
        if let Some(known) = place(&mut self.cache.objects).get(&key) {
            return Some(known.clone());
        }
        let answer = request(self)?;
        place(&mut self.cache.objects).insert(key, answer.clone());
        Some(answer)
    }
}

impl Source for Reader<'_> {
    fn hooked(&mut self, family: Family, engines: Engines) -> Option<Vec<Hooked>> {
        let mut chains = Vec::new();
        if engines.nft && (self.cache.is_connected() || modules::has_nftables()) {
            let tables = self.cache.tables()?;
            let active = |hooked: &&Hooked| tables.iter().any(|info| info.table == hooked.table && !info.dormant);
            chains.extend(self.cache.hooked()?.iter().filter(active).cloned());
        }
        for name in if engines.legacy { self.cache.legacy.names(self.netns, family) } else { Vec::new() } {
            let table = Table { family, name, legacy: true };
            for (chain, base) in self.cache.legacy.table(self.netns, &table)?.base_chains() {
                chains.push(Hooked { table: table.clone(), chain: chain.to_owned(), base: base.clone() });
            }
        }
        Some(chains)
    }

    fn chain(&mut self, table: &Table, name: &str) -> Option<Arc<Chain>> {
        if table.legacy {
            return self.cache.legacy.chain(self.netns, table, name);
        }
        self.cached(
            |objects| &mut objects.chains,
            (table, name),
            |reader| {
                let iptables = reader.cache.made_by_iptables(table)?;
                reader.cache.read(|socket| socket.chain(table, name, iptables)).map(Arc::new)
            },
        )
    }

    fn set(&mut self, table: &Table, name: &str) -> Option<Set> {
        self.cached(
            |objects| &mut objects.sets,
            (table, name),
            |reader| {
                let SetInfo { set, fixed } = reader.cache.read(|socket| socket.set(table, name))?;
                if fixed {
                    reader.cache.objects.lookups.insert((table.clone(), name.to_owned()), Lookups::default());
                }
                Some(set)
            },
        )
    }

    fn elements(&mut self, table: &Table, name: &str) -> Option<Arc<[Element]>> {
        let set = self.set(table, name)?;
        self.cached(
            |objects| &mut objects.elements,
            (table, name),
            |reader| reader.cache.read(|socket| socket.elements(table, name, &set)).map(Arc::from),
        )
    }

    fn element(&mut self, table: &Table, name: &str, key: &[u8]) -> Option<Option<Element>> {
        self.set(table, name)?;
        let set = (table.clone(), name.to_owned());
        if let Some(known) = self.cache.objects.lookups.get(&set).and_then(|lookups| lookups.get(key)) {
            return Some(known.clone());
        }
        let element = self.cache.read(|socket| socket.element(table, name, key))?;
        if let Some(lookups) = self.cache.objects.lookups.get_mut(&set) {
            if lookups.len() == MAX_LOOKUPS {
                lookups.clear();
            }
            lookups.insert(key.to_vec(), element.clone());
        }
        Some(element)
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
