//! Programs that serve any probed function, for kernels that have something better than one kprobe for each.

#![allow(unsafe_code)]

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::{bpf_get_attach_cookie, bpf_get_func_ip};
use aya_ebpf::macros::{fentry, kprobe};
use aya_ebpf::programs::{FEntryContext, ProbeContext};
use tracer_common::event::stage;
use tracer_common::settings::SITE_CALL;

use super::{hooks, nft, stack};
use crate::follow::pass;
use crate::hints::{self, active};
use crate::kernel::{Skb, Sock, read};
use crate::place::Place;
use crate::registers::argument;

#[inline(always)]
fn at([stage, argument]: [u8; 2], [first, second]: [u64; 2]) {
    let skb = Skb(if argument == 0 { first } else { second });
    pass(skb, || if stage == stage::SOCKET { stack::socket(Sock(first)) } else { Place::new(stage, skb.device()) });
    if stage == stage::SOCKET {
        crate::udp_reads::note_queued(skb, Sock(first));
    }
}

/// The `kprobe_multi` program, for the functions that are called less often. They share one link, because each link
/// takes RCU grace periods to remove.
#[kprobe]
#[inline(always)]
pub fn lasthop_many(context: ProbeContext) -> u32 {
    if active() {
        let pointer = context.as_ptr();
        // SAFETY: both helpers take the program's context. The second searches the link's functions, hence the hint.
        let site = unsafe { hints::site(bpf_get_func_ip(pointer), || bpf_get_attach_cookie(pointer) as u16) };
        at(site.to_le_bytes(), [argument(&context, 0), argument(&context, 1)]);
    }
    0
}

/// For the functions that a packet passes most often, at half a kprobe's cost. It is loaded once for each.
#[fentry]
#[inline(always)]
pub fn lasthop_entry(context: FEntryContext) -> u32 {
    // SAFETY: the loader replaces the call with a constant, by which the verifier drops the other branches.
    let site = unsafe { core::mem::transmute::<usize, unsafe extern "C" fn() -> u64>(SITE_CALL as usize)() };
    // Read as memory, the arguments are plain numbers to the verifier.
    let arguments = context.as_ptr() as u64;
    match site as u8 {
        stage::HOOK => {
            let state = read(arguments + 8);
            if active() || hooks::opens(state) {
                hooks::at_hook(Skb(read(arguments)), state);
            }
        }
        stage::OUTPUT => stack::at_output(Skb(read(arguments + 16)), || read(arguments)),
        _ if !active() => {}
        stage::RULE => nft::at_rule(read(arguments), || read(arguments)),
        _ => at((site as u16).to_le_bytes(), read(arguments)),
    }
    0
}
