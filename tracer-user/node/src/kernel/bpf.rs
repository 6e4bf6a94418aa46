//! The `bpf` calls that aya does not wrap: netfilter, `kprobe_multi`, `fentry` and iterator programs and links, a
//! mapped array, and the list of a cgroup's programs.
//!
//! The kernel's `bpf_attr` has an unnamed struct for each of the older commands, which aya's bindings call
//! `__bindgen_anon_N`.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};

use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_btf_info, bpf_cmd, bpf_insn, bpf_prog_type};
use tracer_common::settings::Counters;

/// A program's type, and how it is to be attached.
#[derive(Clone, Copy, Debug)]
pub struct Kind<'a> {
    program: bpf_prog_type,
    attachment: bpf_attach_type,
    /// For `fentry`: the function's id, and the BTF of its module unless it is in the kernel proper.
    function: u32,
    module: Option<BorrowedFd<'a>>,
}

impl Kind<'_> {
    const fn new(program: bpf_prog_type, attachment: bpf_attach_type) -> Self {
        Self { program, attachment, function: 0, module: None }
    }
}

pub const NETFILTER: Kind<'_> = Kind::new(bpf_prog_type::BPF_PROG_TYPE_NETFILTER, bpf_attach_type::BPF_NETFILTER);
pub const MANY_KPROBES: Kind<'_> =
    Kind::new(bpf_prog_type::BPF_PROG_TYPE_KPROBE, bpf_attach_type::BPF_TRACE_KPROBE_MULTI);

/// An `fentry` program for the function with this id, in a module's BTF or else the kernel's.
pub fn entry_of(function: u32, module: Option<BorrowedFd<'_>>) -> Kind<'_> {
    Kind { function, module, ..Kind::new(bpf_prog_type::BPF_PROG_TYPE_TRACING, bpf_attach_type::BPF_TRACE_FENTRY) }
}

/// A program for the iterator whose function has this id in the kernel's BTF.
pub fn iterator_of(function: u32) -> Kind<'static> {
    Kind { function, ..Kind::new(bpf_prog_type::BPF_PROG_TYPE_TRACING, bpf_attach_type::BPF_TRACE_ITER) }
}

/// Attributes that are all zeros, as the kernel requires of every field that a command does not use.
fn no_attributes() -> bpf_attr {
    // SAFETY: it is a union of structs of integers.
    unsafe { std::mem::zeroed() }
}

/// # Safety
///
/// `attributes` must be what `command` expects, with valid pointers.
unsafe fn call(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<RawFd> {
    // SAFETY: the caller vouches for the attributes.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command as libc::c_long, attributes, size_of::<bpf_attr>()) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as RawFd) }
}

/// # Safety
///
/// As for [`call`], and the command must return a descriptor.
unsafe fn create(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for the call. The descriptor is new, so nothing else owns it.
    unsafe { Ok(OwnedFd::from_raw_fd(call(command, attributes)?)) }
}

/// The BTF that the kernel holds for a module.
pub fn module_btf(module: &str) -> io::Result<OwnedFd> {
    let mut id = 0;
    loop {
        let (mut next, mut open) = (no_attributes(), no_attributes());
        next.__bindgen_anon_6.__bindgen_anon_1.start_id = id;
        // SAFETY: these attributes hold no pointer, and any bytes are an id.
        id = unsafe { call(bpf_cmd::BPF_BTF_GET_NEXT_ID, &mut next).map(|_| next.__bindgen_anon_6.next_id) }?;
        open.__bindgen_anon_6.__bindgen_anon_1.btf_id = id;
        // SAFETY: these attributes hold no pointer.
        let Ok(btf) = (unsafe { create(bpf_cmd::BPF_BTF_GET_FD_BY_ID, &mut open) }) else { continue };
        if module_of(btf.as_fd())?.is_some_and(|name| name == module) {
            return Ok(btf);
        }
    }
}

/// The name of the module that a BTF object describes. None if it belongs to a BPF program.
fn module_of(btf: BorrowedFd<'_>) -> io::Result<Option<String>> {
    let mut name = [0_u8; 64];
    let (address, name_len) = (name.as_mut_ptr() as u64, name.len() as u32);
    let mut info = bpf_btf_info { btf: 0, btf_size: 0, id: 0, name: address, name_len, kernel_btf: 0 };
    let mut attributes = no_attributes();
    attributes.info.bpf_fd = btf.as_raw_fd() as u32;
    attributes.info.info_len = size_of_val(&info) as u32;
    attributes.info.info = &raw mut info as u64;
    // SAFETY: the kernel writes no more to `info` and `name` than their lengths, and both outlive the call.
    unsafe { call(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut attributes) }?;
    Ok((info.kernel_btf != 0).then(|| lasthop_rules::nla::c_text(&name)))
}

/// The ids of the programs on one cgroup that filter what its sockets receive, or else what they send.
pub fn packet_filters(cgroup: BorrowedFd<'_>, ingress: bool) -> io::Result<Vec<u32>> {
    /// The kernel's limit for one cgroup.
    const MOST: usize = 64;
    let way = if ingress { bpf_attach_type::BPF_CGROUP_INET_INGRESS } else { bpf_attach_type::BPF_CGROUP_INET_EGRESS };
    let (mut ids, mut attributes) = ([0_u32; MOST], no_attributes());
    attributes.query.__bindgen_anon_1.target_fd = cgroup.as_raw_fd() as u32;
    attributes.query.attach_type = way as u32;
    attributes.query.prog_ids = ids.as_mut_ptr() as u64;
    attributes.query.__bindgen_anon_2.prog_cnt = MOST as u32;
    // SAFETY: the kernel writes no more ids than it is told there is room for, and the array outlives the call.
    unsafe { call(bpf_cmd::BPF_PROG_QUERY, &mut attributes) }?;
    Ok(ids.into_iter().take_while(|&id| id != 0).collect())
}

/// A descriptor of its own for the link that has this id.
pub fn link_by_id(id: u32) -> io::Result<OwnedFd> {
    let mut attributes = no_attributes();
    attributes.__bindgen_anon_6.__bindgen_anon_1.link_id = id;
    // SAFETY: these attributes hold no pointer.
    unsafe { create(bpf_cmd::BPF_LINK_GET_FD_BY_ID, &mut attributes) }
}

/// Gives an object a name in a BPF file system, which then holds it.
pub fn pin(object: BorrowedFd<'_>, path: &str) -> io::Result<()> {
    let path = CString::new(path)?;
    let mut attributes = no_attributes();
    attributes.__bindgen_anon_4.pathname = path.as_ptr() as u64;
    attributes.__bindgen_anon_4.bpf_fd = object.as_raw_fd() as u32;
    // SAFETY: the path outlives the call.
    unsafe { call(bpf_cmd::BPF_OBJ_PIN, &mut attributes) }.map(drop)
}

/// The verifier writes its reasons for a refusal to `log`, unless that is empty.
pub fn load(
    kind: Kind<'_>,
    name: &str,
    license: &CStr,
    instructions: &[bpf_insn],
    log: &mut [u8],
) -> io::Result<OwnedFd> {
    let mut attributes = no_attributes();
    // SAFETY: any bytes are a value of this struct of integers.
    let program = unsafe { &mut attributes.__bindgen_anon_3 };
    (program.prog_type, program.expected_attach_type) = (kind.program as u32, kind.attachment as u32);
    program.attach_btf_id = kind.function;
    program.__bindgen_anon_1.attach_btf_obj_fd = kind.module.map_or(0, |btf| btf.as_raw_fd() as u32);
    (program.insns, program.insn_cnt) = (instructions.as_ptr() as u64, instructions.len() as u32);
    program.license = license.as_ptr() as u64;
    if !log.is_empty() {
        (program.log_level, program.log_buf, program.log_size) = (1, log.as_mut_ptr() as u64, log.len() as u32);
    }
    program.prog_name[..15].iter_mut().zip(name.bytes()).for_each(|(place, byte)| *place = byte as libc::c_char);
    // SAFETY: the pointers come from references that outlive the call.
    unsafe { create(bpf_cmd::BPF_PROG_LOAD, &mut attributes) }
}

fn link_attributes(program: BorrowedFd<'_>, attachment: bpf_attach_type) -> bpf_attr {
    let mut attributes = no_attributes();
    attributes.link_create.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
    attributes.link_create.attach_type = attachment as u32;
    attributes
}

/// Puts an `fentry` program on the function that it was loaded for, until the link is closed.
pub fn link_to_entry(program: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    // SAFETY: these attributes hold no pointer.
    unsafe { create(bpf_cmd::BPF_LINK_CREATE, &mut link_attributes(program, bpf_attach_type::BPF_TRACE_FENTRY)) }
}

/// A file that holds what an iterator program prints. Reading it runs the program.
pub fn iterate(program: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let mut attributes = link_attributes(program, bpf_attach_type::BPF_TRACE_ITER);
    // SAFETY: these attributes hold no pointer.
    let link = unsafe { create(bpf_cmd::BPF_LINK_CREATE, &mut attributes) }?;
    let mut attributes = no_attributes();
    attributes.iter_create.link_fd = link.as_raw_fd() as u32;
    // SAFETY: these attributes hold no pointer.
    unsafe { create(bpf_cmd::BPF_ITER_CREATE, &mut attributes) }
}

/// Puts a program on a hook of the calling thread's namespace, until the link is closed.
pub fn link_to_hook(program: BorrowedFd<'_>, family: u8, hook: u8, priority: i32) -> io::Result<OwnedFd> {
    let mut attributes = link_attributes(program, NETFILTER.attachment);
    attributes.link_create.__bindgen_anon_3.netfilter.pf = family.into();
    attributes.link_create.__bindgen_anon_3.netfilter.hooknum = hook.into();
    attributes.link_create.__bindgen_anon_3.netfilter.priority = priority;
    // SAFETY: these attributes hold no pointer.
    unsafe { create(bpf_cmd::BPF_LINK_CREATE, &mut attributes) }
}

/// Puts a program on each function, with its cookie, until the link is closed. It takes all of them or none.
pub fn link_to_functions(program: BorrowedFd<'_>, functions: &[(&str, u64)]) -> io::Result<OwnedFd> {
    link_to_many(program, functions, false)
}

/// As [`link_to_functions`]. The program runs as each function is entered, or else `on_return`.
pub fn link_to_many(program: BorrowedFd<'_>, functions: &[(&str, u64)], on_return: bool) -> io::Result<OwnedFd> {
    let names = functions.iter().map(|row| CString::new(row.0)).collect::<Result<Vec<_>, _>>()?;
    let pointers: Vec<u64> = names.iter().map(|name| name.as_ptr() as u64).collect();
    let cookies: Vec<u64> = functions.iter().map(|row| row.1).collect();
    let mut attributes = link_attributes(program, MANY_KPROBES.attachment);
    attributes.link_create.__bindgen_anon_3.kprobe_multi.flags = on_return.into();
    attributes.link_create.__bindgen_anon_3.kprobe_multi.cnt = functions.len() as u32;
    attributes.link_create.__bindgen_anon_3.kprobe_multi.syms = pointers.as_ptr() as u64;
    attributes.link_create.__bindgen_anon_3.kprobe_multi.cookies = cookies.as_ptr() as u64;
    // SAFETY: both arrays have `cnt` elements, and they and the names outlive the call.
    unsafe { create(bpf_cmd::BPF_LINK_CREATE, &mut attributes) }
}

/// An array of the probes' numbers, mapped for reading.
#[derive(Debug)]
pub struct MappedNumbers(NonNull<[AtomicU64]>);

impl MappedNumbers {
    /// `map` is an array that can be mapped, and has at least so many bytes.
    pub fn new(map: BorrowedFd<'_>, length: usize) -> io::Result<Self> {
        // SAFETY: the kernel picks the address, so no memory in use is replaced.
        let address =
            unsafe { libc::mmap(std::ptr::null_mut(), length, libc::PROT_READ, libc::MAP_SHARED, map.as_raw_fd(), 0) };
        let mapped = NonNull::new(address.cast()).filter(|_| address != libc::MAP_FAILED);
        let numbers = mapped.map(|start| NonNull::slice_from_raw_parts(start, length / size_of::<u64>()));
        numbers.map(Self).ok_or_else(io::Error::last_os_error)
    }

    pub fn get(&self, index: usize) -> u64 {
        // SAFETY: the mapping lives as long as `self`. It is aligned numbers, which the probes write whole.
        unsafe { self.0.as_ref() }.get(index).map_or(0, |number| number.load(Ordering::Relaxed))
    }
}

impl Drop for MappedNumbers {
    fn drop(&mut self) {
        // SAFETY: `new` mapped exactly this, and no reference into it outlives `self`.
        unsafe { libc::munmap(self.0.as_ptr().cast(), self.0.len() * size_of::<u64>()) };
    }
}

/// The probes' counters, mapped for reading.
#[derive(Debug)]
pub struct MappedCounters(MappedNumbers);

impl MappedCounters {
    pub fn new(map: BorrowedFd<'_>) -> io::Result<Self> {
        MappedNumbers::new(map, size_of::<Counters>()).map(Self)
    }

    pub fn read(&self) -> Counters {
        let [lost, replacements, shed, learnt, unfollowed_lookups] = std::array::from_fn(|index| self.0.get(index));
        Counters { lost, replacements, shed, learnt, unfollowed_lookups }
    }

    pub fn lost(&self) -> u64 {
        self.read().lost
    }

    pub fn replacements(&self) -> u64 {
        self.read().replacements
    }
}
