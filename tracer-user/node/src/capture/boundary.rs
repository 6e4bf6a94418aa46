//! Where a node ends that is itself a container, and shares its kernel with other nodes, as in kind.
//!
//! The probes see the whole kernel. Left alone, each node's recording would hold the other nodes' hops too, without
//! their rules or names, and no packet would ever leave one recording for another.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tracer_common::event as raw;

use super::event;
use crate::inventory::devices;
use crate::inventory::namespaces::Namespaces;
use lasthop_model::{Device, IfIndex, NetnsId};

#[derive(Default)]
pub struct Boundary {
    /// Whether each namespace is this node's. Its pods' are those that can be opened from it.
    inside: FxHashMap<NetnsId, bool>,
    /// The devices of the node's first namespace, each with the card that it counts as, if any.
    cards: FxHashMap<IfIndex, Option<Arc<Device>>>,
}

impl Boundary {
    /// Whether this happened on another node.
    pub fn excludes(&mut self, namespaces: &mut Namespaces, seen: &raw::Sighting) -> bool {
        let namespace = NetnsId(seen.namespace);
        !*self.inside.entry(namespace).or_insert_with(|| namespaces.get(namespace).is_some())
    }

    /// The event's device as a real card, if it is a veth that leads out of the node.
    pub fn card(&mut self, namespaces: &mut Namespaces, seen: &raw::Sighting) -> Option<Arc<Device>> {
        let (namespace, device) = (NetnsId(seen.namespace), IfIndex(seen.device.index));
        if namespace != namespaces.own().id() {
            return None;
        }
        let look_up = || {
            let own = namespaces.own();
            let link = devices::link(namespaces, &own, device).ok()??;
            let leads_out = link.kind.as_deref() == Some("veth") && link.peer.is_none() && link.carrier;
            leads_out.then(|| Arc::new(Device { kind: None, ..event::device(&seen.device) }))
        };
        self.cards.entry(device).or_insert_with(look_up).clone()
    }
}
