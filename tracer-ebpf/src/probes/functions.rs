//! The functions that `--probe` names.
//!
//! One program serves them all, and so does not know which argument is the packet. It reports the first that is a
//! followed buffer, and user space checks that against the function's type.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::bpf_get_func_ip;
use aya_ebpf::macros::kprobe;
use aya_ebpf::programs::ProbeContext;
use tracer_common::event::stage;

use crate::emit;
use crate::hints::{active, may_be_followed};
use crate::kernel::Skb;
use crate::packets::followed;
use crate::place::Place;
use crate::registers::{argument, position};

#[inline(always)]
fn at_a_function(context: &ProbeContext, address: impl FnOnce() -> u64) {
    if !active() {
        return;
    }
    let candidate =
        |index: usize| Some((Skb(argument(context, index)), index)).filter(|found| may_be_followed(found.0));
    let found = candidate(0)
        .or_else(|| candidate(1))
        .or_else(|| candidate(2))
        .or_else(|| candidate(3))
        .or_else(|| candidate(4));
    if let Some((skb, index)) = found
        && let Some(packet) = followed(skb).filter(|packet| packet.emits_events())
    {
        let mut place = Place::new(stage::FUNCTION, skb.device());
        place.args = [address(), index as u64];
        place.locate();
        emit::sighting(skb, packet, &place, stage::FUNCTION);
    }
}

/// For one `kprobe_multi` link.
#[kprobe]
#[inline(always)]
#[allow(unsafe_code)]
pub fn lasthop_all(context: ProbeContext) -> u32 {
    // SAFETY: the helper takes the program's context.
    at_a_function(&context, || unsafe { bpf_get_func_ip(context.as_ptr()) });
    0
}

/// For plain kprobes.
#[kprobe]
#[inline(always)]
pub fn lasthop_any(context: ProbeContext) -> u32 {
    at_a_function(&context, || position(&context));
    0
}
