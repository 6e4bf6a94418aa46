//! Which process reads a followed datagram.
//!
//! UDP copies a small datagram out without the tracepoint that TCP passes. Since Linux 6.3, `sock_recv_length` tells who
//! has read from which socket, so each socket's followed datagrams are queued here as they arrive. Older kernels lack it,
//! but there the reader itself frees the buffer, which [`note_freed`] sees.

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use tracer_common::event::{action, flag};

use crate::flows::reporting;
use crate::follow::read_by_a_process;
use crate::headers::UDP;
use crate::kernel::{Skb, Sock, field, read};
use crate::packets::{done, followed};
use crate::servers;
use crate::shared::{entry, offset, only_losses, setting};

const QUEUED: usize = 8;

/// The followed datagrams that wait in one socket.
#[repr(C)]
#[derive(Clone, Copy)]
struct Queue {
    added: usize,
    taken: usize,
    /// Their flows. A reply has 0, since reading it serves nobody.
    flows: [u64; QUEUED],
}

static EMPTY: Queue = Queue { added: 0, taken: 0, flows: [0; QUEUED] };

/// By the socket's address.
#[map]
static UDP_QUEUES: LruHashMap<u64, Queue> = LruHashMap::with_max_entries(256, 0);

#[inline(always)]
pub fn note_queued(skb: Skb, sock: Sock) {
    if setting!(socket_reads) == 0 || only_losses() {
        return;
    }
    let Some(packet) = followed(skb).filter(|_| sock.protocol() == UDP.into()) else { return };
    if packet.reporting != reporting::FULL || !packet.is_first(done::READ) {
        return;
    }
    let flow = if packet.flags & flag::REPLY == 0 { packet.flow } else { 0 };
    const ONLY_IF_ABSENT: u64 = 1;
    let _ = UDP_QUEUES.insert(sock.0, &EMPTY, ONLY_IF_ABSENT);
    if let Some(queue) = entry(&UDP_QUEUES, &sock.0) {
        queue.flows[core::hint::black_box(queue.added) % QUEUED] = flow;
        queue.added += 1;
        queue.taken = queue.taken.max(queue.added.saturating_sub(QUEUED));
    }
}

/// The current process has taken a datagram from this socket. If others' datagrams were ahead of a followed one, this is
/// too early for that, but it names the right process, and the next read shows that the process is busy.
#[inline(always)]
pub fn note_received(sock: Sock) {
    let Some(queue) = entry(&UDP_QUEUES, &sock.0).filter(|queue| queue.taken < queue.added) else {
        return servers::note_other_read();
    };
    let flow = queue.flows[core::hint::black_box(queue.taken) % QUEUED];
    queue.taken += 1;
    if flow != 0 {
        servers::note_served(action::READ, flow, (field::<u32>(sock.0, offset!(sk_ports)) >> 16) as u16);
    }
}

/// A buffer is being freed. If its data begins after a UDP header, a socket has had it, and this is its reader.
#[inline(always)]
pub fn note_freed(skb: Skb) {
    let header = skb.network_header(false);
    let protocol: u8 = match skb.data().wrapping_sub(header) {
        28 => read(header + 9),
        48 => read(header + 6),
        _ => 0,
    };
    if protocol == UDP {
        read_by_a_process(skb);
    }
}
