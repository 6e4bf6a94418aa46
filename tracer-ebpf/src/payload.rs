//! Copies the start of a packet's data, in which user space looks for an HTTP status, a DNS code or a TLS alert.
//!
//! TCP keeps its data in pages, outside the buffer's linear part, and a tracing program has no helper that reads those.
//! But the kernel maps all memory at a fixed distance from its `struct page`s, so one number turns a page into an
//! address. That number differs between kernels and boots, and the symbols that hold it may be hidden; [`find_pages`] finds it.

#![allow(unsafe_code)]

use tracer_common::event::{PAYLOAD_BYTES, Payload, flag, kind};

use crate::headers::{Layer, Role, TCP, UDP};
use crate::kernel::{Skb, Task, fetch, field, now, read, read_bytes};
use crate::packets::Packet;
use crate::ring;
use crate::shared::{offset, setting};

const STRUCT_PAGE_BITS: u32 = 6;
const UDP_HEADER: u32 = 8;
const TCP_HEADER: u32 = 20;

/// A page's address, less the [`scaled`] address of its `struct page`. 0 until it has been found.
#[unsafe(no_mangle)]
static mut PAGE_BASE: u64 = 0;

#[inline(always)]
fn page_base() -> &'static mut u64 {
    // SAFETY: it is one integer, which is written before any probe that reads it is attached.
    unsafe { &mut *core::ptr::addr_of_mut!(PAGE_BASE) }
}

/// The address of a `struct page`, times how much larger a page is.
#[inline(always)]
fn scaled(page: u64) -> u64 {
    page << ((setting!(page_bits) - STRUCT_PAGE_BITS) & 63)
}

/// Tries one value for [`PAGE_BASE`], and keeps it if it is right. `pipe` holds the eight bytes of `proof`.
///
/// On arm64 `guess` is that value, since a kernel has only a few that it can be built with.
#[inline(always)]
pub fn find_pages(pipe: u32, proof: u64, guess: u64) -> bool {
    let buffers: u64 = field(field(Task::current().file(pipe), offset!(file_private)), offset!(pipe_buffers));
    let page: u64 = field(buffers, offset!(pipe_buffer_page));
    let base = if setting!(arm64) == 0 { randomised_base(page, guess) } else { guess };
    let found = base != 0 && fetch::<u64>(scaled(page).wrapping_add(base)) == proof;
    *page_base() = if found { base } else { 0 };
    found
}

/// The value for [`PAGE_BASE`] on x86-64, or 0 if `step` is wrong.
///
/// KASLR moves memory and the `struct page`s by whole gigabytes. So the `struct page` of our own page table is known
/// but for its gigabyte, which is `step` from that of `page`. The right one points back at our `mm_struct`.
/// Until then only `struct page`s are read, since a read of memory that a confidential guest has not accepted kills it.
#[inline(always)]
fn randomised_base(page: u64, step: u64) -> u64 {
    const PAGE: u64 = 4096;
    const PAGE_TO_STRUCT: u64 = PAGE >> STRUCT_PAGE_BITS;
    const GIGABYTE: u64 = 1 << 30;
    const ITS_STRUCTS: u64 = GIGABYTE / PAGE_TO_STRUCT;
    let mm: u64 = field(Task::current().0, offset!(task_mm));
    let table = field::<u64>(mm, offset!(mm_page_table)) & !(PAGE - 1);
    let gigabyte = (page & !(ITS_STRUCTS - 1)).wrapping_add(step.wrapping_mul(ITS_STRUCTS));
    let candidate = gigabyte + table % GIGABYTE / PAGE_TO_STRUCT;
    if mm == 0 || field::<u64>(candidate, offset!(page_table_owner)) != mm {
        return 0;
    }
    table.wrapping_sub(scaled(candidate))
}

/// Reports the start of the data of the packet whose own header is `layer`, if it has any.
#[inline(always)]
pub fn report(skb: Skb, packet: &Packet, layer: &Layer) {
    let protocol = layer.tuple.protocol as u8;
    if layer.role != Role::Plain || !matches!(protocol, TCP | UDP) {
        return;
    }
    let [_, seq, ack, control]: [u32; 4] = read(layer.next);
    let header = if protocol == TCP { (u32::from_be(control) >> 28) * 4 } else { UDP_HEADER };
    let start = layer.next + u64::from(header);
    let (length, linear) = (u32::from(layer.length).wrapping_sub(header), skb.tail().wrapping_sub(start));
    // If the header itself is in a page, `control` is not the packet's.
    if length.cast_signed() <= 0 || linear.cast_signed() < 0 || (protocol == TCP && header < TCP_HEADER) {
        return;
    }
    ring::event(
        #[inline(always)]
        |event: &mut Payload| {
            (event.kind, event.flags, event.protocol) = (kind::PAYLOAD, packet.flags & flag::REPLY, protocol);
            (event.time, event.flow, event.fingerprint) = (now(), packet.flow, packet.fingerprint);
            (event.seq, event.ack, event.length) = (u32::from_be(seq), u32::from_be(ack), length);
            let copied = copy(&mut event.bytes, start, linear);
            event.captured = copied as u32;
            if copied as u64 == linear {
                let (address, size) = first_page(skb);
                // The compiler would use `linear` here, whose bound the verifier does not know.
                let behind = core::hint::black_box(copied) & PAYLOAD_BYTES;
                event.captured += copy(&mut event.bytes[behind..], address, size) as u32;
            }
        },
    );
}

/// Copies up to [`PAYLOAD_BYTES`], and returns how many.
#[inline(always)]
fn copy(to: &mut [u8], address: u64, available: u64) -> usize {
    // The compiler would leave out the mask, which the verifier needs.
    let count = core::hint::black_box(available.min(PAYLOAD_BYTES as u64)) as usize & PAYLOAD_BYTES;
    let copied = to.get_mut(..count).is_some_and(|to| read_bytes(to, address));
    core::hint::black_box(if copied { count } else { 0 }) & PAYLOAD_BYTES
}

/// The address and size of the data in the buffer's first page. The size is 0 if there is none that can be read.
#[inline(always)]
pub fn first_page(skb: Skb) -> (u64, u64) {
    // Memory on a device, such as a GPU, is marked so. It has no address.
    const NOT_A_PAGE: u64 = 1;
    let (info, base) = (skb.shared_info(), *page_base());
    // Each kernel's `skb_frag_t` is a page, a size and an offset.
    let [page, size_and_offset]: [u64; 2] = field(info, offset!(shinfo_frags));
    if base == 0 || field::<u8>(info, offset!(shinfo_frag_count)) == 0 || page & NOT_A_PAGE != 0 {
        return (0, 0);
    }
    let address = scaled(page).wrapping_add(base).wrapping_add(size_and_offset >> 32);
    (address, u64::from(size_and_offset as u32))
}
