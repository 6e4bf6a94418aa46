//! The program by which user space steers the probes while they run.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use tracer_common::control;

use crate::hints;

/// Never attached. Its arguments are one of [`control`], and a value.
#[raw_tracepoint]
pub fn lasthop_control(context: RawTracePointContext) {
    let (order, value): (u64, u64) = (context.arg(0), context.arg(1));
    let key = value as u32;
    match order {
        control::REST => hints::rest(value),
        control::PROBE_RULES => *hints::rules_unprobed() = u64::from(value == 0),
        control::WANT => *hints::wanted(key) = key,
        control::UNWANT if *hints::wanted(key) == key => *hints::wanted(key) = 0,
        control::IGNORE => *hints::harmless(key) = key,
        _ => {}
    }
}
