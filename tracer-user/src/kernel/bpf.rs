//! The `bpf` calls that aya does not wrap: netfilter programs and their links, and a mapped array.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use aya_obj::generated::bpf_insn;
use tracer_common::settings::Counters;

const PROG_LOAD: libc::c_long = 5;
const LINK_CREATE: libc::c_long = 28;
const PROG_TYPE_NETFILTER: u32 = 32;
const ATTACH_NETFILTER: u32 = 45;

/// `bpf_attr` for `BPF_PROG_LOAD`, as far as it is used.
#[repr(C)]
#[derive(Default)]
struct LoadProgram {
    kind: u32,
    instruction_count: u32,
    instructions: u64,
    license: u64,
    log_level: u32,
    log_size: u32,
    log: u64,
    kernel_version: u32,
    flags: u32,
    name: [u8; 16],
    device: u32,
    attach_type: u32,
}

/// `bpf_attr` for `BPF_LINK_CREATE` on a netfilter hook.
#[repr(C)]
#[derive(Default)]
struct LinkToHook {
    program: u32,
    target: u32,
    attach_type: u32,
    flags: u32,
    family: u32,
    hook: u32,
    priority: i32,
    hook_flags: u32,
}

/// # Safety
///
/// `attributes` must be what `command` expects, with valid pointers, and the command must return a descriptor.
unsafe fn create<T>(command: libc::c_long, attributes: &T) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the attributes.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) };
    if result < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(result as RawFd) })
}

pub fn load_netfilter(name: &str, license: &std::ffi::CStr, instructions: &[bpf_insn]) -> io::Result<OwnedFd> {
    let mut attributes = LoadProgram {
        kind: PROG_TYPE_NETFILTER,
        instruction_count: instructions.len() as u32,
        instructions: instructions.as_ptr() as u64,
        license: license.as_ptr() as u64,
        attach_type: ATTACH_NETFILTER,
        ..LoadProgram::default()
    };
    attributes.name[..15].iter_mut().zip(name.bytes()).for_each(|(place, byte)| *place = byte);
    // SAFETY: both pointers come from references that outlive the call.
    unsafe { create(PROG_LOAD, &attributes) }
}

/// Puts a program on a hook of the calling thread's namespace, until the link is closed.
pub fn link_to_hook(program: BorrowedFd<'_>, family: u8, hook: u8, priority: i32) -> io::Result<OwnedFd> {
    let attributes = LinkToHook {
        program: program.as_raw_fd() as u32,
        attach_type: ATTACH_NETFILTER,
        family: family.into(),
        hook: hook.into(),
        priority,
        ..LinkToHook::default()
    };
    // SAFETY: these attributes hold no pointer.
    unsafe { create(LINK_CREATE, &attributes) }
}

/// The probes' counters, mapped for reading.
#[derive(Debug)]
pub struct MappedCounters(NonNull<Counters>);

impl MappedCounters {
    pub fn new(map: BorrowedFd<'_>) -> io::Result<Self> {
        let length = size_of::<Counters>();
        // SAFETY: the kernel picks the address, so no memory in use is replaced.
        let address =
            unsafe { libc::mmap(std::ptr::null_mut(), length, libc::PROT_READ, libc::MAP_SHARED, map.as_raw_fd(), 0) };
        let mapped = NonNull::new(address.cast()).filter(|_| address != libc::MAP_FAILED);
        mapped.map(Self).ok_or_else(io::Error::last_os_error)
    }

    pub fn lost(&self) -> u64 {
        // SAFETY: the mapping lives as long as `self` and is aligned, and the probes only add atomically.
        unsafe { AtomicU64::from_ptr(&raw mut (*self.0.as_ptr()).lost) }.load(Ordering::Relaxed)
    }

    pub fn replacements(&self) -> u64 {
        // SAFETY: as for `lost`.
        unsafe { AtomicU64::from_ptr(&raw mut (*self.0.as_ptr()).replacements) }.load(Ordering::Relaxed)
    }
}

impl Drop for MappedCounters {
    fn drop(&mut self) {
        // SAFETY: `new` mapped exactly this, and no reference into it outlives `self`.
        unsafe { libc::munmap(self.0.as_ptr().cast(), size_of::<Counters>()) };
    }
}
