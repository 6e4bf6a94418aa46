//! The `bpf` calls that aya does not wrap: netfilter and `kprobe_multi` programs and their links, and a mapped array.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use aya_obj::generated::bpf_insn;
use tracer_common::settings::Counters;

const PROG_LOAD: libc::c_long = 5;
const LINK_CREATE: libc::c_long = 28;

/// A program's type, and how it is to be attached.
#[derive(Clone, Copy, Debug)]
pub struct Kind(u32, u32);

pub const NETFILTER: Kind = Kind(32, 45);
pub const MANY_KPROBES: Kind = Kind(2, 42);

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

/// `bpf_attr` for `BPF_LINK_CREATE` on many functions.
#[repr(C)]
#[derive(Default)]
struct LinkToFunctions {
    program: u32,
    target: u32,
    attach_type: u32,
    flags: u32,
    probe_flags: u32,
    count: u32,
    names: u64,
    addresses: u64,
    cookies: u64,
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

/// The verifier writes its reasons for a refusal to `log`, unless that is empty.
pub fn load(kind: Kind, name: &str, license: &CStr, instructions: &[bpf_insn], log: &mut [u8]) -> io::Result<OwnedFd> {
    let mut attributes = LoadProgram {
        kind: kind.0,
        instruction_count: instructions.len() as u32,
        instructions: instructions.as_ptr() as u64,
        license: license.as_ptr() as u64,
        attach_type: kind.1,
        log_level: u32::from(!log.is_empty()),
        log_size: log.len() as u32,
        log: if log.is_empty() { 0 } else { log.as_mut_ptr() as u64 },
        ..LoadProgram::default()
    };
    attributes.name[..15].iter_mut().zip(name.bytes()).for_each(|(place, byte)| *place = byte);
    // SAFETY: the pointers come from references that outlive the call.
    unsafe { create(PROG_LOAD, &attributes) }
}

/// Puts a program on a hook of the calling thread's namespace, until the link is closed.
pub fn link_to_hook(program: BorrowedFd<'_>, family: u8, hook: u8, priority: i32) -> io::Result<OwnedFd> {
    let attributes = LinkToHook {
        program: program.as_raw_fd() as u32,
        attach_type: NETFILTER.1,
        family: family.into(),
        hook: hook.into(),
        priority,
        ..LinkToHook::default()
    };
    // SAFETY: these attributes hold no pointer.
    unsafe { create(LINK_CREATE, &attributes) }
}

/// Puts a program on each function, with its cookie, until the link is closed. It takes all of them or none.
pub fn link_to_functions(program: BorrowedFd<'_>, functions: &[(&str, u64)]) -> io::Result<OwnedFd> {
    let names = functions.iter().map(|row| CString::new(row.0)).collect::<Result<Vec<_>, _>>()?;
    let pointers: Vec<u64> = names.iter().map(|name| name.as_ptr() as u64).collect();
    let cookies: Vec<u64> = functions.iter().map(|row| row.1).collect();
    let attributes = LinkToFunctions {
        program: program.as_raw_fd() as u32,
        attach_type: MANY_KPROBES.1,
        count: functions.len() as u32,
        names: pointers.as_ptr() as u64,
        cookies: cookies.as_ptr() as u64,
        ..LinkToFunctions::default()
    };
    // SAFETY: both arrays have `count` elements, and they and the names outlive the call.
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

    pub fn read(&self) -> Counters {
        // SAFETY: the mapping lives as long as `self`. It is aligned numbers, to which the probes only add atomically.
        let [lost, replacements, shed, learnt] =
            unsafe { self.0.cast::<[AtomicU64; 4]>().as_ref() }.each_ref().map(|count| count.load(Ordering::Relaxed));
        Counters { lost, replacements, shed, learnt }
    }

    pub fn lost(&self) -> u64 {
        self.read().lost
    }

    pub fn replacements(&self) -> u64 {
        self.read().replacements
    }
}

impl Drop for MappedCounters {
    fn drop(&mut self) {
        // SAFETY: `new` mapped exactly this, and no reference into it outlives `self`.
        unsafe { libc::munmap(self.0.as_ptr().cast(), size_of::<Counters>()) };
    }
}
