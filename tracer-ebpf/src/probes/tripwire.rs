//! The only programs that `top` keeps attached.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use tracer_common::tripwire::sign;

use crate::follow::{trip_at_a_drop, trip_at_a_socket};
use crate::kernel::{Skb, Sock};
use crate::place::Place;

#[raw_tracepoint]
#[inline(always)]
pub fn lasthop_trip(context: RawTracePointContext) {
    let skb = Skb(context.arg(0));
    trip_at_a_drop(skb, Place::of_drop(skb, &context));
}

#[raw_tracepoint]
pub fn lasthop_retry(context: RawTracePointContext) {
    trip_at_a_socket(Sock(context.arg(0)), sign::RETRY);
}

#[raw_tracepoint]
pub fn lasthop_reset(context: RawTracePointContext) {
    trip_at_a_socket(Sock(context.arg(0)), sign::REFUSAL);
}
