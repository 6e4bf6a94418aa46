//! Legacy iptables rules, from their counters.
//!
//! A match calls no function, but it raises its entry's counter on this processor. So the counters are sampled as a
//! followed packet enters a table, and again when the table returns or the next packet enters one, whichever is
//! first. That next packet may be a REJECT's answer or an interrupt's, and its matches must not be counted. User
//! space believes the difference only if it is exactly one walk through the table.
//!
//! An entry's layout is fixed, since user space shares it. A table's comes from BTF, if `x_tables` has any.

#![allow(unsafe_code)]

use aya_ebpf::macros::{kprobe, kretprobe, map};
use aya_ebpf::maps::{LruHashMap, PerCpuArray};
use aya_ebpf::programs::{ProbeContext, RetProbeContext};
use tracer_common::event::{LEGACY_ENTRIES, LegacyEvent, kind, stage};

use crate::hints::active;
use crate::kernel::{Device, Skb, Task, address_of, fetch, field, read, read_into};
use crate::packets::reported;
use crate::place::Place;
use crate::registers::{argument, result};
use crate::shared::{count, entry, offset, replacements};
use crate::{emit, ring};

/// In an IPv4 and an IPv6 entry: its length, and the address of its counter.
const ENTRY_FIELDS: [(u64, u64); 2] = [(90, 96), (142, 152)];
const INET6: u8 = 10;

/// Counters are allocated in the entries' order, in aligned blocks of this many.
const BLOCK: usize = 256;
const BLOCK_BYTES: u64 = 4096;
const BLOCKS: usize = LEGACY_ENTRIES / BLOCK;

/// Where the entries lie whose counters begin a block. Finding them takes a pass over the whole table.
#[repr(C)]
#[derive(Clone, Copy)]
struct Starts {
    /// The table's size and number of entries.
    shape: [u32; 2],
    offsets: [u32; BLOCKS],
}

#[repr(C)]
struct Sampling {
    /// The task that is in the table, or 0 if no sample is open.
    task: u64,
    blocks: [u64; BLOCKS],
    /// One block: each counter's packets, then its bytes.
    counters: [[u64; 2]; BLOCK],
    starts: Starts,
    event: LegacyEvent,
    /// These follow the event directly, in the ring too.
    counts: [[u8; BLOCK]; BLOCKS],
}

#[map]
static SAMPLING: PerCpuArray<Sampling> = PerCpuArray::with_max_entries(1, 0);
#[map]
static STARTS: LruHashMap<u64, Starts> = LruHashMap::with_max_entries(1024, 0);

#[inline(always)]
fn sampling() -> Option<&'static mut Sampling> {
    // SAFETY: the value is this processor's and is plain integers, and kprobe programs do not interrupt each other.
    SAMPLING.get_ptr_mut(0).map(|value| unsafe { &mut *value })
}

/// What this processor adds to a per-processor address. Our own map shows it, with no need for a kernel symbol.
#[inline(always)]
fn processor_offset(sampling: &Sampling) -> u64 {
    address_of(sampling).wrapping_sub(field(address_of(&raw const SAMPLING), offset!(array_values)))
}

/// Finds this processor's counters. False if they are not where they should be.
#[inline(always)]
fn locate(sampling: &mut Sampling, info: u64) -> bool {
    let (length, counter) = if sampling.event.family == INET6 { ENTRY_FIELDS[1] } else { ENTRY_FIELDS[0] };
    let (entries, shape) = (info + u64::from(offset!(xt_info_entries)), [sampling.event.size, sampling.event.entries]);
    if entry(&STARTS, &info).is_none_or(|known| known.shape[0] != shape[0] || known.shape[1] != shape[1]) {
        let mut at = entries + length;
        for block in 1..BLOCKS {
            if block * BLOCK >= sampling.event.entries as usize {
                break;
            }
            for _ in 0..BLOCK / 16 {
                for _ in 0..16 {
                    at += u64::from(fetch::<u16>(at));
                }
            }
            sampling.starts.offsets[block] = (at - entries - length) as u32;
        }
        sampling.starts.shape = shape;
        let _ = STARTS.insert(info, &sampling.starts, 0);
    }
    let Some(starts) = entry(&STARTS, &info) else { return false };
    let offset = processor_offset(sampling);
    for block in 0..BLOCKS {
        if block * BLOCK >= sampling.event.entries as usize {
            break;
        }
        let address: u64 = fetch(entries + u64::from(starts.offsets[block]) + counter);
        if address == 0 || !address.is_multiple_of(BLOCK_BYTES) {
            // Another table now has the address and the shape of one that is gone.
            let _ = STARTS.remove(info);
            return false;
        }
        sampling.blocks[block] = address.wrapping_add(offset);
    }
    true
}

/// Keeps the lowest byte of each entry's packet count, or what that has grown by.
#[inline(always)]
fn sample(sampling: &mut Sampling, difference: bool) {
    for block in 0..BLOCKS {
        if block * BLOCK >= sampling.event.entries as usize {
            break;
        }
        read_into(&mut sampling.counters, sampling.blocks[block]);
        for group in 0..BLOCK / 16 {
            for index in 0..16 {
                let (count, now) =
                    (&mut sampling.counts[block][16 * group + index], sampling.counters[16 * group + index][0]);
                *count = if difference { (now as u8).wrapping_sub(*count) } else { now as u8 };
            }
        }
    }
}

/// Sends the event, with this many counts.
#[inline(always)]
fn send(sampling: &Sampling, counts: usize) {
    let start = (&raw const *sampling).cast::<u8>().wrapping_add(core::mem::offset_of!(Sampling, event));
    // SAFETY: the counts follow the event, and both are plain integers without padding.
    ring::bytes(unsafe { core::slice::from_raw_parts(start, size_of::<LegacyEvent>() + counts.min(LEGACY_ENTRIES)) });
}

#[inline(always)]
fn close(sampling: &mut Sampling) {
    // Any other task has come here while ours was preempted or has moved, so the counts may not be ours.
    let ours = core::mem::take(&mut sampling.task) == Task::current().0 && sampling.event.generation == replacements();
    if ours {
        sample(sampling, true);
        send(sampling, sampling.event.entries as usize);
    } else {
        send(sampling, 0);
    }
}

#[inline(always)]
fn open(sampling: &mut Sampling, context: &ProbeContext) -> Option<()> {
    // The arguments are (table, skb, state), and before 5.16 (skb, state, table).
    let arguments: [u64; 3] = [argument(context, 0), argument(context, 1), argument(context, 2)];
    let ([table, skb, state], packet) = match reported(Skb(arguments[1])) {
        Some(packet) => (arguments, packet),
        None => ([arguments[2], arguments[0], arguments[1]], reported(Skb(arguments[0]))?),
    };
    let event = &mut sampling.event;
    let mut place = Place::new(stage::RULE, Device::NONE);
    place.namespace = packet.namespace;
    emit::describe(&mut event.sighting, Skb(skb), packet, &place);
    (event.sighting.kind, event.generation, event.dropped) = (kind::LEGACY, replacements(), 0);
    (event.family, event.hook) = (field(state, offset!(hook_family)), field(state, offset!(hook_number)));
    read_into(&mut event.table, table + u64::from(offset!(xt_table_name)));
    let info: u64 = read(table + u64::from(offset!(xt_table_info)));
    read_into(&mut event.size, info);
    read_into(&mut event.entries, info + 4);

    if event.entries as usize <= LEGACY_ENTRIES && locate(sampling, info) {
        sample(sampling, false);
        sampling.task = Task::current().0;
    } else {
        send(sampling, 0);
    }
    Some(())
}

#[kprobe]
pub fn lasthop_xt(context: ProbeContext) -> u32 {
    if active()
        && let Some(sampling) = sampling()
    {
        if sampling.task != 0 {
            close(sampling);
        }
        open(sampling, &context);
    }
    0
}

#[kretprobe]
pub fn lasthop_xt_end(context: RetProbeContext) -> u32 {
    if let Some(sampling) = sampling().filter(|sampling| sampling.task != 0) {
        sampling.event.dropped = u8::from(result(&context) as u8 == 0 && sampling.task == Task::current().0);
        close(sampling);
    }
    0
}

// The entry to `xt_replace_table` and its return both raise the count. So a count that is the same before and after
// a sample proves that no table was replaced in between.

#[kprobe]
pub fn lasthop_swap(_: ProbeContext) -> u32 {
    count(|counters| &mut counters.replacements);
    0
}

#[kretprobe]
pub fn lasthop_swapped(_: RetProbeContext) -> u32 {
    count(|counters| &mut counters.replacements);
    0
}
