//! The saved registers, on whichever architecture this is.

#![allow(unsafe_code)]

use aya_ebpf::EbpfContext;
use tracer_common::machine::{AARCH64, Machine, X86_64};

use crate::shared::setting;

/// A constant of this architecture. The verifier drops the other.
#[inline(always)]
pub fn machine<T>(constant: impl Fn(&Machine) -> T) -> T {
    if setting!(arm64) == 0 { constant(&X86_64) } else { constant(&AARCH64) }
}

/// An argument of the function that a kprobe is on.
#[inline(always)]
pub fn argument(context: &impl EbpfContext, index: usize) -> u64 {
    register(context, |machine| machine.arguments[index])
}

/// What the function returns that a kretprobe is on.
#[inline(always)]
pub fn result(context: &impl EbpfContext) -> u64 {
    register(context, |machine| machine.result)
}

/// The address at which a kprobe is.
#[inline(always)]
pub fn position(context: &impl EbpfContext) -> u64 {
    // arm64's lies beyond the end of x86-64's registers, where the verifier would refuse a plain load.
    crate::kernel::fetch(context.as_ptr() as u64 + machine(|own| own.position) as u64)
}

/// Both architectures' registers are read and one is kept, since the verifier refuses a read at a computed offset.
#[inline(always)]
fn register(context: &impl EbpfContext, offset: impl Fn(&Machine) -> usize) -> u64 {
    // SAFETY: a kprobe's context is the saved registers, and either architecture has more than these offsets span.
    let read = |machine| unsafe { context.as_ptr().byte_add(offset(machine)).cast::<u64>().read_volatile() };
    let (x86_64, aarch64) = (read(&X86_64), read(&AARCH64));
    if setting!(arm64) == 0 { x86_64 } else { aarch64 }
}
