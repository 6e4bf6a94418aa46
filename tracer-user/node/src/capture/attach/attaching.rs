//! What the steps of attaching share.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;

use lasthop_model::{NetnsId, Record};

use crate::capture::annotate::Annotator;
use crate::capture::options::{Detail, Options};
use crate::capture::programs::{Link, Programs};
use crate::capture::trace_table::TracingSwitch;
use crate::inventory::Inventory;

pub struct Attaching<'a> {
    pub programs: &'a mut Programs,
    pub annotator: &'a mut Annotator,
    pub inventory: &'a mut Inventory,
    pub options: &'a Options,
    pub detail: &'a Detail,
    /// The kernel's function tracer is off.
    pub without_ftrace: bool,
    pub links: Vec<Link>,
    /// The links that take longest to remove.
    pub slow: Vec<OwnedFd>,
    /// The links that keep a namespace alive.
    pub pinning: BTreeMap<NetnsId, Vec<Link>>,
    pub switch: Option<TracingSwitch>,
    pub names: Vec<String>,
    /// The modules that could not be probed because they are not loaded.
    pub unloaded: BTreeSet<&'static str>,
}

/// The note for a kernel with [`Hazards::nft_tracing`](crate::kernel::hazards::Hazards::nft_tracing).
pub const UNSAFE_TRACING: &str = "nftables rules are inferred: kernels of this shape can crash as nftables tracing is \
     turned on; use a kernel update from 2023 or later, with BTF for its modules";

impl Attaching<'_> {
    /// Records something that this capture cannot see.
    pub fn blind(&mut self, what: String) {
        self.annotator.records.push(Record::Blind(what));
    }
}
