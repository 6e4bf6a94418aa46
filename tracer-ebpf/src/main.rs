//! lasthop's probes. They pick packets, follow them and report; they judge nothing and change nothing.
//!
//! Everything here must pass the verifier of Linux 5.10: 512 bytes of stack over all frames, no stack access at a
//! variable offset, and no atomic but a plain add. That verifier also cannot merge states in a program that calls a
//! function of its own, and then never finishes a gate; so everything is inlined, `memset` too.
//!
//! It is built twice. The `direct` build, for kernels that have `bpf_rdonly_cast`, differs only in how it reads.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch, core_intrinsics)]
#![allow(internal_features, reason = "the BPF target has no other atomic add")]
#![allow(clippy::needless_borrows_for_generic_args, reason = "a map value passed by value is copied to the stack")]

mod emit;
mod flows;
mod follow;
mod glance;
mod headers;
mod hints;
mod history;
mod kernel;
mod probes;
mod select;
mod shared;

/// The kernel lets only GPL-compatible programs read its memory.
#[allow(unsafe_code)]
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // The verifier refuses an endless loop, so a probe that could panic does not load.
    loop {}
}
