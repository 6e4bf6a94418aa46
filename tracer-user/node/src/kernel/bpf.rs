//! The `bpf` calls that aya does not wrap: netfilter, `kprobe_multi` and `fentry` programs and links, and a mapped array.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use aya_obj::generated::bpf_insn;
use tracer_common::settings::Counters;

const PROG_LOAD: libc::c_long = 5;
const OBJ_PIN: libc::c_long = 6;
const OBJ_GET_INFO_BY_FD: libc::c_long = 15;
const BTF_GET_FD_BY_ID: libc::c_long = 19;
const BTF_GET_NEXT_ID: libc::c_long = 23;
const LINK_CREATE: libc::c_long = 28;
const TRACE_FENTRY: u32 = 24;

/// A program's type, and how it is to be attached.
#[derive(Clone, Copy, Debug)]
pub struct Kind<'a>(u32, u32, Option<(u32, Option<BorrowedFd<'a>>)>);

pub const NETFILTER: Kind<'_> = Kind(32, 45, None);
pub const MANY_KPROBES: Kind<'_> = Kind(2, 42, None);

/// An `fentry` program for the function with this id, in a module's BTF or else the kernel's.
pub fn entry_of(function: u32, module: Option<BorrowedFd<'_>>) -> Kind<'_> {
    Kind(26, TRACE_FENTRY, Some((function, module)))
}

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
    /// About the program's own BTF, of which it has none.
    unused: [u32; 9],
    function: u32,
    module: u32,
    _pad: u32,
}

/// `bpf_attr` for `BPF_OBJ_GET_INFO_BY_FD`.
#[repr(C)]
struct Information {
    object: u32,
    length: u32,
    to: u64,
}

/// `bpf_btf_info`
#[repr(C)]
#[derive(Default)]
struct AboutBtf {
    unused: [u32; 4],
    name: u64,
    name_length: u32,
    of_the_kernel: u32,
}

/// `bpf_attr` for `BPF_OBJ_PIN`.
#[repr(C)]
struct Pin {
    path: u64,
    object: u32,
    flags: u32,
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
/// `attributes` must be what `command` expects, with valid pointers.
unsafe fn call<T>(command: libc::c_long, attributes: &mut T) -> io::Result<RawFd> {
    // SAFETY: the caller vouches for the attributes.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as RawFd) }
}

/// # Safety
///
/// As for [`call`], and the command must return a descriptor.
unsafe fn create<T>(command: libc::c_long, mut attributes: T) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the call. The descriptor is new, so nothing else owns it.
    unsafe { Ok(OwnedFd::from_raw_fd(call(command, &mut attributes)?)) }
}

/// The BTF that the kernel holds for a module.
pub fn module_btf(module: &str) -> io::Result<OwnedFd> {
    // The id to go on from, and the next.
    let mut ids = [0_u32; 2];
    loop {
        // SAFETY: these attributes hold no pointer.
        unsafe { call(BTF_GET_NEXT_ID, &mut ids) }?;
        ids[0] = ids[1];
        // SAFETY: nor do these.
        let Ok(btf) = (unsafe { create(BTF_GET_FD_BY_ID, ids[0]) }) else { continue };
        let mut name = [0_u8; 64];
        let mut about = AboutBtf { name: name.as_mut_ptr() as u64, name_length: 64, ..AboutBtf::default() };
        let (length, to) = (size_of::<AboutBtf>() as u32, &raw mut about as u64);
        // SAFETY: the kernel writes no more to `about` and `name` than their lengths, and both outlive the call.
        unsafe { call(OBJ_GET_INFO_BY_FD, &mut Information { object: btf.as_raw_fd() as u32, length, to }) }?;
        if about.of_the_kernel != 0 && lasthop_rules::nla::c_text(&name) == module {
            return Ok(btf);
        }
    }
}

/// Gives an object a name in a BPF file system, which then holds it.
pub fn pin(object: BorrowedFd<'_>, path: &str) -> io::Result<()> {
    let path = CString::new(path)?;
    let mut attributes = Pin { path: path.as_ptr() as u64, object: object.as_raw_fd() as u32, flags: 0 };
    // SAFETY: the path outlives the call.
    unsafe { call(OBJ_PIN, &mut attributes) }.map(drop)
}

/// Puts an `fentry` program on the function that it was loaded for, until the link is closed.
pub fn link_to_entry(program: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    // SAFETY: a program, no target and a type of attachment hold no pointer.
    unsafe { create(LINK_CREATE, [program.as_raw_fd() as u32, 0, TRACE_FENTRY]) }
}

/// The verifier writes its reasons for a refusal to `log`, unless that is empty.
pub fn load(
    kind: Kind<'_>,
    name: &str,
    license: &CStr,
    instructions: &[bpf_insn],
    log: &mut [u8],
) -> io::Result<OwnedFd> {
    let (function, module) = kind.2.unwrap_or_default();
    let mut attributes = LoadProgram {
        function,
        module: module.map_or(0, |btf| btf.as_raw_fd() as u32),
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
    unsafe { create(PROG_LOAD, attributes) }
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
    unsafe { create(LINK_CREATE, attributes) }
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
    unsafe { create(LINK_CREATE, attributes) }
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
