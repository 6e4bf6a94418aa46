//! lasthop's probes. They pick packets, follow them and report; they judge nothing and change nothing.
//!
//! Everything here must pass the verifier of Linux 5.10: 512 bytes of stack over all frames, no stack access at a
//! variable offset, and no atomic but a plain add. That verifier also cannot merge states in a program that calls a
//! function of its own, and would then reach its limit in [`follow::classify`]. So everything is inlined, `memset` too.
//!
//! The crate is built twice. The `direct` build, for kernels that have `bpf_rdonly_cast`, reads the kernel's memory
//! with plain loads. The other calls a helper for each read.
//!
//! Start reading at [`follow`]. A module imports only from the rows below its own:
//!
//! | Modules | Job |
//! |---|---|
//! | `probes` | The programs that user space attaches |
//! | `follow` | Deciding which flow a buffer belongs to; counting the flows that lose a packet |
//! | `emit`, `prefilter` | Filling in events; ruling out other traffic cheaply |
//! | `paged` | Headers outside a buffer's linear part |
//! | `payload` | Copying the start of the data |
//! | `servers`, `lookups` | The processes that serve followed flows; the ARP and NDP that followed packets wait for |
//! | `packets`, `place` | The followed buffers; where a probe met one |
//! | `flows` | The flows, their tuples, and how much of each is reported |
//! | `history`, `outline`, `select` | Events that are held back or left out; which packets open a flow |
//! | `ring`, `hints`, `headers` | The ring buffer; cheap lookups; the header parser |
//! | `kernel` | Reading the kernel's structures |
//! | `shared` | Settings, counters and access to maps |

#![no_std]
#![no_main]
#![feature(asm_experimental_arch, core_intrinsics)]
#![allow(internal_features, reason = "the BPF target has no other atomic add")]
#![allow(clippy::needless_borrows_for_generic_args, reason = "a map value passed by value is copied to the stack")]

mod emit;
mod flows;
mod follow;
mod headers;
mod hints;
mod history;
mod kernel;
mod lookups;
mod outline;
mod packets;
mod paged;
mod payload;
mod place;
mod prefilter;
mod probes;
mod registers;
mod ring;
mod select;
mod servers;
mod shared;
mod udp_reads;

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
