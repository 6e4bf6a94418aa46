//! What a capture is to follow, and by which means.

use lasthop_rules::filter::Filter;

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
