//! Under `watch --losses`, the last events of each flow that has lost nothing yet.
//!
//! Each processor uses its own part of one array as a circular buffer. An event holds the index of the one before it
//! in its flow. So a flow's history is a linked list, which ends at the first event that has been overwritten.

#![allow(unsafe_code)]

use aya_ebpf::helpers::generated::bpf_get_smp_processor_id;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, PerCpuArray};
use tracer_common::event::{Recalled, RuleEvent, Sighting, flag, kind};

use crate::ring;
use crate::shared::{element, setting};

/// The most events that are recalled. A packet makes about 100 on its way through two nodes.
const DEPTH: usize = 256;

/// Events that begin with a sighting, and are no larger than a rule's.
pub trait Event: 'static {}
impl Event for Sighting {}
impl Event for RuleEvent {}

#[repr(C)]
struct Slot {
    /// The index of the flow's previous event, counted from 1. 0 if there is none.
    previous: u64,
    event: RuleEvent,
}

/// User space gives it its size.
#[map]
static HISTORY: Array<Slot> = Array::with_max_entries(1, 0);
#[map]
static WRITTEN: PerCpuArray<u32> = PerCpuArray::with_max_entries(1, 0);

/// Lets `fill` write a flow's next event, and sets `latest` to its index.
#[inline(always)]
pub fn add<T: Event>(latest: &mut u32, fill: impl FnOnce(&mut T)) {
    let Some(written) = WRITTEN.get_ptr_mut(0) else { return };
    // SAFETY: the count is this processor's, and the helper takes nothing. A probe that interrupts the addition
    // gets the same slot, and its flow's history then ends there.
    let index = unsafe {
        *written = (*written).wrapping_add(1);
        (*written & (setting!(history) - 1)) + bpf_get_smp_processor_id() * setting!(history)
    };
    let Some(slot) = element(&HISTORY, index) else { return };
    slot.previous = core::mem::replace(latest, index + 1).into();
    // SAFETY: a `T` fits there, and is plain integers.
    fill(unsafe { &mut *(&raw mut slot.event).cast::<T>() });
    slot.event.sighting.flags |= flag::RECALLED;
}

/// Reports what is left of a flow's history, latest first.
#[inline(always)]
pub fn recall(flow: u64, latest: u32) {
    let (mut place, mut time) = (latest, u64::MAX);
    for _ in 0..DEPTH {
        let Some(slot) = element(&HISTORY, place.wrapping_sub(1)) else { break };
        let sighting = &slot.event.sighting;
        if sighting.flow != flow || sighting.time > time {
            break;
        }
        (place, time) = (slot.previous as u32, sighting.time);
        let length = if sighting.kind == kind::RULE { size_of::<RuleEvent>() } else { size_of::<Sighting>() };
        // SAFETY: the slot has that many bytes of plain integers.
        ring::bytes(unsafe { core::slice::from_raw_parts((&raw const slot.event).cast(), length) });
    }
    ring::event(|end: &mut Recalled| (end.kind, end.whole, end.flow) = (kind::RECALLED, u8::from(place == 0), flow));
}
