//! Other people's eBPF programs: ones that drop, redirect or rewrite, a few instructions each.

use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::mount::{MountFlags, mount};

use super::{Lab, in_guest};

const PINS: &str = "/run/bpf";
const BPF_PROG_LOAD: u32 = 5;
const BPF_OBJ_PIN: u32 = 6;
const BPF_PROG_GET_FD_BY_ID: u32 = 13;
const BPF_LINK_CREATE: u32 = 28;

// Program types.
const SCHED_CLS: u32 = 3;
const XDP: u32 = 6;
const CGROUP_SKB: u32 = 8;
const SOCK_ADDR: u32 = 18;

// Operations, on 32 bits.
const SET: u8 = 0xb4;
const READ: u8 = 0x61;
const WRITE: u8 = 0x63;
const SKIP_UNLESS_EQUAL: u8 = 0x56;
const CALL: u8 = 0x85;
const EXIT: u64 = 0x95;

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
    device: u32,
    attach_type: u32,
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
    pub fn pin_dropper(&self, dropper: Dropper) -> Result<()> {
        // TC_ACT_SHOT, and XDP_DROP.
        let (kind, verdict) = match dropper {
            Dropper::Tc => (SCHED_CLS, 2),
            Dropper::Xdp => (XDP, 1),
        };
        pin(&load("deny_all", kind, 0, &[instruction(SET, 0, 0, verdict), EXIT])?, c"/run/bpf/deny")
    }

    /// Pins a tc program at `/run/bpf/NAME`, which writes `note` into each packet's control block and drops it.
    pub fn pin_noting_dropper(&self, name: &str, note: [u32; 5]) -> Result<()> {
        /// The offset of `cb` in `__sk_buff`.
        const CONTROL_BLOCK: u16 = 48;
        let write = |(index, word): (u16, u32)| {
            [instruction(SET, 2, 0, word), instruction(WRITE, 1 | 2 << 4, CONTROL_BLOCK + 4 * index, 0)]
        };
        let code: Vec<u64> = (0..).zip(note).flat_map(write).chain([instruction(SET, 0, 0, 2), EXIT]).collect();
        // The kernel takes 15 bytes of a name.
        pin(&load(&name[..name.len().min(15)], SCHED_CLS, 0, &code)?, &CString::new(format!("{PINS}/{name}"))?)
    }

    /// Pins a tc program at `/run/bpf/redirect`, which hands each packet to the far end of a veth, as Cilium's do.
    pub fn pin_redirect(&self, namespace: &str, veth: &str) -> Result<()> {
        const CHANGE_TYPE: u32 = 32;
        const REDIRECT_PEER: u32 = 155;
        let socket = self.within(namespace, UnixDatagram::unbound)?;
        let index = rustix::net::netdevice::name_to_index(&socket, &self.spell(veth))?;
        let code = [
            // Linux 5.10 would leave it marked as another host's.
            instruction(SET, 2, 0, libc::PACKET_HOST.into()),
            instruction(CALL, 0, 0, CHANGE_TYPE),
            instruction(SET, 1, 0, index),
            instruction(SET, 2, 0, 0),
            instruction(CALL, 0, 0, REDIRECT_PEER),
            EXIT,
        ];
        pin(&load("to_the_pod", SCHED_CLS, 0, &code)?, c"/run/bpf/redirect")
    }

    /// Has every `connect` to an address go to `backend` instead, as a socket-level load balancer does.
    pub fn rewrite_connects(&self, service: &str, backend: &str) -> Result<()> {
        const INET4_CONNECT: u32 = 10;
        // The offsets of `user_ip4` and `user_port` in `bpf_sock_addr`.
        const ADDRESS: u16 = 4;
        const PORT: u16 = 24;
        let (service, backend): (Ipv4Addr, SocketAddrV4) = (self.spell(service).parse()?, self.spell(backend).parse()?);
        let code = [
            instruction(READ, 2 | 1 << 4, ADDRESS, 0),
            instruction(SKIP_UNLESS_EQUAL, 2, 4, u32::from_ne_bytes(service.octets())),
            instruction(SET, 2, 0, u32::from_ne_bytes(backend.ip().octets())),
            instruction(WRITE, 1 | 2 << 4, ADDRESS, 0),
            instruction(SET, 2, 0, backend.port().to_be().into()),
            instruction(WRITE, 1 | 2 << 4, PORT, 0),
            instruction(SET, 0, 0, 1),
            EXIT,
        ];
        self.attach_to_cgroup("", &load("balance", SOCK_ADDR, INET4_CONNECT, &code)?, INET4_CONNECT)
    }

    /// Makes the cgroup of a systemd unit, with a program of this name that drops all that its sockets are sent.
    pub fn filtered_unit(&self, unit: &str, program: &str) -> Result<()> {
        const INET_INGRESS: u32 = 0;
        let program = load(program, CGROUP_SKB, INET_INGRESS, &[instruction(SET, 0, 0, 0), EXIT])?;
        self.attach_to_cgroup(unit, &program, INET_INGRESS)
    }

    #[allow(unsafe_code)]
    fn attach_to_cgroup(&self, name: &str, program: &OwnedFd, attach_type: u32) -> Result<()> {
        ensure!(in_guest(), "only in a guest may the lab attach a program to a cgroup");
        let folder = Path::new("/sys/fs/cgroup").join(name);
        let cgroup = fs::create_dir_all(&folder).and_then(|()| File::open(folder))?;
        let link = [program.as_raw_fd() as u32, cgroup.as_raw_fd() as u32, attach_type, 0];
        // SAFETY: `link` has this command's layout; the result is a new descriptor.
        self.keep(unsafe { OwnedFd::from_raw_fd(bpf(BPF_LINK_CREATE, &link).context("cannot attach to the cgroup")?) });
        Ok(())
    }
}

/// `registers` has the destination in its low half, and the source in its high one.
fn instruction(operation: u8, registers: u8, offset: u16, value: u32) -> u64 {
    u64::from(operation) | u64::from(registers) << 8 | u64::from(offset) << 16 | u64::from(value) << 32
}

#[allow(unsafe_code)]
fn load(name: &str, kind: u32, attach_type: u32, code: &[u64]) -> Result<OwnedFd> {
    let mut load = Load {
        kind,
        count: code.len().try_into()?,
        instructions: code.as_ptr() as u64,
        licence: c"MIT".as_ptr() as u64,
        unused: [0; 3],
        name: [0; 16],
        device: 0,
        attach_type,
    };
    load.name[..name.len()].copy_from_slice(name.as_bytes());
    // SAFETY: `load` has this command's layout and points at live data; the result is a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(bpf(BPF_PROG_LOAD, &load).with_context(|| format!("cannot load {name}"))?) })
}

#[allow(unsafe_code)]
fn pin(program: &OwnedFd, path: &CStr) -> Result<()> {
    if !Path::new(PINS).exists() {
        fs::create_dir(PINS)?;
        mount("bpf", PINS, "bpf", MountFlags::empty(), None)?;
    }
    let pin = Pin { path: path.as_ptr() as u64, descriptor: program.as_raw_fd() as u32, flags: 0 };
    // SAFETY: `pin` has this command's layout and points at a live string.
    unsafe { bpf(BPF_OBJ_PIN, &pin) }.context("cannot pin a program").map(drop)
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
