//! Typed addresses of kernel objects. A read that fails, as of a null pointer or an absent field, gives zero.

#![allow(unsafe_code)]

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated as helper;
use tracer_common::offsets::ABSENT;
use tracer_common::settings::CAST_CALL;

use crate::shared::offset;

/// Types for which any bytes are a value.
pub trait Plain: Copy {}
impl Plain for u8 {}
impl Plain for u16 {}
impl Plain for i16 {}
impl Plain for u32 {}
impl Plain for i32 {}
impl Plain for u64 {}
impl<T: Plain, const N: usize> Plain for [T; N] {}
impl Plain for network_types::ip::Ipv4Hdr {}
impl Plain for network_types::ip::Ipv6Hdr {}
impl Plain for network_types::udp::UdpHdr {}

/// The verifier wants every stack access aligned, and the compiler reads byte arrays in wider units.
#[repr(C, align(8))]
struct Aligned<T>(MaybeUninit<T>);

/// Beyond this size, a helper's copy is quicker than loads.
const LOADED_BYTES: usize = 40;

/// Reads through a helper, which every kernel has. That takes some 100 instructions.
#[inline(always)]
pub fn fetch<T: Plain>(address: u64) -> T {
    let mut value = Aligned(MaybeUninit::<T>::uninit());
    // SAFETY: the helper checks the address, and fills the whole buffer, with zeros if it fails.
    unsafe {
        helper::bpf_probe_read_kernel(value.0.as_mut_ptr().cast(), size_of::<T>() as u32, address as *const _);
        value.0.assume_init()
    }
}

/// A pointer that the kernel lets us load from: a load that would fault gives zero.
#[inline(always)]
fn cast(address: u64) -> *const u8 {
    let pointer;
    // SAFETY: the loader makes it a call of `bpf_rdonly_cast`, which takes any address, with the id of an array of
    // bytes. It is declared pure so that an object is cast once: the verifier rewrites the whole program for each call.
    unsafe {
        core::arch::asm!(
            "r2 = {number}",
            "call {number}",
            number = const CAST_CALL,
            in("r1") address,
            lateout("r0") pointer,
            lateout("r1") _, lateout("r2") _, lateout("r3") _, lateout("r4") _, lateout("r5") _,
            options(pure, nomem, nostack),
        );
    }
    pointer
}

/// 64 bytes of memory, of which only a few will be wanted.
pub struct Window(#[cfg(feature = "direct")] *const u8, #[cfg(not(feature = "direct"))] [u64; 8]);

impl Window {
    #[inline(always)]
    pub fn new(address: u64) -> Self {
        #[cfg(feature = "direct")]
        return Self(cast(address));
        #[cfg(not(feature = "direct"))]
        Self(fetch(address))
    }

    #[inline(always)]
    pub fn get<T: Plain>(&self, at: usize) -> T {
        assert!(at + size_of::<T>() <= 64 && at.is_multiple_of(align_of::<T>()));
        #[cfg(feature = "direct")]
        // SAFETY: the pointer is from `cast`.
        return unsafe { self.0.add(at).cast::<T>().read_volatile() };
        #[cfg(not(feature = "direct"))]
        // SAFETY: it is aligned and within the copy.
        unsafe {
            self.0.as_ptr().byte_add(at).cast::<T>().read()
        }
    }
}

/// Reads by plain loads, of some 10 instructions each.
#[inline(always)]
fn load<T: Plain>(address: u64, offset: u32) -> T {
    let mut value = Aligned(MaybeUninit::<T>::uninit());
    let to = value.0.as_mut_ptr().cast::<u8>();
    let from = cast(address).wrapping_add(offset as usize);
    // SAFETY: the pieces cover `value` exactly, each aligned within it.
    unsafe {
        macro_rules! piece {
            ($kind:ty, $at:expr, $wanted:expr) => {
                if $wanted {
                    to.add($at).cast::<$kind>().write(from.add($at).cast::<$kind>().read_volatile());
                }
            };
        }
        let size = size_of::<T>();
        piece!(u64, 0, size >= 8);
        piece!(u64, 8, size >= 16);
        piece!(u64, 16, size >= 24);
        piece!(u64, 24, size >= 32);
        piece!(u64, 32, size >= 40);
        piece!(u32, size & !7, size & 4 != 0);
        piece!(u16, size & !3, size & 2 != 0);
        piece!(u8, size & !1, size & 1 != 0);
        value.0.assume_init()
    }
}

#[inline(always)]
pub fn read<T: Plain>(address: u64) -> T {
    if cfg!(feature = "direct") && size_of::<T>() <= LOADED_BYTES { load(address, 0) } else { fetch(address) }
}

#[inline(always)]
pub fn read_into<T: Plain>(value: &mut T, address: u64) {
    if cfg!(feature = "direct") && size_of::<T>() <= LOADED_BYTES {
        *value = load(address, 0);
    } else {
        // SAFETY: the helper checks the address, and any bytes are a `T`.
        unsafe { helper::bpf_probe_read_kernel((&raw mut *value).cast(), size_of::<T>() as u32, address as *const _) };
    }
}

#[inline(always)]
pub fn read_user_into<T: Plain>(value: &mut T, address: u64) {
    // SAFETY: the helper checks the address, and any bytes are a `T`.
    unsafe { helper::bpf_probe_read_user((&raw mut *value).cast(), size_of::<T>() as u32, address as *const _) };
}

/// Copies a string, cut to fit and ended by a NUL.
#[inline(always)]
pub fn read_text<const N: usize>(text: &mut [u8; N], address: u64) {
    // SAFETY: the helper checks the address, and writes at most N bytes.
    unsafe { helper::bpf_probe_read_kernel_str(text.as_mut_ptr().cast(), N as u32, address as *const _) };
}

/// The field at `offset` of the object at `base`.
#[inline(always)]
pub fn field<T: Plain + Default>(base: u64, offset: u32) -> T {
    match offset {
        ABSENT => T::default(),
        _ if cfg!(feature = "direct") => load(base, offset),
        _ => fetch(base.wrapping_add(offset.into())),
    }
}

/// As [`field`], without a copy on the stack.
#[inline(always)]
pub fn field_into<T: Plain + Default>(value: &mut T, base: u64, offset: u32) {
    if cfg!(feature = "direct") { *value = field(base, offset) } else { read_into(value, base + u64::from(offset)) }
}

/// Copies a value onto itself through a helper, so that the verifier forgets what it knew about it.
///
/// Paths that differ only in the value then merge. Without this, 5.10 checks the rest of a gate once for every
/// combination of protocols.
#[inline(always)]
pub fn blur<T>(value: &mut T) {
    let pointer = (&raw mut *value).cast();
    // SAFETY: the source is readable, so the copy succeeds and changes nothing.
    unsafe { helper::bpf_probe_read_kernel(pointer, size_of::<T>() as u32, pointer) };
}

/// A pointer that the verifier tracks, as a number that it does not.
#[inline(always)]
pub fn address_of<T>(pointer: *const T) -> u64 {
    fetch((&raw const pointer) as u64)
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes nothing.
    unsafe { helper::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn random_id() -> u64 {
    // SAFETY: the helper takes nothing.
    unsafe { u64::from(helper::bpf_get_prandom_u32()) << 32 | u64::from(helper::bpf_get_prandom_u32()) }
}

#[derive(Clone, Copy)]
pub struct Net(pub u64);

impl Net {
    #[inline(always)]
    pub fn inode(self) -> u32 {
        field(self.0, offset!(net_inode))
    }
}

#[derive(Clone, Copy)]
pub struct Device(pub u64);

impl Device {
    pub const NONE: Self = Self(0);
    pub const ETHERNET: u16 = 1;
    /// The hardware type of tun and WireGuard devices.
    pub const HEADERLESS: u16 = 0xfffe;

    #[inline(always)]
    pub fn net(self) -> Net {
        Net(field(self.0, offset!(dev_net)))
    }

    #[inline(always)]
    pub fn index(self) -> u32 {
        field(self.0, offset!(dev_index))
    }

    #[inline(always)]
    pub fn hardware(self) -> u16 {
        field(self.0, offset!(dev_type))
    }

    /// The address of its kind's name.
    #[inline(always)]
    pub fn kind(self) -> u64 {
        field(field(self.0, offset!(dev_link_ops)), offset!(link_ops_kind))
    }
}

#[derive(Clone, Copy)]
pub struct Skb(pub u64);

impl Skb {
    #[inline(always)]
    pub fn head(self) -> u64 {
        field(self.0, offset!(skb_head))
    }

    #[inline(always)]
    pub fn data(self) -> u64 {
        field(self.0, offset!(skb_data))
    }

    #[inline(always)]
    pub fn device(self) -> Device {
        Device(field(self.0, offset!(skb_dev)))
    }

    #[inline(always)]
    pub fn sock(self) -> Sock {
        Sock(field(self.0, offset!(skb_sk)))
    }

    #[inline(always)]
    pub fn is_ip(self) -> bool {
        matches!(u16::from_be(field(self.0, offset!(skb_protocol))), 0x0800 | 0x86dd)
    }

    /// On arrival the kernel has not set the header's offset yet, and the header is where the data starts.
    #[inline(always)]
    pub fn network_header(self, arriving: bool) -> u64 {
        if arriving { self.data() } else { self.head() + u64::from(field::<u16>(self.0, offset!(skb_network_header))) }
    }
}

#[derive(Clone, Copy)]
pub struct Sock(pub u64);

impl Sock {
    #[inline(always)]
    pub fn state(self) -> u8 {
        field(self.0, offset!(sk_state))
    }

    #[inline(always)]
    pub fn protocol(self) -> u16 {
        field(self.0, offset!(sk_protocol))
    }

    /// Its file's inode number, which unlike its address is not reused at once. 0 if it has no file.
    #[inline(always)]
    pub fn inode(self) -> u64 {
        // These two are only the head of a socket.
        const TIME_WAIT: u8 = 6;
        const NEW_SYN_RECV: u8 = 12;
        if self.0 == 0 || matches!(self.state(), TIME_WAIT | NEW_SYN_RECV) {
            return 0;
        }
        let file: u64 = field(field(self.0, offset!(sk_socket)), offset!(socket_file));
        field(field(file, offset!(file_inode)), offset!(inode_number))
    }
}

#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes nothing.
        Self(unsafe { helper::bpf_get_current_task() })
    }

    /// The IPv4 or IPv6 socket that a file descriptor names.
    #[inline(always)]
    pub fn ip_socket(self, descriptor: u32) -> Option<Sock> {
        const TYPE_BITS: u16 = 0o170_000;
        const SOCKET: u16 = 0o140_000;
        let table: u64 = field(field(self.0, offset!(task_files)), offset!(files_table));
        if descriptor >= field(table, offset!(table_size)) {
            return None;
        }
        let file: u64 = read(field::<u64>(table, offset!(table_files)) + u64::from(descriptor) * 8);
        if field::<u16>(field(file, offset!(file_inode)), offset!(inode_mode)) & TYPE_BITS != SOCKET {
            return None;
        }
        let sock: u64 = field(field(file, offset!(file_private)), offset!(socket_sk));
        matches!(field::<u16>(sock, offset!(sk_family)), 2 | 10).then_some(Sock(sock))
    }
}
