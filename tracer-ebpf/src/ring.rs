//! The ring buffer, through which events reach user space.

use aya_ebpf::bindings::BPF_RB_AVAIL_DATA;
use aya_ebpf::macros::map;
use aya_ebpf::maps::RingBuf;

use crate::shared::{count_lost, setting};

#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(4 << 20, 0);

/// Lets `fill` write an event in place, or counts it as lost.
#[inline(always)]
pub fn event<T: 'static>(fill: impl FnOnce(&mut T)) {
    if !try_event(fill) {
        count_lost();
    }
}

/// Lets `fill` write an event in place. Returns false if there is no room.
#[inline(always)]
#[allow(unsafe_code)]
pub fn try_event<T: 'static>(fill: impl FnOnce(&mut T)) -> bool {
    let Some(mut slot) = EVENTS.reserve::<T>(0) else { return false };
    // SAFETY: events are plain integers, and the ring's pages are initialised, if only by older events.
    fill(unsafe { slot.assume_init_mut() });
    slot.submit(0);
    true
}

/// Copies an event whose length varies, or counts it as lost.
#[inline(always)]
pub fn bytes(event: &[u8]) {
    if EVENTS.output::<[u8]>(event, 0).is_err() {
        count_lost();
    }
}

/// Whether user space is so far behind that new flows should be shed.
#[inline(always)]
pub fn is_busy() -> bool {
    EVENTS.query(BPF_RB_AVAIL_DATA.into()) >= setting!(busy_bytes).into()
}
