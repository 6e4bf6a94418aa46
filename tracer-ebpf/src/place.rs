//! Where a probe met a packet: the stage, the devices and the namespace.

use aya_ebpf::EbpfContext;
use aya_ebpf::programs::RawTracePointContext;
use tracer_common::event::stage;

use crate::kernel::{Device, Net, Skb};
use crate::shared::{only_losses, setting};

pub const INET: u8 = 2;
pub const INET6: u8 = 10;

pub struct Place {
    /// Their meaning depends on the stage; see [`stage`].
    pub args: [u64; 2],
    pub device: Device,
    pub output: Device,
    /// The namespace, if the probed function is given it. Otherwise 0, and the device's namespace is used.
    pub net: Net,
    pub socket: u64,
    /// At a drop, the program's context.
    pub context: *mut core::ffi::c_void,
    pub namespace: u32,
    pub stage: u8,
    /// The kernel has not set the packet's network header yet.
    pub arriving: bool,
    /// The bytes of VLAN tags between that header and the packet.
    pub tags: u8,
}

impl Place {
    // Netfilter's hook numbers.
    pub const INPUT: u64 = 1;
    pub const OUTPUT: u64 = 3;
    pub const POSTROUTING: u64 = 4;

    #[inline(always)]
    pub fn new(stage: u8, device: Device) -> Self {
        let arriving = stage == stage::RECEIVE;
        let (output, net, context) = (Device::NONE, Net(0), core::ptr::null_mut());
        Self { args: [0; 2], device, output, net, socket: 0, context, namespace: 0, stage, arriving, tags: 0 }
    }

    /// The place of a `kfree_skb`.
    #[inline(always)]
    pub fn of_drop(skb: Skb, context: &RawTracePointContext) -> Self {
        let mut place = Self::new(stage::DROPPED, skb.device());
        (place.args[0], place.context) = (context.arg(1), context.as_ptr());
        if setting!(drop_reasons) != 0 {
            place.args[1] = context.arg::<u32>(2).into();
        }
        if only_losses() {
            // With these, user space can infer the hook at which a packet was dropped that it has not seen before.
            place.args[1] |= u64::from(skb.input_index()) << 32;
            place.output = skb.route_device();
        }
        place
    }

    /// Fills in `namespace`.
    #[inline(always)]
    pub fn locate(&mut self) {
        self.namespace = if self.net.0 == 0 { self.device.net().inode() } else { self.net.inode() };
    }

    /// Whether this is that stage of that IPv4 or IPv6 hook.
    #[inline(always)]
    pub fn is_hook(&self, stage: u8, hook: u64) -> bool {
        self.stage == stage && matches!(self.args[0] as u8, INET | INET6) && self.args[1] == hook
    }

    /// Whether a packet that a local socket has just sent can be seen first here.
    #[inline(always)]
    pub fn is_local_output(&self) -> bool {
        self.stage == stage::OUTPUT || self.is_hook(stage::HOOK, Self::OUTPUT)
    }
}
