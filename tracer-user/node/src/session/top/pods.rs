//! Which of the node's namespaces holds an address.

use std::net::IpAddr;

use lasthop_model::NetnsId;
use rustc_hash::FxHashMap;

use crate::inventory::{Inventory, devices};
use crate::session::clock::SECOND;

/// Reading them takes a netlink request in every namespace, so a new pod may go unnamed for this long.
const MAX_AGE: u64 = 10 * SECOND;

#[derive(Default)]
pub struct Pods {
    holders: FxHashMap<IpAddr, NetnsId>,
    read: Option<u64>,
}

impl Pods {
    /// None for an address of the node itself, or of another machine.
    pub fn holder(&mut self, inventory: &mut Inventory, address: IpAddr, now: u64) -> Option<NetnsId> {
        if self.read.is_none_or(|read| now - read > MAX_AGE) {
            let Inventory { namespaces, rules, .. } = inventory;
            namespaces.refresh();
            let own = namespaces.own().id();
            (self.read, self.holders) = (Some(now), FxHashMap::default());
            for netns in namespaces.each().filter(|netns| netns.id() != own) {
                // A new namespace's rules can be named only from now on.
                rules.checkpoint(&netns);
                self.holders.extend(devices::addresses(&netns).into_iter().flatten().map(|held| (held, netns.id())));
            }
        }
        self.holders.get(&address).copied()
    }
}
