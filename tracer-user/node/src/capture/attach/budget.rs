//! Shares out the descriptors when the limit on open files is too low for all that the namespaces could use.
//!
//! The first saving costs nothing: the hook programs' links are pinned, and their descriptors closed. If that is not
//! enough, the namespaces that come last get no trace table. Only hook programs need this: kprobes serve all
//! namespaces at once.

use std::collections::BTreeSet;

use lasthop_model::NetnsId;

use super::bpffs::Bpffs;
use crate::capture::descriptors;
use crate::capture::options::Options;
use crate::inventory::Inventory;

/// A link at each end of five hooks, for IPv4 and for IPv6.
const HOOK_LINKS: usize = 20;
/// One socket owns the trace table, and one receives the trace.
const TRACE_SOCKETS: usize = 2;

#[derive(Default)]
pub struct Budget {
    /// Where the hook programs' links go, if their descriptors cannot be kept.
    pub bpffs: Option<Bpffs>,
    /// How many namespaces may be open at once while their legacy tables are read ahead.
    pub open_namespaces: usize,
    pub without_hooks: BTreeSet<NetnsId>,
    pub without_table: BTreeSet<NetnsId>,
}

impl Budget {
    pub fn plan(inventory: &mut Inventory, options: &Options, may_pin: bool) -> Self {
        let Inventory { namespaces, rules, .. } = inventory;
        let sockets = if options.read_only { 0 } else { TRACE_SOCKETS };
        let count = namespaces.each().count();
        // The inventory may keep a quarter of the limit open.
        let mut left = descriptors::free().saturating_sub(descriptors::NEEDED + descriptors::limit() / 4);
        let mut budget = Self { open_namespaces: count.min(left / 4), ..Self::default() };
        left -= budget.open_namespaces;
        if count * (HOOK_LINKS + sockets) <= left {
            return budget;
        }

        if may_pin {
            budget.bpffs = Bpffs::new().inspect_err(|error| log::debug!("cannot pin links: {error}")).ok();
        }
        let links = if budget.bpffs.is_some() { 0 } else { HOOK_LINKS };
        let mut take = |wanted: usize| left.checked_sub(wanted).map(|rest| left = rest).is_some();
        // The flow surely passes the source's namespace and lasthop's own, so those come first.
        let source = options.source.clone().filter(|source| source.id() != namespaces.own().id());
        let source_id = source.as_ref().map(|source| source.id());
        for netns in source.into_iter().chain(namespaces.each().filter(|netns| Some(netns.id()) != source_id)) {
            if !take(links) {
                budget.without_hooks.insert(netns.id());
            } else if rules.has_nft_tables(&netns) && !take(sockets) {
                budget.without_table.insert(netns.id());
            }
        }
        budget
    }

    /// What is not seen for want of descriptors.
    pub fn blind_spots(&self) -> Vec<String> {
        let losses = [
            (self.without_hooks.len(), "hooks and rules are unseen"),
            (self.without_table.len(), "nftables rules are inferred"),
        ];
        let note = |(count, what): (usize, &str)| {
            let plural = if count == 1 { "" } else { "s" };
            format!("in {count} namespace{plural}, {what}: {}", descriptors::too_few())
        };
        losses.into_iter().filter(|loss| loss.0 > 0).map(note).collect()
    }
}
