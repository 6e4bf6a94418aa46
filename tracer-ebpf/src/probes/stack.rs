//! The IP stack: output, neighbours, Open vSwitch, and delivery to a socket.

use aya_ebpf::macros::{kprobe, raw_tracepoint};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext};
use tracer_common::event::stage;

use super::stage_kprobe;
use crate::emit::Place;
use crate::follow::{gate, pass, reported};
use crate::headers::TCP;
use crate::kernel::{Device, Net, Skb, Sock, field};
use crate::shared::{active, offset};

/// The first sight of a sent packet in a namespace without netfilter hooks.
#[kprobe]
pub fn lasthop_output(context: ProbeContext) -> u32 {
    let mut place = Place::new(stage::OUTPUT, Device::NONE);
    place.net = Net(context.arg(0).unwrap_or(0));
    gate(Skb(context.arg(2).unwrap_or(0)), &mut place, true);
    0
}

stage_kprobe!(lasthop_neighbour, 1, NEIGHBOUR);
stage_kprobe!(lasthop_upcall, 1, UPCALL);
stage_kprobe!(lasthop_local, 1, LOCAL);

#[inline(always)]
fn at_socket(sock: Sock, skb: Skb) {
    if reported(skb).is_some() {
        let backlog: u32 = field(sock.0, offset!(sk_backlog));
        let limit: u32 = field(sock.0, offset!(sk_max_backlog));
        let mut place = Place::new(stage::SOCKET, Device::NONE);
        place.args = [sock.state().into(), u64::from(backlog) | u64::from(limit) << 32];
        pass(skb, &mut place);
    }
}

#[kprobe]
pub fn lasthop_socket(context: ProbeContext) -> u32 {
    if active() {
        at_socket(Sock(context.arg(0).unwrap_or(0)), Skb(context.arg(1).unwrap_or(0)));
    }
    0
}

#[raw_tracepoint]
pub fn lasthop_tcp(context: RawTracePointContext) {
    if active() {
        at_socket(Sock(context.arg(0)), Skb(context.arg(1)));
    }
}

/// This tracepoint names no packet, but a datagram that was just queued is the last in the queue.
#[raw_tracepoint]
pub fn lasthop_queued(context: RawTracePointContext) {
    let sock = Sock(context.arg(0));
    if active() && sock.protocol() != u16::from(TCP) {
        at_socket(sock, Skb(field(sock.0, offset!(sk_queue_tail))));
    }
}
