//! What the probes share with user space and with each other: settings, counters, and access to maps.

#![allow(unsafe_code)]

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, LruHashMap};
use tracer_common::settings::{Counters, Settings};

#[unsafe(no_mangle)]
pub static SETTINGS: Settings = Settings::EMPTY;

#[map]
static COUNTERS: Array<Counters> = Array::with_max_entries(1, BPF_F_MMAPABLE);

/// Reads a part of `SETTINGS`, which user space rewrites after the compiler has seen it.
#[inline(always)]
pub fn load<T: Copy>(setting: &'static T) -> T {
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
        $crate::shared::setting!(offsets.$name)
    };
}

pub(crate) use {offset, setting};

#[inline(always)]
pub fn active() -> bool {
    COUNTERS.get(0).is_some_and(|counters| counters.active != 0)
}

#[inline(always)]
pub fn activate() {
    if let Some(counters) = COUNTERS.get_ptr_mut(0) {
        // SAFETY: the map's one element lives as long as the program, and every writer writes the same.
        unsafe { (*counters).active = 1 };
    }
}

#[inline(always)]
pub fn count_lost() {
    use core::intrinsics::{AtomicOrdering, atomic_xadd};
    if let Some(counters) = COUNTERS.get_ptr_mut(0) {
        // SAFETY: the map's one element lives as long as the program, and is aligned.
        unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(&raw mut (*counters).lost, 1) };
    }
}

#[inline(always)]
pub fn count_replacement() {
    use core::intrinsics::{AtomicOrdering, atomic_xadd};
    if let Some(counters) = COUNTERS.get_ptr_mut(0) {
        // SAFETY: the map's one element lives as long as the program, and is aligned.
        unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::Relaxed }>(&raw mut (*counters).replacements, 1) };
    }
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
