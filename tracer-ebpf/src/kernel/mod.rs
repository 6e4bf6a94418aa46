//! Typed addresses of kernel objects.

#![allow(unsafe_code)]

mod memory;

use aya_ebpf::helpers::generated as helper;
use tracer_common::filter::property::UNTAGGED;
use tracer_common::offsets::ABSENT;

pub use self::memory::{
    Window, address_of, fetch, field, field_into, hide_from_verifier, read, read_bytes, read_into, read_text,
    read_user_into,
};
use crate::shared::offset;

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

/// The ids of the current process and thread.
#[derive(Clone, Copy)]
pub struct Ids {
    pub process: u32,
    pub thread: u32,
}

impl Ids {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes nothing.
        let both = unsafe { helper::bpf_get_current_pid_tgid() };
        Self { process: (both >> 32) as u32, thread: both as u32 }
    }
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

    /// The end of the data in the buffer's linear part.
    #[inline(always)]
    pub fn tail(self) -> u64 {
        self.head() + u64::from(field::<u32>(self.0, offset!(skb_tail)))
    }

    /// Its `skb_shared_info`.
    #[inline(always)]
    pub fn shared_info(self) -> u64 {
        self.head() + u64::from(field::<u32>(self.0, offset!(skb_end)))
    }

    #[inline(always)]
    pub fn device(self) -> Device {
        Device(field(self.0, offset!(skb_dev)))
    }

    #[inline(always)]
    pub fn sock(self) -> Sock {
        Sock(field(self.0, offset!(skb_sk)))
    }

    /// Its route, or what stands in for one. 0 if it has none.
    #[inline(always)]
    pub fn route(self) -> u64 {
        field::<u64>(self.0, offset!(skb_refdst)) & !1
    }

    #[inline(always)]
    pub fn route_device(self) -> Device {
        Device(field(self.route(), offset!(dst_dev)))
    }

    /// The index of the device that it came in by. 0 if it was sent from here.
    #[inline(always)]
    pub fn input_index(self) -> u32 {
        field(self.0, offset!(skb_input))
    }

    /// The bit field at this offset, which counts bits.
    #[inline(always)]
    pub fn bits(self, offset: u32, width: u32) -> u8 {
        if offset == ABSENT { 0 } else { field::<u8>(self.0, offset / 8) >> (offset % 8) & ((1 << width) - 1) }
    }

    /// Its `PACKET_*`, which says whether the frame was for this host, for a group or for another.
    #[inline(always)]
    pub fn addressed(self) -> u8 {
        self.bits(offset!(skb_addressed), 3)
    }

    /// The id in the VLAN tag that is kept beside its data, or [`UNTAGGED`].
    #[inline(always)]
    pub fn vlan(self) -> u32 {
        let tagged = match offset!(skb_vlan_present) {
            ABSENT => field::<u16>(self.0, offset!(skb_vlan_protocol)) != 0,
            bit => self.bits(bit, 1) != 0,
        };
        if tagged { u32::from(field::<u16>(self.0, offset!(skb_vlan_tag))) % UNTAGGED } else { UNTAGGED }
    }

    #[inline(always)]
    pub fn has_conntrack(self) -> bool {
        field::<u64>(self.0, offset!(skb_nfct)) != 0
    }

    /// Its Ethernet type.
    #[inline(always)]
    pub fn protocol(self) -> u16 {
        u16::from_be(field(self.0, offset!(skb_protocol)))
    }

    #[inline(always)]
    pub fn is_ip(self) -> bool {
        matches!(self.protocol(), 0x0800 | 0x86dd)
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
        field(field(self.file(), offset!(file_inode)), offset!(inode_number))
    }

    /// Its `struct file`. 0 if it has none, as before it is accepted.
    #[inline(always)]
    pub fn file(self) -> u64 {
        // These two are only the head of a socket.
        const TIME_WAIT: u8 = 6;
        const NEW_SYN_RECV: u8 = 12;
        if self.0 == 0 || matches!(self.state(), TIME_WAIT | NEW_SYN_RECV) {
            return 0;
        }
        field(field(self.0, offset!(sk_socket)), offset!(socket_file))
    }
}

/// Fills `frames` with the kernel's return addresses, and the rest with zeros. `context` is the program's.
#[inline(always)]
pub fn stack_into<const N: usize>(frames: &mut [u64; N], context: *mut core::ffi::c_void) {
    // SAFETY: the helper writes exactly the array, with zeros if it fails.
    unsafe { helper::bpf_get_stack(context, frames.as_mut_ptr().cast(), size_of_val(frames) as u32, 0) };
}

#[derive(Clone, Copy)]
pub struct Task(pub u64);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helper takes nothing.
        Self(unsafe { helper::bpf_get_current_task() })
    }

    /// The `struct file` that a descriptor names, or 0.
    #[inline(always)]
    pub fn file(self, descriptor: u32) -> u64 {
        let table: u64 = field(field(self.0, offset!(task_files)), offset!(files_table));
        if descriptor >= field(table, offset!(table_size)) {
            return 0;
        }
        read(field::<u64>(table, offset!(table_files)) + u64::from(descriptor) * 8)
    }

    /// The address of its array of open files, which always has at least 64.
    #[inline(always)]
    pub fn files(self) -> u64 {
        field(field(field(self.0, offset!(task_files)), offset!(files_table)), offset!(table_files))
    }

    /// The IPv4 or IPv6 socket that a file descriptor names.
    #[inline(always)]
    pub fn ip_socket(self, descriptor: u32) -> Option<Sock> {
        const TYPE_BITS: u16 = 0o170_000;
        const SOCKET: u16 = 0o140_000;
        let file = self.file(descriptor);
        if field::<u16>(field(file, offset!(file_inode)), offset!(inode_mode)) & TYPE_BITS != SOCKET {
            return None;
        }
        let sock: u64 = field(field(file, offset!(file_private)), offset!(socket_sk));
        matches!(field::<u16>(sock, offset!(sk_family)), 2 | 10).then_some(Sock(sock))
    }
}
