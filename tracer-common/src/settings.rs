//! What user space tells the probes before it loads them, and the counters that both can see afterwards.

use crate::filter::{MAX_TESTS, Test};
use crate::offsets::Offsets;

/// Read-only once loaded, so the verifier drops the code that a setting turns off.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub offsets: Offsets,
    /// 1 if `filter` selects flows; 0 if the traced processes' sockets do.
    pub watch: u32,
    /// How many events each processor's history holds: a power of two under `watch --losses`, and otherwise 0.
    pub history: u32,
    /// While this many bytes wait in the ring, `watch` sheds new flows, and no server's own flows are followed.
    pub busy_bytes: u32,
    /// On average, one new connection in this many nanoseconds is reported in detail, and the others in outline.
    pub detail_interval: u32,
    /// 1 if the `kfree_skb` tracepoint has a reason. Reading one that is not there fails the attach.
    pub drop_reasons: u32,
    /// One of [`nft_layout`].
    pub nft_layout: u32,
    /// The offset, within a rule, of the word that holds its handle.
    pub nft_rule_word: u32,
    /// 1 if the start of each packet's data is reported.
    pub payloads: u32,
    /// 1 if the kernel has the `sock_recv_length` tracepoint.
    pub socket_reads: u32,
    /// 1 on arm64, and 0 on x86-64.
    pub arm64: u32,
    /// The base 2 logarithm of the size of a page.
    pub page_bits: u32,
    /// 1 if ARP messages can open a flow.
    pub arp: u32,
    /// 1 if a multicast or a broadcast can be a loss.
    pub groups: u32,
    /// 1 if every packet of a flow goes to its history, however many come.
    pub exact: u32,
    /// 1 under `top`. Only the tripwire then runs the filter, and flows are opened by their keys.
    pub top: u32,
    /// 1 if the kernel's stack is reported at a drop.
    pub stacks: u32,
    /// 1 if each sighting's `buffer` is filled in.
    pub buffers: u32,
    pub filter_length: u32,
    pub filter: [Test; MAX_TESTS],
}

impl Settings {
    pub const EMPTY: Self = Self {
        offsets: Offsets::NONE,
        watch: 0,
        history: 0,
        busy_bytes: 0,
        detail_interval: 0,
        drop_reasons: 0,
        nft_layout: nft_layout::ARGUMENTS,
        nft_rule_word: 0,
        payloads: 0,
        socket_reads: 0,
        arm64: 0,
        page_bits: 12,
        arp: 0,
        groups: 0,
        exact: 0,
        top: 0,
        stacks: 0,
        buffers: 0,
        filter_length: 0,
        filter: [Test::NONE; MAX_TESTS],
    };
}

/// The arguments of `__nft_trace_packet`, which differ between kernels.
pub mod nft_layout {
    /// `(pkt, verdict, rule, info, type)`.
    pub const ARGUMENTS: u32 = 0;
    /// `(info, chain, type)`, with the rest in `info`.
    pub const INFO: u32 = 1;
    /// As `INFO`, on a kernel whose modules have no BTF. The first byte of `info` tells its two layouts apart.
    pub const INFO_WITHOUT_BTF: u32 = 2;
}

/// Mapped into user space, because a map lookup from there makes the kernel skip kprobes on that processor.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Counters {
    /// Events for which the ring buffer had no room.
    pub lost: u64,
    /// Grows as any legacy iptables table is replaced, which is how each change to one is made.
    pub replacements: u64,
    /// Flows that were not reported, because the ring buffer was filling up.
    pub shed: u64,
    /// Tuples that were learnt for reported flows. Each may push an older one out.
    pub learnt: u64,
    /// ARP and NDP frames about a next hop that were not followed, because too many came.
    pub unfollowed_lookups: u64,
}

/// For how many nanoseconds after a process has accepted or read a followed flow its own new flows are followed too.
pub const SERVING_NS: u64 = 5_000_000_000;
/// How many such flows are followed, for each time that it accepts or reads.
pub const ONWARD_FLOWS: u32 = 8;

/// As many connections may come at once and be reported in detail as `detail_interval` allows in this many nanoseconds.
pub const DETAIL_BURST_NS: u32 = 4_000_000_000;

/// How many tuples of reported flows are kept.
pub const TUPLES: u32 = 32_768;

/// A helper number that no kernel has. The loader makes each such call one of `bpf_rdonly_cast`, and puts a type's id
/// in place of this number as its second argument.
pub const CAST_CALL: u32 = 0x7fff_ca57;

/// Another such number. The loader replaces the call with the [`site`] that the program is loaded for.
pub const SITE_CALL: u32 = 0x7fff_517e;

/// What a program that serves several functions is told about each: a stage, and the argument that is the packet.
pub const fn site(stage: u8, argument: u8) -> u16 {
    u16::from_le_bytes([stage, argument])
}

const _: () = assert!(size_of::<Settings>() == size_of::<Offsets>() + 72 + MAX_TESTS * size_of::<Test>());
