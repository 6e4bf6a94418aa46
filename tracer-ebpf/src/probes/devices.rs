//! Devices. Tracepoints see every device of every namespace. Where another program uses tc, our tc programs show the
//! packet on the side of it that no tracepoint sees.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{classifier, raw_tracepoint};
use aya_ebpf::programs::{RawTracePointContext, TcContext};
use tracer_common::event::stage;

use crate::follow::{Gate, classify, duty, pass};
use crate::hints::active;
use crate::kernel::{Device, Skb, address_of, read};
use crate::place::Place;
use crate::shared::watching;

/// Leaves the verdict to the next program. `TC_ACT_OK` would skip Cilium's or Calico's, and their policy.
const TCX_NEXT: i32 = -1;

/// Whether all that a device receives has been sent or received by this kernel before.
#[inline(always)]
fn is_from_this_kernel(device: Device) -> bool {
    matches!(&read::<[u8; 4]>(device.kind()), b"veth" | b"brid" | b"vxla")
}

#[raw_tracepoint]
#[inline(always)]
pub fn lasthop_receive(context: RawTracePointContext) {
    let skb = Skb(context.arg(0));
    let gate = Gate { arriving: true, may_open: watching, enters: || !is_from_this_kernel(skb.device()) };
    classify::<{ duty::PAYLOADS }>(skb, gate, || Place::new(stage::RECEIVE, skb.device()));
}

/// In a namespace that has no hook programs, a sent packet is first seen here.
#[raw_tracepoint]
#[inline(always)]
pub fn lasthop_queue(context: RawTracePointContext) {
    let skb = Skb(context.arg(0));
    let gate = Gate { arriving: false, may_open: || true, enters: || false };
    classify::<{ duty::ONWARD_FLOWS }>(skb, gate, || Place::new(stage::QUEUE, skb.device()));
}

/// It classifies, because software segmentation makes new buffers just before it.
#[raw_tracepoint]
#[inline(always)]
pub fn lasthop_transmit(context: RawTracePointContext) {
    let gate = Gate { arriving: false, may_open: || false, enters: || false };
    classify::<{ duty::PAYLOADS }>(Skb(context.arg(0)), gate, || Place::new(stage::TRANSMIT, Device(context.arg(1))));
}

#[inline(always)]
fn at_tc(context: &TcContext, stage: u8) -> i32 {
    if active() {
        let skb = Skb(address_of(context.as_ptr()));
        pass(skb, || Place::new(stage, skb.device()));
    }
    TCX_NEXT
}

/// Goes first on egress.
#[classifier]
pub fn lasthop_tc_out(context: TcContext) -> i32 {
    at_tc(&context, stage::TC_EGRESS)
}

/// Goes last on ingress.
#[classifier]
pub fn lasthop_tc_in(context: TcContext) -> i32 {
    at_tc(&context, stage::TC_INGRESS)
}
