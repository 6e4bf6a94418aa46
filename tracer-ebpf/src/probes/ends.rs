//! The end of a buffer.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use tracer_common::event::stage;

use crate::emit::Place;
use crate::follow::{gate, pass};
use crate::kernel::{Device, Skb};
use crate::shared::{setting, watching};

#[raw_tracepoint]
#[inline(always)]
pub fn lasthop_drop(context: RawTracePointContext) {
    let skb = Skb(context.arg(0));
    gate(skb, false, watching, || {
        let mut place = Place::new(stage::DROPPED, skb.device());
        place.args[0] = context.arg(1);
        if setting!(drop_reasons) != 0 {
            place.args[1] = context.arg::<u32>(2).into();
        }
        place
    });
}

#[raw_tracepoint]
pub fn lasthop_consume(context: RawTracePointContext) {
    pass(Skb(context.arg(0)), || Place::new(stage::CONSUMED, Device::NONE));
}
