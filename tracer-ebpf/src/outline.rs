//! Which connections a busy watch reports only in outline.
//!
//! The SYN and any reset of such a connection are reported hop by hop. Of its other segments, only the first sighting
//! and the last are: enough to judge what each end got, at a tenth of the events. The first drop or pause ends
//! the outline, so the retransmission of a lost segment shows its whole way.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use tracer_common::settings::DETAIL_BURST_NS;

use crate::headers::{ACK, Layer, RST, SYN};
use crate::kernel::now;
use crate::shared::{element, setting};

/// The time until which the connections that were reported in detail have used up the allowance.
#[map]
static DETAIL_SPENT: Array<u64> = Array::with_max_entries(1, 0);

/// Whether the flow that this packet opens is to be outlined. If not, it takes its share of the allowance.
#[inline(always)]
pub fn begins_with(first: &Layer) -> bool {
    let interval = u64::from(setting!(detail_interval));
    if interval == 0 || first.tcp_flags & (SYN | ACK) != SYN {
        return false;
    }
    let Some(spent) = element(&DETAIL_SPENT, 0) else { return false };
    let now = now();
    // If two processors race here, one more connection is reported in detail.
    let next = now.max(*spent) + interval;
    let outlined = next > now + u64::from(DETAIL_BURST_NS);
    if !outlined {
        *spent = next;
    }
    outlined
}

/// Whether a segment of an outlined connection is outlined itself.
#[inline(always)]
pub fn covers(tcp_flags: u8) -> bool {
    tcp_flags & (RST | ACK) == ACK
}
