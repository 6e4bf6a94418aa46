//! x86-64.

use super::Machine;

const R10: usize = 56;
const R8: usize = 72;
const RAX: usize = 80;
const RCX: usize = 88;
const RDX: usize = 96;
const RSI: usize = 104;
const RDI: usize = 112;
const ORIGINAL_RAX: usize = 120;
const RIP: usize = 128;

pub const X86_64: Machine = Machine {
    arguments: [RDI, RSI, RDX, RCX, R8],
    result: RAX,
    position: RIP,
    call_arguments: [RDI, RSI, RDX, R10, R8],
    call_number: ORIGINAL_RAX,
    connect: 42,
    sendto: 44,
    sendmsg: 46,
    sendmmsg: 307,
    call_prefix: "__x64_sys_",
};
