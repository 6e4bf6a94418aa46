//! Keeps whole flows in a [`Spool`], to be fetched one at a time.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use lasthop_analysis::report::{Flow, Hop, Packet, Step};
use lasthop_model::{Basis, Device, Headers, PacketState, RuleMatch};
use lasthop_view::tui::ListedFlow;
use serde::{Deserialize, Serialize};

use super::spool::{Slot, Spool};

/// Clones share one spool.
#[derive(Clone)]
pub struct FlowStore(Arc<Mutex<Spool>>);

impl FlowStore {
    pub fn new() -> Result<Self> {
        Ok(Self(Arc::new(Mutex::new(Spool::new()?))))
    }

    pub fn put(&self, flow: &Flow) -> Result<Slot> {
        let json = serde_json::to_vec(&PackedFlow::of(flow))?;
        self.spool().put(&json)
    }

    pub fn get(&self, slot: Slot) -> Result<Flow> {
        let json = self.spool().get(slot)?;
        Ok(serde_json::from_slice::<PackedFlow>(&json)?.unpack())
    }

    /// The row that lists `flow` on the full screen, which fetches the flow from `slot` when it is selected.
    pub fn listed(&self, flow: &Flow, slot: Slot) -> ListedFlow {
        let store = self.clone();
        ListedFlow::stored(flow, move || store.get(slot).map(Arc::new))
    }

    fn spool(&self) -> MutexGuard<'_, Spool> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A flow in which each value that hops share is written once. A [`Flow`]'s own JSON repeats them for every hop, and
/// takes several times as long to write.
#[derive(Serialize, Deserialize)]
struct PackedFlow {
    /// The flow, with no hops in its packets.
    outline: Flow,
    /// Each packet's hops.
    hops: Vec<Vec<PackedHop>>,
    namespaces: Table<Arc<str>>,
    devices: Table<Arc<Device>>,
    rules: Table<Arc<RuleMatch>>,
    headers: Table<Arc<Headers>>,
    states: Table<Arc<PacketState>>,
}

/// A [`Hop`] with indexes into its flow's tables.
#[derive(Serialize, Deserialize)]
struct PackedHop {
    time: u64,
    namespace: usize,
    device: Option<usize>,
    step: PackedStep,
    basis: Basis,
    headers: usize,
    state: usize,
}

#[derive(Serialize, Deserialize)]
enum PackedStep {
    Rule(usize),
    Other(Step),
}

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
struct Table<T> {
    values: Vec<T>,
    /// Each value's index, by its address.
    #[serde(skip)]
    indexes: HashMap<usize, usize>,
}

impl<T: ?Sized> Table<Arc<T>> {
    fn new() -> Self {
        Self { values: Vec::new(), indexes: HashMap::new() }
    }

    fn index(&mut self, value: &Arc<T>) -> usize {
        *self.indexes.entry(Arc::as_ptr(value).addr()).or_insert_with(|| {
            self.values.push(value.clone());
            self.values.len() - 1
        })
    }
}

impl PackedFlow {
    fn of(flow: &Flow) -> Self {
        let without_hops = |packet: &Packet| Packet {
            label: packet.label.clone(),
            fingerprints: packet.fingerprints.clone(),
            hops: Vec::new(),
            ..*packet
        };
        let mut packed = Self {
            outline: Flow {
                original: flow.original.clone(),
                began: flow.began,
                service: flow.service.clone(),
                backend: flow.backend.clone(),
                verdict: flow.verdict.clone(),
                packets: flow.packets.iter().map(without_hops).collect(),
                request: flow.request.clone(),
            },
            hops: Vec::new(),
            namespaces: Table::new(),
            devices: Table::new(),
            rules: Table::new(),
            headers: Table::new(),
            states: Table::new(),
        };
        for packet in &flow.packets {
            let hops = packet.hops.iter().map(|hop| packed.pack_hop(hop)).collect();
            packed.hops.push(hops);
        }
        packed
    }

    fn pack_hop(&mut self, hop: &Hop) -> PackedHop {
        PackedHop {
            time: hop.time,
            namespace: self.namespaces.index(&hop.namespace),
            device: hop.device.as_ref().map(|device| self.devices.index(device)),
            step: match &hop.step {
                Step::Rule { rule } => PackedStep::Rule(self.rules.index(rule)),
                step => PackedStep::Other(step.clone()),
            },
            basis: hop.basis,
            headers: self.headers.index(&hop.headers),
            state: self.states.index(&hop.state),
        }
    }

    fn unpack(self) -> Flow {
        let Self { mut outline, hops, namespaces, devices, rules, headers, states } = self;
        let unpack_hop = |hop: PackedHop| Hop {
            time: hop.time,
            namespace: namespaces.values[hop.namespace].clone(),
            device: hop.device.map(|index| devices.values[index].clone()),
            step: match hop.step {
                PackedStep::Rule(index) => Step::Rule { rule: rules.values[index].clone() },
                PackedStep::Other(step) => step,
            },
            basis: hop.basis,
            headers: headers.values[hop.headers].clone(),
            state: states.values[hop.state].clone(),
        };
        for (packet, hops) in outline.packets.iter_mut().zip(hops) {
            packet.hops = hops.into_iter().map(unpack_hop).collect();
        }
        outline
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::cli::replay::Replay;

    #[test]
    fn every_flow_of_the_fixtures_comes_back_as_it_was_stored() {
        let (store, mut stored) = (FlowStore::new().unwrap(), Vec::new());
        for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").read_dir().unwrap() {
            let path = entry.unwrap().path();
            if path.extension() == Some("hop".as_ref()) {
                let flows = Replay::open(&path).unwrap().report().unwrap().flows;
                stored.extend(flows.into_iter().map(|flow| (store.put(&flow).unwrap(), flow)));
            }
        }
        assert!(stored.len() > 100);
        stored.iter().rev().for_each(|(slot, flow)| assert_eq!(store.get(*slot).unwrap(), *flow));
    }
}
