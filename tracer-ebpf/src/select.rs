//! Which packets open a flow: those of the traced processes' sockets, those that match the filter, or under `top`
//! those that resemble a lost one.

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use tracer_common::matching::{self, ETHERNET_HEADER, Packet};

use crate::headers::{ACK, Layer, Role, SYN, TCP, fold, mix};
use crate::hints;
use crate::kernel::{Skb, field, read};
use crate::shared::{SETTINGS, entry, offset, setting};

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

#[inline(always)]
pub fn matches_filter(packet: &impl Packet) -> bool {
    setting!(filter_length) == 0 || matching::matches(&SETTINGS.filter, packet)
}

/// The key of the flows of one protocol that have this address at either end. No key is 0.
#[inline(always)]
pub fn address_key(protocol: u32, address: &[u32; 4]) -> u32 {
    mix(mix(0, protocol), fold(address)) | 1
}

/// The key of a TCP segment and its retransmissions, which NAT does not change. The number is in network order.
#[inline(always)]
pub fn segment_key(sequence: u32) -> u32 {
    mix(0, sequence) | 1
}

#[inline(always)]
pub fn is_wanted(key: u32) -> bool {
    *hints::wanted(key) == key
}

/// Whether `top` wants this packet's flow. It has no branch, to spare the verifier.
#[inline(always)]
pub fn resembles_a_loss(protocol: u32, source: &[u32; 4], destination: &[u32; 4], sequence: u32) -> bool {
    let misses = |key: u32| u64::from(*hints::wanted(key) ^ key);
    let [first, second, third] = [
        misses(address_key(protocol, source)),
        misses(address_key(protocol, destination)),
        misses(segment_key(sequence)),
    ];
    (first.wrapping_sub(1) | second.wrapping_sub(1) | third.wrapping_sub(1)).cast_signed() < 0
}

/// Whether nobody in particular was expected to take the packet, so that its end is no loss.
#[inline(always)]
pub fn is_chatter(skb: Skb, own: &Layer) -> bool {
    const TO_ALL: u8 = 1;
    const TO_A_GROUP: u8 = 2;
    const BROADCAST_ROUTE: u16 = 3;
    let by_its_route = own.tuple.is_ipv4() && field::<u16>(skb.route(), offset!(rt_type)) == BROADCAST_ROUTE;
    // The kernel notes whom a frame is for only when it arrives. On its way out, its data begin with that address.
    let is_framed = skb.network_header(false).wrapping_sub(skb.data()) == ETHERNET_HEADER.into();
    let leaves_for_a_group = is_framed && read::<u8>(skb.data()) & 1 == 1;
    let is_for_many = leaves_for_a_group || matches!(skb.addressed(), TO_ALL | TO_A_GROUP);
    let by_its_frame = own.tuple.protocol != u32::from(TCP) && is_for_many;
    setting!(groups) == 0 && (own.tuple.is_for_a_group() || own.role == Role::Lookup || by_its_route || by_its_frame)
}
