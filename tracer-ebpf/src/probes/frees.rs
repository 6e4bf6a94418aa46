//! The tracepoints at which a buffer is dropped or consumed.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use tracer_common::event::stage;

use crate::follow::{classify, consume, duty};
use crate::hints::active;
use crate::kernel::Skb;
use crate::place::Place;
use crate::shared::{only_losses, setting, watching};
use crate::udp_reads;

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
    if setting!(socket_reads) == 0 && !only_losses() && (active() || !watching()) {
        udp_reads::note_freed(skb);
    }
    consume(skb);
}
