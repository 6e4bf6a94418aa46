//! The tracepoints at which a buffer is dropped or consumed.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use tracer_common::event::stage;

use crate::follow::{classify, consume, duty, read_by_a_process};
use crate::headers::UDP;
use crate::hints::active;
use crate::kernel::{Skb, read};
use crate::place::Place;
use crate::shared::{only_losses, setting, watching};

#[raw_tracepoint]
#[inline(always)]
pub fn lasthop_drop(context: RawTracePointContext) {
    let skb = Skb(context.arg(0));
    classify::<{ duty::NONE }>(skb, false, watching, || {
        let mut place = Place::new(stage::DROPPED, skb.device());
        place.args[0] = context.arg(1);
        if setting!(drop_reasons) != 0 {
            place.args[1] = context.arg::<u32>(2).into();
        }
        place
    });
}

#[raw_tracepoint]
#[inline(always)]
pub fn lasthop_consume(context: RawTracePointContext) {
    let skb = Skb(context.arg(0));
    // UDP copies a small datagram out without the tracepoint of `lasthop_read`, and then frees it as the reader.
    if (active() || !watching()) && !only_losses() && is_received_datagram(skb) {
        read_by_a_process(skb);
    }
    consume(skb);
}

/// Whether the buffer's data begins after a UDP header, as it does only once a socket has it.
#[inline(always)]
fn is_received_datagram(skb: Skb) -> bool {
    let header = skb.network_header(false);
    match skb.data().wrapping_sub(header) {
        28 => read::<u8>(header + 9) == UDP,
        48 => read::<u8>(header + 6) == UDP,
        _ => false,
    }
}
