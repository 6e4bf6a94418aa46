//! nftables rules, from the function through which every match passes while tracing is on anywhere.

use aya_ebpf::macros::kprobe;
use aya_ebpf::programs::ProbeContext;
use tracer_common::event::{RuleEvent, flag, kind, stage};
use tracer_common::offsets::ABSENT;
use tracer_common::settings::nft_layout;

use crate::emit;
use crate::hints::{active, may_be_followed};
use crate::kernel::{Device, Skb, field, read, read_text};
use crate::packets::followed;
use crate::place::Place;
use crate::shared::{offset, setting};

const POLICY: u32 = 1;

/// What `__nft_trace_packet` was called with.
struct Step {
    packet: u64,
    verdict: u64,
    rule: u64,
    base_chain: u64,
    kind: u32,
}

/// None if tracing was turned on in the middle of this walk, which leaves the rest of `info` unset.
#[inline(always)]
fn step([first, second, third, fourth, fifth]: [u64; 5]) -> Option<Step> {
    let layout = setting!(nft_layout);
    if layout == nft_layout::INFO_WITHOUT_BTF {
        // Either five pointers and then the flags, or a word of flags and then the five pointers.
        let info = first;
        let flags_first = read::<u8>(info) == 1;
        let [packet, base_chain, _, rule, verdict]: [u64; 5] = read(info + 8 * u64::from(flags_first));
        let on = flags_first || read::<u8>(info + 45) == 1;
        return on.then_some(Step { packet, verdict, rule, base_chain, kind: third as u32 });
    }
    let info = if layout == nft_layout::INFO { first } else { fourth };
    if field::<u8>(info, offset!(nft_info_trace)) == 0 {
        return None;
    }
    let base_chain = field(info, offset!(nft_info_base_chain));
    Some(if layout == nft_layout::INFO {
        Step {
            packet: field(info, offset!(nft_info_packet)),
            verdict: field(info, offset!(nft_info_verdict)),
            rule: field(info, offset!(nft_info_rule)),
            base_chain,
            kind: third as u32,
        }
    } else {
        Step { packet: first, verdict: second, rule: third, base_chain, kind: fifth as u32 }
    })
}

#[inline(always)]
fn describe(event: &mut RuleEvent, step: &Step) {
    event.sighting.kind = kind::RULE;
    event.step = step.kind;
    event.rule = field(step.rule, setting!(nft_rule_word));
    event.verdict = match (step.kind, offset!(nft_base_policy)) {
        (POLICY, ABSENT) => -1,
        (POLICY, policy) => field::<u8>(step.base_chain, policy).into(),
        _ => read(step.verdict),
    };
    read_text(&mut event.target, field(field(step.verdict, offset!(nft_verdict_chain)), offset!(nft_chain_name)));

    // A base chain begins with its hook's registration, which points to the chain proper.
    event.family = field(step.base_chain, offset!(ops_family));
    event.hook = field(step.base_chain, offset!(ops_hook));
    event.priority = field(step.base_chain, offset!(ops_priority));
    let chain: u64 = field(step.base_chain, offset!(ops_chain));
    read_text(&mut event.base_chain, field(chain, offset!(nft_chain_name)));
    let table: u64 = field(chain, offset!(nft_chain_table));
    read_text(&mut event.table, field(table, offset!(nft_table_name)));
    event.table_handle = field(table, offset!(nft_table_handle));
}

#[inline(always)]
pub fn at_rule(first: u64, arguments: impl FnOnce() -> [u64; 5]) {
    // Where the packet is an argument, a look at its address spares most calls the other reads.
    let first_is_the_packet = setting!(nft_layout) == nft_layout::ARGUMENTS;
    if (!first_is_the_packet || may_be_followed(Skb(field(first, offset!(nft_packet_skb)))))
        && let Some(step) = step(arguments())
        && let skb = Skb(field(step.packet, offset!(nft_packet_skb)))
        && let Some(packet) = followed(skb).filter(|packet| packet.emits_events() && packet.flags & flag::UNPROBED == 0)
    {
        let mut place = Place::new(stage::RULE, Device::NONE);
        place.namespace = packet.namespace;
        emit::about(
            packet,
            #[inline(always)]
            |event: &mut RuleEvent, packet| {
                emit::describe(&mut event.sighting, skb, packet, &place);
                describe(event, &step);
            },
        );
    }
}

#[kprobe]
pub fn lasthop_nft(context: ProbeContext) -> u32 {
    if active() {
        let argument = |index| crate::registers::argument(&context, index);
        at_rule(argument(0), || [argument(0), argument(1), argument(2), argument(3), argument(4)]);
    }
    0
}
