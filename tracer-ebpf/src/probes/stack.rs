//! The IP stack: output, neighbours, Open vSwitch, and delivery to a socket.

use aya_ebpf::macros::{kprobe, raw_tracepoint};
use aya_ebpf::programs::{ProbeContext, RawTracePointContext};
use tracer_common::event::stage;

use super::stage_kprobe::stage_kprobe;
use crate::follow::{Gate, classify, duty, pass, read_by_a_process};
use crate::headers::{TCP, UDP};
use crate::hints::active;
use crate::kernel::{Device, Net, Skb, Sock, field};
use crate::place::Place;
use crate::registers::argument;
use crate::shared::{offset, watching};
use crate::udp_reads;

/// The first sight of a sent packet in a namespace without netfilter hooks.
#[kprobe]
#[inline(always)]
pub fn lasthop_output(context: ProbeContext) -> u32 {
    at_output(Skb(argument(&context, 2)), || argument(&context, 0));
    0
}

#[inline(always)]
pub fn at_output(skb: Skb, net: impl FnOnce() -> u64) {
    let place = || Place { net: Net(net()), ..Place::new(stage::OUTPUT, Device::NONE) };
    let is_sent_here = || skb.input_index() == 0;
    // The filter has seen a forwarded packet's headers as it arrived, and again at FORWARD if a hook changed them.
    let gate = Gate { arriving: false, may_open: || !watching() || is_sent_here(), enters: is_sent_here };
    classify::<{ duty::ONWARD_FLOWS }>(skb, gate, place);
}

stage_kprobe!(lasthop_neighbour, 1, NEIGHBOUR);
stage_kprobe!(lasthop_upcall, 1, UPCALL);
stage_kprobe!(lasthop_local, 1, LOCAL);

#[inline(always)]
pub fn socket(sock: Sock) -> Place {
    let backlog: u32 = field(sock.0, offset!(sk_backlog));
    let limit: u32 = field(sock.0, offset!(sk_max_backlog));
    let mut place = Place::new(stage::SOCKET, Device::NONE);
    place.args = [sock.state().into(), u64::from(backlog) | u64::from(limit) << 32];
    place
}

#[kprobe]
pub fn lasthop_socket(context: ProbeContext) -> u32 {
    let (skb, sock) = (Skb(argument(&context, 1)), Sock(argument(&context, 0)));
    pass(skb, || socket(sock));
    udp_reads::note_queued(skb, sock);
    0
}

#[raw_tracepoint]
pub fn lasthop_tcp(context: RawTracePointContext) {
    pass(Skb(context.arg(1)), || socket(Sock(context.arg(0))));
}

/// This tracepoint names no packet, but a datagram that was just queued is the last in the queue.
#[raw_tracepoint]
pub fn lasthop_queued(context: RawTracePointContext) {
    let sock = Sock(context.arg(0));
    if active() && sock.protocol() != u16::from(TCP) {
        let skb = Skb(field(sock.0, offset!(sk_queue_tail)));
        pass(skb, || socket(sock));
        udp_reads::note_queued(skb, sock);
    }
}

/// Under `trace` it runs from the start, so that a server is known to be busy before the traced flow reaches it.
#[raw_tracepoint]
pub fn lasthop_read(context: RawTracePointContext) {
    if active() || !watching() {
        read_by_a_process(Skb(context.arg(0)));
    }
}

#[raw_tracepoint]
pub fn lasthop_recv(context: RawTracePointContext) {
    const PEEK: u32 = 2;
    let (sock, length, flags): (Sock, i32, u32) = (Sock(context.arg(0)), context.arg(1), context.arg(2));
    if (active() || !watching()) && length >= 0 && flags & PEEK == 0 && sock.protocol() == UDP.into() {
        udp_reads::note_received(sock);
    }
}
