//! Other people's eBPF programs: ones that drop every packet, pinned where `ip` and `tc` can attach them.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};
use rustix::mount::{MountFlags, mount};

use super::Lab;

const PINS: &str = "/run/bpf";
const BPF_PROG_LOAD: u32 = 5;
const BPF_OBJ_PIN: u32 = 6;
const BPF_PROG_GET_FD_BY_ID: u32 = 13;

#[derive(Clone, Copy, Debug)]
pub enum Dropper {
    Tc,
    Xdp,
}

/// `union bpf_attr`, as far as `BPF_PROG_LOAD` needs it.
#[repr(C)]
struct Load {
    kind: u32,
    count: u32,
    instructions: u64,
    licence: u64,
    unused: [u64; 3],
    name: [u8; 16],
}

/// `union bpf_attr`, as `BPF_OBJ_PIN` reads it.
#[repr(C)]
struct Pin {
    path: u64,
    descriptor: u32,
    flags: u32,
}

impl Lab {
    /// Pins a program called `deny_all` at `/run/bpf/deny`.
    #[allow(unsafe_code)]
    pub fn pin_dropper(&self, dropper: Dropper) -> Result<()> {
        // The program type, and its verdict: SCHED_CLS and TC_ACT_SHOT; XDP and XDP_DROP.
        let (kind, verdict): (u32, u64) = match dropper {
            Dropper::Tc => (3, 2),
            Dropper::Xdp => (6, 1),
        };
        if !Path::new(PINS).exists() {
            fs::create_dir(PINS)?;
            mount("bpf", PINS, "bpf", MountFlags::empty(), None)?;
        }
        // r0 = verdict; exit
        let instructions = [0xb7 | verdict << 32, 0x95];
        let load = Load {
            kind,
            count: 2,
            instructions: instructions.as_ptr() as u64,
            licence: c"MIT".as_ptr() as u64,
            unused: [0; 3],
            name: *b"deny_all\0\0\0\0\0\0\0\0",
        };
        // SAFETY: `load` has this command's layout and points at live data; the result is a new descriptor.
        let program = unsafe { OwnedFd::from_raw_fd(bpf(BPF_PROG_LOAD, &load).context("cannot load a dropper")?) };
        let pin = Pin { path: c"/run/bpf/deny".as_ptr() as u64, descriptor: program.as_raw_fd() as u32, flags: 0 };
        // SAFETY: `pin` has this command's layout and points at a static string.
        unsafe { bpf(BPF_OBJ_PIN, &pin) }.context("cannot pin a dropper")?;
        Ok(())
    }
}

#[allow(unsafe_code)]
pub fn program_is_loaded(id: u32) -> bool {
    // SAFETY: this command reads only the id, and its result is a new descriptor.
    unsafe { bpf(BPF_PROG_GET_FD_BY_ID, &id).map(|descriptor| OwnedFd::from_raw_fd(descriptor)) }.is_ok()
}

/// # Safety
/// `attributes` must be what `command` expects, with valid pointers.
#[allow(unsafe_code)]
unsafe fn bpf<T>(command: u32, attributes: &T) -> io::Result<i32> {
    // SAFETY: the caller vouches for the contents, and the size is their own.
    let result = unsafe { libc::syscall(libc::SYS_bpf, command, std::ptr::from_ref(attributes), size_of::<T>()) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
}
