//! The tracepoints at which a buffer is dropped or consumed.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;

use crate::follow::{Gate, classify, consume, duty};
use crate::hints::active;
use crate::kernel::Skb;
use crate::place::Place;
use crate::shared::{only_losses, setting, watching};
use crate::udp_reads;

#[raw_tracepoint]
#[inline(always)]
pub fn lasthop_drop(context: RawTracePointContext) {
    let skb = Skb(context.arg(0));
    let gate = Gate { arriving: false, may_open: watching, enters: || true };
    classify::<{ duty::STACKS }>(skb, gate, || Place::of_drop(skb, &context));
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
