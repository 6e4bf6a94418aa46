//! The released types whose work has moved to [`Inventory`], as wrappers around it.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::Result;
use lasthop_model::{Answer, FlowId, IfIndex, NetnsId, ProbeSet, Question, Record};
use lasthop_node::capture::{self, Adopter, Options};
use lasthop_node::inventory::kubernetes::Cluster;
use lasthop_node::inventory::namespaces::Namespaces;
use lasthop_node::inventory::rules::Rulesets;
use lasthop_node::inventory::{self, Inventory, devices};

/// Answers questions about the node, and keeps nothing between them. New code uses [`Inventory`].
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Node {}

impl Node {
    pub fn answer(&mut self, namespaces: &mut Namespaces, question: &Question) -> Option<Answer> {
        inventory::answer(namespaces, &mut Rulesets::default(), &mut Cluster::new(&Default::default()), question)
    }
}

/// A [`capture::Capture`] together with an inventory of its own. New code holds the two separately.
pub struct Capture {
    capture: capture::Capture,
    inventory: Inventory,
}

impl Capture {
    pub fn start(options: &Options, namespaces: Namespaces) -> Result<Self> {
        let mut inventory = Inventory::new(namespaces, &Default::default());
        Ok(Self { capture: capture::Capture::start(options, &mut inventory)?, inventory })
    }

    pub fn probe_set(&self) -> ProbeSet {
        self.capture.probe_set()
    }

    pub fn now(&self) -> u64 {
        self.capture.now()
    }

    pub fn adopter(&mut self) -> Option<Adopter> {
        self.capture.adopter()
    }

    pub fn read(&mut self, records: &mut Vec<Record>) -> (u64, bool) {
        self.capture.read(&mut self.inventory, records)
    }

    pub fn shed(&self) -> u64 {
        self.capture.shed()
    }

    pub fn learnt(&self) -> u64 {
        self.capture.learnt()
    }

    pub fn may_have_forgotten(&self, mark: u64) -> bool {
        self.capture.may_have_forgotten(mark)
    }

    pub fn heartbeat(&mut self) {
        self.inventory.refresh();
        self.capture.release_deleted_namespaces(&mut self.inventory);
    }

    pub fn end_flow(&mut self, flow: FlowId) {
        self.capture.end_flow(flow);
    }

    pub fn shed_flow(&mut self, flow: FlowId) {
        self.capture.shed_flow(flow);
    }

    pub fn continues(&self, flow: FlowId) -> Option<FlowId> {
        self.capture.continues(flow)
    }

    pub fn own_devices(&self) -> Vec<(NetnsId, IfIndex)> {
        let own = self.inventory.namespaces.own().id();
        devices::own().into_iter().map(|device| (own, device)).collect()
    }

    pub fn inventory(&mut self) -> (&mut Namespaces, &mut Rulesets) {
        (&mut self.inventory.namespaces, &mut self.inventory.rules)
    }

    pub fn answer(&mut self, question: &Question) -> Option<Answer> {
        self.inventory.answer(question)
    }

    pub fn last_records(&self) -> Vec<Record> {
        self.capture.last_records()
    }
}

impl AsFd for Capture {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.capture.as_fd()
    }
}
