//! Reading the kernel's memory. A read that fails, as of a null pointer or an absent field, gives zero.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated as helper;
use tracer_common::offsets::ABSENT;
use tracer_common::settings::CAST_CALL;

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

/// Fills a slice whose length is known only when the program runs. Returns whether it could be read.
#[inline(always)]
pub fn read_bytes(bytes: &mut [u8], address: u64) -> bool {
    // SAFETY: the helper checks the address, and writes exactly the slice.
    unsafe { helper::bpf_probe_read_kernel(bytes.as_mut_ptr().cast(), bytes.len() as u32, address as *const _) == 0 }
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
/// Paths that differ only in the value then merge. Without this, 5.10 checks the rest of `classify` once for every
/// combination of protocols.
#[inline(always)]
pub fn hide_from_verifier<T>(value: &mut T) {
    let pointer = (&raw mut *value).cast();
    // SAFETY: the source is readable, so the copy succeeds and changes nothing.
    unsafe { helper::bpf_probe_read_kernel(pointer, size_of::<T>() as u32, pointer) };
}

/// Turns a pointer into a plain number, which the verifier allows only by way of memory.
#[inline(always)]
pub fn address_of<T>(pointer: *const T) -> u64 {
    fetch((&raw const pointer) as u64)
}
