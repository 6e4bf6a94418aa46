//! What the probes share with user space and with each other: settings, counters, and access to maps.

#![allow(unsafe_code)]

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, LruHashMap};
use tracer_common::offsets::{ABSENT, Offsets};
use tracer_common::settings::{Counters, Settings};

#[unsafe(no_mangle)]
pub static SETTINGS: Settings = Settings::EMPTY;

#[map]
static COUNTERS: Array<Counters> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Reads a part of `SETTINGS`, which user space rewrites after the compiler has seen it.
#[inline(always)]
pub fn load<T: Copy>(setting: &T) -> T {
    // SAFETY: it comes from a reference.
    unsafe { core::ptr::read_volatile(setting) }
}

/// A field of [`Settings`].
macro_rules! setting {
    ($($path:ident).+) => { $crate::shared::load(&$crate::shared::SETTINGS.$($path).+) };
}

/// A kernel field's offset.
macro_rules! offset {
    ($name:ident) => {
        $crate::shared::checked(
            $crate::shared::setting!(offsets.$name),
            core::mem::offset_of!(tracer_common::offsets::Offsets, $name),
        )
    };
}

/// Tells the compiler that a required field is never absent, which leaves the verifier one branch fewer for each.
#[inline(always)]
pub fn checked(offset: u32, place: usize) -> u32 {
    // SAFETY: user space loads no probe if a required field is absent.
    unsafe { core::hint::assert_unchecked(place >= Offsets::REQUIRED_BYTES || offset != ABSENT) };
    offset
}

pub(crate) use {offset, setting};

#[inline(always)]
pub fn watching() -> bool {
    setting!(watch) != 0
}

/// Whether this is `watch --losses`, under which a flow's events go to its history until it loses a packet.
#[inline(always)]
pub fn only_losses() -> bool {
    setting!(history) != 0
}

/// Whether this is `top`, which is also `watch --losses` while it observes.
#[inline(always)]
pub fn is_top() -> bool {
    setting!(top) != 0
}

/// Adds to a number that other processors add to as well.
#[inline(always)]
pub fn add<T: Copy>(number: &mut T, amount: T) {
    use core::intrinsics::{AtomicOrdering, atomic_xadd};
    // SAFETY: it comes from a reference.
    unsafe { atomic_xadd::<T, T, { AtomicOrdering::Relaxed }>(number, amount) };
}

#[inline(always)]
pub fn count(which: impl FnOnce(&mut Counters) -> &mut u64) {
    if let Some(counters) = element(&COUNTERS, 0) {
        add(which(counters), 1);
    }
}

#[inline(always)]
pub fn count_lost() {
    count(|counters| &mut counters.lost);
}

#[inline(always)]
pub fn replacements() -> u64 {
    COUNTERS.get(0).map_or(0, |counters| counters.replacements)
}

/// An element of a map, to read and change in place.
#[inline(always)]
#[expect(clippy::mut_from_ref, reason = "the element is the kernel's memory, not part of the map's definition")]
pub fn entry<K, V>(map: &'static LruHashMap<K, V>, key: &K) -> Option<&'static mut V> {
    // SAFETY: the map is preallocated, so the memory stays valid, and every value is plain integers. A race with an
    // eviction can only misreport a packet, which user space notices by its headers.
    map.get_ptr_mut(key).map(|value| unsafe { &mut *value })
}

/// An element of an array, to read and change in place.
#[inline(always)]
#[expect(clippy::mut_from_ref, reason = "the element is the kernel's memory, not part of the map's definition")]
pub fn element<V>(map: &'static Array<V>, index: u32) -> Option<&'static mut V> {
    // SAFETY: it lives as long as the program, and is plain integers.
    map.get_ptr_mut(index).map(|value| unsafe { &mut *value })
}
