//! The processes that serve followed flows. A proxy or a resolver ends one flow and opens another for it, so for a while
//! after a process has accepted or read a followed flow, its next few flows are followed too.
//!
//! Those may as well be for its other clients. The probes only report what the process did, and user space decides.

#![allow(unsafe_code)]

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use tracer_common::event::{Server, action, kind};
use tracer_common::settings::{ONWARD_FLOWS, SERVING_NS};

use crate::headers::{ACK, Layer, SYN, TCP, Tuple, UDP};
use crate::kernel::{Ids, Net, Skb, Sock, Task, field, field_into, now, read};
use crate::shared::{entry, offset, only_losses};
use crate::{flows, hints, ring};

/// A process that has read from another flow this lately is busy.
const BUSY_NS: u64 = 50_000_000;
/// How many of the latest connections are remembered until a process is found to hold them.
const CONNECTIONS: usize = 4;
/// How many descriptors are searched for an inherited connection.
const DESCRIPTORS: u64 = 32;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Serving {
    until: u64,
    /// How many more of its flows may be followed.
    flows_left: u32,
    /// The port that it serves. What it sends from there is an answer to some client.
    port: u16,
    /// User space has been told that it also reads from other flows.
    announced_others: u16,
}

/// By process id.
#[map]
static SERVERS: LruHashMap<u32, Serving> = LruHashMap::with_max_entries(1024, 0);

/// The server's end of a followed connection.
#[repr(C)]
#[derive(Clone, Copy)]
struct Connection {
    sock: u64,
    flow: u64,
    until: u64,
    /// The socket's two ports, by which another socket at the same address is told from it.
    ports: u64,
}

#[repr(C)]
struct Established {
    next: usize,
    connections: [Connection; CONNECTIONS],
}

#[unsafe(no_mangle)]
static mut ESTABLISHED: Established =
    Established { next: 0, connections: [Connection { sock: 0, flow: 0, until: 0, ports: 0 }; CONNECTIONS] };

#[inline(always)]
fn established() -> &'static mut Established {
    // SAFETY: it is plain integers. A race can only mix two entries, and such a one fails the test of its ports.
    unsafe { &mut *core::ptr::addr_of_mut!(ESTABLISHED) }
}

#[inline(always)]
fn report(action: u8, flow: u64, selected: bool) {
    ring::event(
        #[inline(always)]
        |event: &mut Server| {
            let ids = Ids::current();
            (event.kind, event.action, event.selected) = (kind::SERVER, action, selected.into());
            (event.time, event.flow, event.process, event.thread) = (now(), flow, ids.process, ids.thread);
            event.process_read_another = *hints::last_other_read(ids);
            // Threads often have names of their own, such as Envoy's `wrk:worker_0`.
            field_into(&mut event.name, field(Task::current().0, offset!(task_leader)), offset!(task_name));
        },
    );
}

/// Notes that the current process has accepted or read a flow that came to this port.
#[inline(always)]
pub fn note_served(action: u8, flow: u64, port: u16) {
    let process = Ids::current().process;
    let serving = Serving { until: now() + SERVING_NS, flows_left: ONWARD_FLOWS, port, announced_others: 0 };
    if SERVERS.insert(process, &serving, 0).is_ok() {
        hints::set_serves(process, true);
    }
    report(action, flow, false);
}

/// False if the current process surely serves no followed flow.
#[inline(always)]
pub fn may_be_serving() -> bool {
    !only_losses() && hints::has_servers() && hints::may_serve(Ids::current().process)
}

#[inline(always)]
fn serving() -> Option<&'static mut Serving> {
    let process = Ids::current().process;
    let serving = may_be_serving().then(|| entry(&SERVERS, &process))??;
    if serving.flows_left == 0 || now() > serving.until {
        hints::set_serves(process, false);
        return None;
    }
    Some(serving)
}

/// Notes that the current process has read from a flow that is not followed.
#[inline(always)]
pub fn note_other_read() {
    *hints::last_other_read(Ids::current()) = now();
    if serving().is_some_and(|serving| core::mem::replace(&mut serving.announced_others, 1) == 0) {
        report(action::READ_ANOTHER, 0, false);
    }
}

/// Whether a server sends this packet as a client: a SYN, a request on a connection from its pool, or a datagram.
/// If so, the packet is counted against the server's flows.
#[inline(always)]
pub fn opens_onward_flow(skb: Skb, layer: &Layer) -> bool {
    let Some(serving) = serving() else { return false };
    let sock = skb.sock();
    let is_request = match layer.tuple.protocol as u8 {
        // Unless a task holds the socket's lock, this is a timer that has interrupted whichever task was running.
        TCP if field::<u32>(sock.0, offset!(sk_locked_by_task)) == 0 => false,
        TCP => layer.tcp_flags & (SYN | ACK) != SYN | ACK && !layer.empty_ack,
        UDP => true,
        _ => false,
    };
    // An accepted socket has its listener's backlog.
    let is_client =
        field::<u32>(sock.0, offset!(sk_max_backlog)) == 0 && layer.tuple.source_port != serving.port.into();
    let opens = is_request && is_client && sock.file() != 0 && !ring::is_busy();
    serving.flows_left -= u32::from(opens);
    opens
}

/// Reports that the current process has opened a flow. If only that selects it, and the process has other clients, few
/// of its packets are reported, so that theirs cannot fill the ring.
#[inline(always)]
pub fn note_opened(flow: u64, selected: bool) {
    let is_busy = now() < *hints::last_other_read(Ids::current()) + BUSY_NS;
    if let Some(flow) = flows::reported(flow).filter(|_| is_busy && !selected) {
        flow.allow_only_an_exchange();
    }
    report(action::OPENED, flow, selected);
}

/// Remembers a server's socket that has just finished its handshake, if its flow is followed.
#[inline(always)]
pub fn note_established(sock: Sock) {
    let ports: u32 = field(sock.0, offset!(sk_ports));
    if !hints::may_be_known(Tuple::incoming_ports(ports)).0 {
        return;
    }
    let mut tuple = Tuple { scope: Net(field(sock.0, offset!(sk_net))).inode(), ..Tuple::NONE };
    tuple.read_incoming(sock);
    if let Some(member) = flows::member(&tuple).filter(|member| flows::reported(member.flow).is_some()) {
        let established = established();
        established.next = established.next.wrapping_add(1);
        established.connections[core::hint::black_box(established.next) % CONNECTIONS] =
            Connection { sock: sock.0, flow: member.flow, until: now() + SERVING_NS, ports: ports.into() };
    }
}

/// Called as the current process connects. If it holds one of the latest followed connections, it serves that flow,
/// though it has read nothing yet. A TCP proxy works so, and no probe on `accept` is needed to tell.
/// If it serves none, it has work of its own, which may go on while it serves the next.
#[inline(always)]
pub fn note_connecting() {
    let now = now();
    for index in 0..CONNECTIONS {
        // The compiler would loop until two pointers are equal, which the verifier of Linux 6.1 cannot bound.
        let connection = &mut established().connections[core::hint::black_box(index) % CONNECTIONS];
        if now < connection.until
            && u64::from(field::<u32>(connection.sock, offset!(sk_ports))) == connection.ports
            && holds(Task::current(), Sock(connection.sock).file())
        {
            connection.until = 0;
            note_served(action::ACCEPTED, connection.flow, (connection.ports >> 16) as u16);
        }
    }
    if serving().is_none() {
        *hints::last_other_read(Ids::current()) = now;
    }
}

/// Whether a task's process opened a file, or inherited it as a server that forks for each client does.
#[inline(always)]
fn holds(task: Task, file: u64) -> bool {
    if file == 0 {
        return false;
    }
    // A file keeps its opener's credentials. Threads share those, and each fork makes a copy.
    let opener: u64 = field(file, offset!(file_cred));
    if opener != 0 && opener == field(task.0, offset!(task_cred)) {
        return true;
    }
    let files = task.files();
    (0..DESCRIPTORS).any(|descriptor| read::<u64>(files + descriptor * 8) == file)
}
