//! Headers that are not all in a buffer's linear part.
//!
//! Some drivers, such as gVNIC's, leave a whole packet in a page. GRO pulls in the headers that it knows, and the stack
//! pulls in each of the others only when it needs it. Until then the bytes behind the linear part are not the packet's.
//! So the start of such a packet is copied into one piece, and is read from there.

#![allow(unsafe_code)]

use aya_ebpf::macros::map;
use aya_ebpf::maps::PerCpuArray;

use crate::headers::TCP;
use crate::kernel::{Skb, address_of, field, read, read_bytes, read_into};
use crate::payload::first_page;
use crate::shared::offset;

/// The most bytes that are copied from each of the two parts. The verifier needs a mask for a bound.
const PART: usize = 0xff;
/// A probe can interrupt another on its processor. Each takes the copy that its buffer's address hashes to.
const COPY_BITS: u32 = 4;

#[map]
static JOINED: PerCpuArray<[u8; 2 * (PART + 1)]> = PerCpuArray::with_max_entries(1 << COPY_BITS, 0);

/// The start of a packet, in one piece.
#[derive(Clone, Copy)]
pub struct Start {
    pub address: u64,
    pub length: u64,
}

impl Start {
    /// Reading it gives zeros, which are no IP header.
    const UNREADABLE: Self = Self { address: 0, length: 0 };
}

/// The packet whose network header is at `header`: in place if its headers are all there, and otherwise as a copy.
#[inline(always)]
pub fn start(skb: Skb, header: u64) -> Start {
    let linear = skb.tail().wrapping_sub(header);
    if linear >= PART as u64 || !has_pages(skb) || holds_tcp_header(header, linear) {
        return Start { address: header, length: linear };
    }
    let slot = (skb.0 as u32).wrapping_mul(0x61c8_8647) >> (32 - COPY_BITS);
    // SAFETY: the value is this processor's, and is plain bytes.
    let Some(joined) = JOINED.get_ptr_mut(slot).map(|value| unsafe { &mut *value }) else { return Start::UNREADABLE };
    // A read that fails fills it with zeros.
    read_into(joined, 0);
    let first = copy(joined, header, linear);
    let (page, size) = first_page(skb);
    let second = copy(&mut joined[first..], page, size);
    // These lengths end before the transport header of IPv4, or of IPv6.
    if second == 0 && matches!(first, ..28 | 40) {
        return Start::UNREADABLE;
    }
    Start { address: address_of(joined), length: (first + second) as u64 }
}

/// How many bytes at `header` are the packet's. If it has no pages, its headers cannot be cut, and any number will do.
#[inline(always)]
pub fn linear_bytes(skb: Skb, header: u64) -> i64 {
    if has_pages(skb) { skb.tail().wrapping_sub(header).cast_signed() } else { i32::MAX.into() }
}

#[inline(always)]
fn has_pages(skb: Skb) -> bool {
    field::<u32>(skb.0, offset!(skb_data_len)) != 0
}

/// Whether it is plain TCP whose header is within `linear` bytes. Most buffers that have pages are such.
#[inline(always)]
fn holds_tcp_header(header: u64, linear: u64) -> bool {
    const SHORTEST: u64 = 20;
    let ip = match read::<[u8; 10]>(header) {
        [0x45, .., TCP] => 20,
        [0x60..=0x6f, _, _, _, _, _, TCP, ..] => 40,
        _ => return false,
    };
    linear >= ip + SHORTEST && linear >= ip + u64::from(read::<u8>(header + ip + 12) >> 4) * 4
}

/// Copies up to [`PART`] bytes, and returns how many.
#[inline(always)]
fn copy(to: &mut [u8], address: u64, available: u64) -> usize {
    // The compiler would leave out the masks, which the verifier needs.
    let count = core::hint::black_box(available.min(PART as u64)) as usize & PART;
    let copied = to.get_mut(..count).is_some_and(|to| read_bytes(to, address));
    core::hint::black_box(if copied { count } else { 0 }) & PART
}
