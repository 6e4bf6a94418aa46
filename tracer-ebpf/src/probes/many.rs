//! One program for every probed function, where the kernel can attach to many at once.
//!
//! Each detaching waits for grace periods, one after another, so a single link is gone many times sooner.

#![allow(unsafe_code)]

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::{bpf_get_attach_cookie, bpf_get_func_ip};
use aya_ebpf::macros::kprobe;
use aya_ebpf::programs::ProbeContext;
use tracer_common::event::stage;

use super::{hooks, nft, stack};
use crate::emit::Place;
use crate::follow::{gate, pass};
use crate::hints;
use crate::kernel::{Skb, Sock};

#[kprobe]
#[inline(always)]
pub fn lasthop_many(context: ProbeContext) -> u32 {
    // SAFETY: both helpers take the program's context. The second searches the link's functions, hence the hint.
    let site =
        unsafe { hints::site(bpf_get_func_ip(context.as_ptr()), || bpf_get_attach_cookie(context.as_ptr()) as u16) };
    let [stage, argument] = site.to_le_bytes();
    if stage == stage::RULE {
        nft::at_rule(&context);
        return 0;
    }
    // Read up front: the compiler would make one read at a computed offset, which is refused.
    let read = |index| core::hint::black_box(context.arg::<u64>(index).unwrap_or(0));
    let (first, second, third) = (read(0), read(1), read(2));
    let skb = Skb(match argument {
        0 => first,
        1 => second,
        _ => third,
    });
    if matches!(stage, stage::HOOK | stage::OUTPUT) {
        let hook = stage == stage::HOOK;
        let place = || if hook { hooks::place(stage::HOOK, second) } else { stack::output(first) };
        gate(skb, false, !hook || hooks::opens(second), place);
    } else {
        pass(skb, || if stage == stage::SOCKET { stack::socket(Sock(first)) } else { Place::new(stage, skb.device()) });
    }
    0
}
