//! Which packets open a flow: those of the traced processes' sockets, or those that match the filter.

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use tracer_common::filter::{self, MAX_TESTS, Test};

use crate::headers::{ACK, Layer, MAPPED, SYN, TCP, Tuple};
use crate::kernel::Skb;
use crate::shared::{SETTINGS, entry, load, setting};

/// The sockets that traced processes have connected or sent from, by inode. 1 if the last address that one
/// was given came from `connect`.
#[map]
pub static SOCKETS: LruHashMap<u64, u8> = LruHashMap::with_max_entries(8192, 0);

/// The inode of the traced socket whose flow this packet opens, or 0.
///
/// The current task cannot say: other flows' packets are handled in softirqs on top of it.
#[inline(always)]
pub fn opening_socket(skb: Skb, layer: &Layer) -> u64 {
    if layer.tuple.protocol == u32::from(TCP) && layer.tcp_flags & (SYN | ACK) != SYN {
        return 0;
    }
    let inode = skb.sock().inode();
    if inode != 0 && entry(&SOCKETS, &inode).is_some() { inode } else { 0 }
}

/// What a filter can ask of a packet.
pub trait Fields {
    fn is_ipv4(&self) -> bool;
    fn protocol(&self) -> u32;
    fn ports(&self) -> [u32; 2];
    fn source(&self) -> [u32; 4];
    fn destination(&self) -> [u32; 4];
}

impl Fields for Tuple {
    #[inline(always)]
    fn is_ipv4(&self) -> bool {
        self.source[0] | self.source[1] == 0 && self.source[2] == MAPPED
    }

    #[inline(always)]
    fn protocol(&self) -> u32 {
        self.protocol
    }

    #[inline(always)]
    fn ports(&self) -> [u32; 2] {
        [self.source_port, self.destination_port]
    }

    #[inline(always)]
    fn source(&self) -> [u32; 4] {
        self.source
    }

    #[inline(always)]
    fn destination(&self) -> [u32; 4] {
        self.destination
    }
}

#[inline(always)]
fn masked_equal(address: &[u32; 4], test: &'static Test) -> bool {
    (0..4).fold(0, |differences, word| {
        differences | ((address[word] & load(&test.mask[word])) ^ load(&test.address[word]))
    }) == 0
}

#[inline(always)]
fn passes(test: &'static Test, packet: &impl Fields, has_ports: bool) -> bool {
    let (low, high) = (u32::from(load(&test.low)), u32::from(load(&test.high)));
    match load(&test.kind) {
        filter::VERSION => packet.is_ipv4() == (low == 4),
        filter::PROTOCOL => packet.protocol() == low,
        filter::SOURCE_PORT => has_ports && (low..=high).contains(&packet.ports()[0]),
        filter::DESTINATION_PORT => has_ports && (low..=high).contains(&packet.ports()[1]),
        filter::SOURCE => masked_equal(&packet.source(), test),
        filter::DESTINATION => masked_equal(&packet.destination(), test),
        _ => false,
    }
}

/// Runs the filter. Its tests are constants to the verifier, which so checks only the paths that they allow.
#[inline(always)]
pub fn matches_filter(packet: &impl Fields, has_ports: bool) -> bool {
    if setting!(filter_length) == 0 {
        return true;
    }
    let mut next = 0;
    for _ in 0..MAX_TESTS {
        let Some(test) = SETTINGS.filter.get(usize::from(next)) else { break };
        next = if passes(test, packet, has_ports) { load(&test.on_true) } else { load(&test.on_false) };
    }
    next == filter::ACCEPT
}
