//! Netfilter hooks: by a kprobe, or else by programs that sit first and last on each hook.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::{kprobe, socket_filter};
use aya_ebpf::programs::{ProbeContext, SkBuffContext};
use tracer_common::event::stage;

use super::stage_kprobe::stage_kprobe;
use crate::follow::{Gate, classify, duty, pass};
use crate::hints::active;
use crate::kernel::{Device, Net, Skb, address_of, field, read};
use crate::packets::reported;
use crate::place::{INET, INET6, Place};
use crate::registers::argument;
use crate::shared::{offset, watching};

const NF_ACCEPT: i64 = 1;

#[inline(always)]
fn place(stage: u8, state: u64) -> Place {
    let mut place = Place::new(stage, Device(field(state, offset!(hook_in))));
    place.args = [field::<u8>(state, offset!(hook_family)).into(), field::<u8>(state, offset!(hook_number)).into()];
    place.output = Device(field(state, offset!(hook_out)));
    place.net = Net(field(state, offset!(hook_net)));
    place
}

/// Whether a flow can open at this hook.
#[inline(always)]
pub fn opens(state: u64) -> bool {
    const INPUT: u8 = Place::INPUT as u8;
    const OUTPUT: u8 = Place::OUTPUT as u8;
    // At the other hooks, an earlier probe has already run the filter on the same headers.
    let first = if watching() { INPUT } else { OUTPUT };
    (first..=OUTPUT).contains(&field(state, offset!(hook_number)))
        && matches!(field(state, offset!(hook_family)), INET | INET6)
}

#[inline(always)]
pub fn at_hook(skb: Skb, state: u64) {
    let enters = || field::<u8>(state, offset!(hook_number)) == Place::OUTPUT as u8;
    let gate = Gate { arriving: false, may_open: || opens(state), enters };
    classify::<{ duty::ONWARD_FLOWS }>(skb, gate, || place(stage::HOOK, state));
}

#[kprobe]
#[inline(always)]
pub fn lasthop_hook(context: ProbeContext) -> u32 {
    at_hook(Skb(argument(&context, 0)), argument(&context, 1));
    0
}

/// A card's packets come to PREROUTING in a list. This reports them where the compiler has inlined `nf_hook_slow` into
/// the function that takes the list. Each has just been classified, as it was received.
#[kprobe]
pub fn lasthop_list(context: ProbeContext) -> u32 {
    /// As many as a driver may receive in one poll.
    const LONGEST: usize = 64;
    if active() {
        let (list, state) = (argument(&context, 0), argument(&context, 1));
        let mut skb = list;
        for _ in 0..LONGEST {
            // A list's head and a buffer both begin with the pointer to the next.
            skb = read(skb);
            if skb == list {
                break;
            }
            pass(Skb(skb), || place(stage::HOOK_IN_A_LIST, state));
        }
    }
    0
}

stage_kprobe!(lasthop_confirm, 0, CONFIRM);

// aya knows no netfilter programs, so these two pose as socket filters, and user space loads them itself.
// Their context is the kernel's `bpf_nf_ctx`: the hook's state, then the packet.

#[socket_filter]
#[inline(always)]
pub fn lasthop_first(context: SkBuffContext) -> i64 {
    let [state, skb]: [u64; 2] = read(context.as_ptr() as u64);
    at_hook(Skb(skb), state);
    NF_ACCEPT
}

#[socket_filter]
pub fn lasthop_last(context: SkBuffContext) -> i64 {
    if active() {
        let [state, skb]: [u64; 2] = read(context.as_ptr() as u64);
        pass(Skb(skb), || place(stage::HOOK_PASSED, state));
    }
    NF_ACCEPT
}

/// The match of the one rule in lasthop's trace table, so that only followed packets get the trace flag.
#[socket_filter]
pub fn lasthop_match(context: SkBuffContext) -> i64 {
    (active() && reported(Skb(address_of(context.as_ptr()))).is_some()).into()
}
