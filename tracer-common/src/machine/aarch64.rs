//! arm64.

use super::Machine;

const X0_TO_X4: [usize; 5] = [0, 8, 16, 24, 32];
const PC: usize = 256;
/// It follows the 34 words that user space sees, and the original x0.
const SYSCALLNO: usize = 280;

pub const AARCH64: Machine = Machine {
    arguments: X0_TO_X4,
    result: X0_TO_X4[0],
    position: PC,
    call_arguments: X0_TO_X4,
    call_number: SYSCALLNO,
    connect: 203,
    sendto: 206,
    sendmsg: 211,
    sendmmsg: 269,
    call_prefix: "__arm64_sys_",
};
