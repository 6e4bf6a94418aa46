//! What a capture is to follow, and by which means.

use lasthop_rules::filter::Filter;

use super::payload::Payloads;
use crate::inventory::netns::Netns;

#[derive(Clone, Debug)]
pub struct Options {
    /// Selects the flows of `watch`. Without it, the flows are those of the traced threads and their children.
    pub filter: Option<Filter>,
    /// Report a flow that the filter selects only once it has lost a packet.
    pub losses: bool,
    /// Where the traced process starts.
    pub source: Option<Netns>,
    /// Add no nftables table to the node's namespaces.
    pub read_only: bool,
    pub no_kprobes: bool,
    /// Use hook programs even where removing them drops the packets that wait in an NFQUEUE.
    pub despite_nfqueue: bool,
    pub kernel_btf: Option<std::path::PathBuf>,
    /// Other nodes share this kernel, and what happens in them is left out.
    pub own_node: bool,
    /// The ring buffer's size, a power of two.
    pub ring_bytes: u32,
}

/// How much is reported of the flows that are followed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Detail {
    pub payloads: Payloads,
    /// For how many new TCP connections a second a watch reports every hop. It outlines the others' later segments.
    pub rate: u32,
    /// A watch observes the rules of every packet, and under `losses` remembers the way of each, whatever that costs.
    pub exact: bool,
    /// Record the kernel's stack at each drop.
    pub stacks: bool,
    /// Record more fields of each `sk_buff`.
    pub buffers: bool,
    /// Names or globs of further kernel functions to report packets at.
    pub functions: Vec<String>,
}

impl Detail {
    pub const DEFAULT_RATE: u32 = 20;

    /// The nanoseconds between two such connections. For a rate of 0 that is longer than any burst may last.
    pub(super) fn interval(&self) -> u32 {
        1_000_000_000_u32.checked_div(self.rate).unwrap_or(u32::MAX)
    }
}

impl Default for Detail {
    fn default() -> Self {
        let (stacks, buffers, functions) = Default::default();
        Self { payloads: Payloads::Read, rate: Self::DEFAULT_RATE, exact: true, stacks, buffers, functions }
    }
}
