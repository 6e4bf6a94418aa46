//! The traced processes, and their sockets.
//!
//! A task is known by its kernel address, which no PID namespace and no `exec` changes.

use aya_ebpf::helpers::bpf_get_current_comm;
use aya_ebpf::macros::{kprobe, kretprobe, map, raw_tracepoint};
use aya_ebpf::maps::LruHashMap;
use aya_ebpf::programs::{ProbeContext, RawTracePointContext, RetProbeContext};
use aya_log_ebpf::debug;
use tracer_common::event::{Call, kind};

use crate::hints::{activate, active};
use crate::kernel::{Net, Sock, Task, field, now, read, read_user_into};
use crate::registers::{self, machine};
use crate::select::SOCKETS;
use crate::shared::{count_lost, entry, offset, watching};
use crate::{payload, ring, servers};

const NO_CALL: Call = Call {
    kind: 0,
    connect: 0,
    protocol: 0,
    namespace: 0,
    time: 0,
    socket: 0,
    error: 0,
    address: [0; 28],
    process: [0; 16],
};

/// Each traced task, with the call that it is in.
#[map]
static TASKS: LruHashMap<u64, Call> = LruHashMap::with_max_entries(8192, 0);

#[inline(always)]
fn trace_task(task: Task) {
    if TASKS.insert(task.0, &NO_CALL, 0).is_err() {
        count_lost();
    }
}

/// Returns whether the socket is new.
#[inline(always)]
fn trace_socket(inode: u64) -> bool {
    let new = entry(&SOCKETS, &inode).is_none();
    if new && SOCKETS.insert(inode, 0, 0).is_err() {
        count_lost();
    }
    activate();
    new
}

/// Never attached. A thread of lasthop runs it once, which marks that thread and all that it starts as traced.
#[raw_tracepoint]
pub fn lasthop_adopt(context: RawTracePointContext) {
    trace_task(Task::current());
    debug!(&context, "tracing this thread and its children");
}

/// Never attached. User space runs it to check the offsets from `--kernel-btf`: it returns the inode numbers of a
/// socket and its namespace, XORed. It does without aya's macro, which would discard the result.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub fn lasthop_verify(context: *mut core::ffi::c_void) -> u32 {
    let sock = Task::current().ip_socket(RawTracePointContext::new(context).arg(0));
    sock.map_or(0, |sock| sock.inode() as u32 ^ Net(field(sock.0, offset!(sk_net))).inode())
}

/// Never attached. User space runs it with the arguments of [`payload::find_pages`], until it returns 1.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp")]
pub fn lasthop_pages(context: *mut core::ffi::c_void) -> u32 {
    let context = RawTracePointContext::new(context);
    payload::find_pages(context.arg(0), context.arg(1), context.arg(2)).into()
}

#[raw_tracepoint]
pub fn lasthop_fork(context: RawTracePointContext) {
    if entry(&TASKS, &context.arg(0)).is_some() {
        trace_task(Task(context.arg(1)));
    }
}

#[raw_tracepoint]
pub fn lasthop_exit(context: RawTracePointContext) {
    let _ = TASKS.remove(context.arg::<u64>(0));
}

/// Finds the TCP connections that are opened without a native `connect` call, as through io_uring, and the servers
/// that connect before they read.
#[raw_tracepoint]
pub fn lasthop_state(context: RawTracePointContext) {
    const ESTABLISHED: u32 = 1;
    const SYN_SENT: u32 = 2;
    const SYN_RECV: u32 = 3;
    let (sock, old, new): (Sock, u32, u32) = (Sock(context.arg(0)), context.arg(1), context.arg(2));
    if new == SYN_SENT && !watching() && entry(&TASKS, &Task::current().0).is_some() {
        trace_socket(sock.inode());
    }
    if new == SYN_SENT && (active() || !watching()) {
        servers::note_connecting();
    } else if (old, new) == (SYN_RECV, ESTABLISHED) && active() {
        servers::note_established(sock);
    }
}

#[inline(always)]
fn opens_flows(number: u32) -> bool {
    machine(|own| number == own.connect || number == own.sendto || number == own.sendmsg || number == own.sendmmsg)
}

#[inline(always)]
fn call_number(registers: u64) -> u32 {
    read(registers + machine(|own| own.call_number) as u64)
}

// These two are on the functions of the four calls that can open a flow.

#[kprobe]
pub fn lasthop_enter(context: ProbeContext) -> u32 {
    let registers = registers::argument(&context, 0);
    begin_call(registers, call_number(registers));
    0
}

#[kretprobe]
pub fn lasthop_leave(context: RetProbeContext) -> u32 {
    end_call(registers::result(&context).cast_signed(), || true);
    0
}

// Without kprobes, these two take their place. They see every call of every process, and slow each.

#[raw_tracepoint]
pub fn lasthop_call(context: RawTracePointContext) {
    if opens_flows(context.arg(1)) {
        begin_call(context.arg(0), context.arg(1));
    }
}

#[raw_tracepoint]
pub fn lasthop_return(context: RawTracePointContext) {
    end_call(context.arg(1), || opens_flows(call_number(context.arg(0))));
}

/// `registers` are those that the process called with.
#[inline(always)]
fn begin_call(registers: u64, number: u32) {
    let task = Task::current();
    let Some(call) = entry(&TASKS, &task.0) else { return };
    call.kind = 0;
    let argument = |index: usize| read::<u64>(registers + machine(|own| own.call_arguments[index]) as u64);
    let Some(sock) = task.ip_socket(argument(0) as u32) else { return };
    call.socket = sock.inode();
    let mut new = trace_socket(call.socket);

    let (connects, sends_to) = machine(|own| (number == own.connect, number == own.sendto));
    let mut address = if sends_to { argument(4) } else { argument(1) };
    if !connects && !sends_to {
        // A message header begins with its address.
        let header = address;
        read_user_into(&mut address, header);
    }
    if address == 0 {
        return;
    }
    read_user_into(&mut call.address, address);
    if call.address[0] == 0
        && let Some(ipv4) = call.address.first_chunk_mut::<8>()
    {
        // A short address at the end of a page.
        read_user_into(ipv4, address);
    }
    (call.kind, call.connect, call.error) = (kind::CALL, u8::from(connects), 0);
    (call.time, call.protocol) = (now(), sock.protocol());
    call.namespace = Net(field(sock.0, offset!(sk_net))).inode();
    call.process = bpf_get_current_comm().unwrap_or_default();
    // A connected datagram socket can still send elsewhere, which must not be taken for a rewrite of its address.
    if let Some(just_connected) = entry(&SOCKETS, &call.socket) {
        new |= core::mem::replace(just_connected, call.connect) != 0;
    }
    if new || connects {
        ring::event(|event: &mut Call| *event = *call);
    }
}

#[inline(always)]
fn end_call(result: i64, opens_flows: impl FnOnce() -> bool) {
    // Not failures: EINTR, EAGAIN, EISCONN, EALREADY and EINPROGRESS; and from 512 on, restarts.
    let error = result.wrapping_neg();
    if !(1..512).contains(&error) || matches!(error, 4 | 11 | 106 | 114 | 115) {
        return;
    }
    if opens_flows()
        && let Some(call) = entry(&TASKS, &Task::current().0).filter(|call| call.kind != 0)
    {
        call.error = error as i32;
        ring::event(|event: &mut Call| *event = *call);
    }
}
