//! Tables that say in a few instructions that a packet is of no interest, where a map takes hundreds.
//!
//! Like a Bloom filter, a hint can be a false positive, which costs only time, but never a false negative.

#![allow(unsafe_code)]

use crate::kernel::{Ids, Skb};
use crate::shared::add;

const BUFFER_BITS: u32 = 14;
const SITE_BITS: u32 = 11;
const TASK_BITS: u32 = 11;
const NEXT_HOP_BITS: u32 = 12;

#[repr(C)]
struct Hints {
    /// Not 0 once any flow is followed, or any traced process has a socket.
    active: u64,
    /// Not 0 once any process has served a followed flow.
    has_servers: u64,
    /// Not 0 if a process whose id hashes to this slot may be serving a followed flow.
    servers: [u8; 1 << TASK_BITS],
    /// When a process whose id hashes to this slot last read from a flow that is not followed.
    other_reads: [u64; 1 << TASK_BITS],
    /// Each probed function's address, with its `settings::site` in the upper 16 bits.
    sites: [u64; 1 << SITE_BITS],
    /// How many followed buffers have an address that hashes to this slot.
    buffers: [u32; 1 << BUFFER_BITS],
    /// The last 32 bits of the latest next hop of a followed packet that hashes to this slot.
    next_hops: [u32; 1 << NEXT_HOP_BITS],
    /// Whether a reported flow, and a background one, has had ports that hash to this slot.
    ports: [[u8; 2]; 1 << 16],
}

#[unsafe(no_mangle)]
static mut HINTS: Hints = Hints {
    active: 0,
    has_servers: 0,
    servers: [0; 1 << TASK_BITS],
    other_reads: [0; 1 << TASK_BITS],
    sites: [0; 1 << SITE_BITS],
    buffers: [0; 1 << BUFFER_BITS],
    next_hops: [0; 1 << NEXT_HOP_BITS],
    ports: [[0; 2]; 1 << 16],
};

#[inline(always)]
fn hints() -> &'static mut Hints {
    // SAFETY: it is plain integers, each written whole or added to atomically, and no reference outlives one access.
    unsafe { &mut *core::ptr::addr_of_mut!(HINTS) }
}

#[inline(always)]
fn slot(address: u64, bits: u32) -> usize {
    (address.wrapping_mul(0x61c8_8647) >> (32 - bits)) as usize & ((1 << bits) - 1)
}

#[inline(always)]
pub fn active() -> bool {
    hints().active != 0
}

#[inline(always)]
pub fn activate() {
    if !active() {
        hints().active = 1;
    }
}

#[inline(always)]
pub fn may_be_followed(skb: Skb) -> bool {
    hints().buffers[slot(skb.0, BUFFER_BITS)] != 0
}

#[inline(always)]
pub fn count_buffer(skb: Skb, change: i32) {
    add(&mut hints().buffers[slot(skb.0, BUFFER_BITS)], change.cast_unsigned());
}

/// The slot for a pair of ports, which is the same for both directions.
#[inline(always)]
fn ports([source, destination]: [u32; 2]) -> &'static mut [u8; 2] {
    // The compiler knows that ports have 16 bits and would leave out the mask, which the verifier needs.
    &mut hints().ports[core::hint::black_box(u64::from(source ^ destination)) as usize & 0xffff]
}

/// Whether a reported flow, and a background one, may have these ports.
#[inline(always)]
pub fn may_be_known(both: [u32; 2]) -> [bool; 2] {
    let [reported, background] = *ports(both);
    [reported != 0, background != 0]
}

#[inline(always)]
pub fn note_ports(both: [u32; 2], background: bool) {
    ports(both)[usize::from(background)] = 1;
}

/// Unlike the other hints, it can be forgotten, if only until the packet is sent again.
#[inline(always)]
pub fn note_next_hop(last_word: u32) {
    hints().next_hops[slot(last_word.into(), NEXT_HOP_BITS)] = last_word;
}

#[inline(always)]
pub fn may_be_next_hop(last_word: u32) -> bool {
    last_word != 0 && hints().next_hops[slot(last_word.into(), NEXT_HOP_BITS)] == last_word
}

#[inline(always)]
pub fn has_servers() -> bool {
    hints().has_servers != 0
}

#[inline(always)]
pub fn may_serve(process: u32) -> bool {
    hints().servers[slot(process.into(), TASK_BITS)] != 0
}

/// Clearing a slot that two servers share costs the other its onward flows, until it next reads.
#[inline(always)]
pub fn set_serves(process: u32, serves: bool) {
    (hints().has_servers, hints().servers[slot(process.into(), TASK_BITS)]) = (1, serves.into());
}

#[inline(always)]
pub fn last_other_read(ids: Ids) -> &'static mut u64 {
    &mut hints().other_reads[slot(ids.process.into(), TASK_BITS)]
}

/// Caches the result of `find` for the function at this address.
#[inline(always)]
pub fn site(address: u64, find: impl FnOnce() -> u16) -> u16 {
    let place = &mut hints().sites[slot(address, SITE_BITS)];
    let mut known = *place;
    if (known ^ address) << 16 != 0 {
        known = u64::from(find()) << 48 | address << 16 >> 16;
        *place = known;
    }
    (known >> 48) as u16
}
