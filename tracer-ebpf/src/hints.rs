//! Tables that say in a few instructions that a packet is of no interest, where a map takes hundreds.
//!
//! Like a Bloom filter, a hint can be a false positive, which costs only time, but never a false negative.

#![allow(unsafe_code)]

use crate::kernel::{Ids, Skb, now};
use crate::shared::add;

const BUFFER_BITS: u32 = 14;
const SITE_BITS: u32 = 11;
const TASK_BITS: u32 = 11;
const NEXT_HOP_BITS: u32 = 12;
const KEY_BITS: u32 = 10;

/// What is known of the background flows whose ports hash to a slot. 0 means that there has been none.
pub mod background {
    pub const KNOWN: u8 = 1;
    /// The last one sent so many packets that they are looked at only where they enter this kernel.
    pub const QUIET: u8 = 2;
}

#[repr(C)]
struct Hints {
    /// When there was last something new to follow, and up to when user space is done with all of that.
    stirred: u64,
    settled: u64,
    /// Not 0 while nftables' tracing may be off.
    rules_unprobed: u64,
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
    /// Under `top`: the keys of the flows to follow, and the sites whose drops are no loss. A key may push another out.
    wanted: [u32; 1 << KEY_BITS],
    harmless: [u32; 1 << KEY_BITS],
    /// Whether a reported flow has had ports that hash to this slot, and one of [`background`].
    ports: [[u8; 2]; 1 << 16],
}

#[unsafe(no_mangle)]
static mut HINTS: Hints = Hints {
    stirred: 0,
    settled: 0,
    rules_unprobed: 0,
    wanted: [0; 1 << KEY_BITS],
    harmless: [0; 1 << KEY_BITS],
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

/// Whether any flow may be followed, or any traced process has a socket.
#[inline(always)]
pub fn active() -> bool {
    hints().stirred != hints().settled
}

#[inline(always)]
pub fn activate() {
    if !active() {
        stir();
    }
}

/// As [`activate`], and no [`rest`] for an earlier time undoes it.
#[inline(always)]
pub fn stir() {
    hints().stirred = now();
}

/// Ends [`active`], unless [`stir`] has been called since that time.
#[inline(always)]
pub fn rest(time: u64) {
    let stirred = crate::shared::load(&hints().stirred);
    if stirred <= time {
        hints().settled = stirred;
    }
}

#[inline(always)]
pub fn rules_unprobed() -> &'static mut u64 {
    &mut hints().rules_unprobed
}

/// The slot that holds this key, if the key is wanted.
#[inline(always)]
pub fn wanted(key: u32) -> &'static mut u32 {
    &mut hints().wanted[slot(key.into(), KEY_BITS)]
}

/// The slot that holds this site, if its drops are no loss.
#[inline(always)]
pub fn harmless(site: u32) -> &'static mut u32 {
    &mut hints().harmless[slot(site.into(), KEY_BITS)]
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

/// Whether a reported flow may have these ports, and one of [`background`] if another may.
#[inline(always)]
pub fn may_be_known(both: [u32; 2]) -> (bool, u8) {
    let [reported, background] = *ports(both);
    (reported != 0, background)
}

#[inline(always)]
pub fn set_quiet(both: [u32; 2], quiet: bool) {
    ports(both)[1] = if quiet { background::QUIET } else { background::KNOWN };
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
