//! What differs between processor architectures. One probe object serves them all, and a setting says which it is on.

mod aarch64;
mod x86_64;

pub use aarch64::AARCH64;
pub use x86_64::X86_64;

/// Offsets are in bytes, within the kernel's `pt_regs`.
pub struct Machine {
    /// The registers that hold a function's first five arguments, and its result.
    pub arguments: [usize; 5],
    pub result: usize,
    /// The program counter.
    pub position: usize,
    /// The registers that hold a system call's first five arguments, and where its number is kept until it returns.
    pub call_arguments: [usize; 5],
    pub call_number: usize,
    /// The numbers of the system calls that can open a flow.
    pub connect: u32,
    pub sendto: u32,
    pub sendmsg: u32,
    pub sendmmsg: u32,
    /// What the names of the functions that serve system calls begin with.
    pub call_prefix: &'static str,
}
