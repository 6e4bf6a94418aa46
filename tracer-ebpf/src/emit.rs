//! Writing events to the ring buffer.

use aya_ebpf::bindings::BPF_RB_AVAIL_DATA;
use aya_ebpf::macros::map;
use aya_ebpf::maps::RingBuf;
use tracer_common::event::{self, HEADER_BYTES, Sighting, flag, kind, stage};

use crate::flows::{self, voice};
use crate::follow::Packet;
use crate::history;
use crate::kernel::{Device, Net, Skb, field, field_into, now, read_into};
use crate::shared::{count_lost, offset, only_losses, setting};

#[map]
static EVENTS: RingBuf = RingBuf::with_byte_size(4 << 20, 0);

pub const INET: u8 = 2;
pub const INET6: u8 = 10;

/// Where a probe met a packet.
pub struct Place {
    pub args: [u64; 2],
    pub device: Device,
    pub output: Device,
    /// If the probe is told; else it is the device's.
    pub net: Net,
    pub socket: u64,
    pub namespace: u32,
    pub stage: u8,
    /// The kernel has not set the packet's network header yet.
    arriving: bool,
}

impl Place {
    pub const INPUT: u64 = 1;
    pub const OUTPUT: u64 = 3;

    #[inline(always)]
    pub fn new(stage: u8, device: Device) -> Self {
        let arriving = stage == stage::RECEIVE;
        Self { args: [0; 2], device, output: Device::NONE, net: Net(0), socket: 0, namespace: 0, stage, arriving }
    }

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

/// Lets `fill` write an event in place, or counts it as lost.
#[inline(always)]
#[allow(unsafe_code)]
pub fn event<T: 'static>(fill: impl FnOnce(&mut T)) {
    match EVENTS.reserve::<T>(0) {
        Some(mut slot) => {
            // SAFETY: events are plain integers, and the ring's pages are initialised, if only by older events.
            fill(unsafe { slot.assume_init_mut() });
            slot.submit(0);
        }
        None => count_lost(),
    }
}

/// Copies an event whose length varies, or counts it as lost.
#[inline(always)]
pub fn bytes(event: &[u8]) {
    if EVENTS.output::<[u8]>(event, 0).is_err() {
        count_lost();
    }
}

#[inline(always)]
pub fn is_busy() -> bool {
    EVENTS.query(BPF_RB_AVAIL_DATA.into()) >= setting!(busy_bytes).into()
}

/// Lets `fill` write an event about a packet: to its flow's history while that is only remembered, else to the ring.
#[inline(always)]
pub fn about<T: history::Event>(packet: &mut Packet, fill: impl Fn(&mut T, &Packet)) {
    if only_losses() && packet.voice == voice::REMEMBERED {
        if let Some(flow) = flows::remembered(packet.flow) {
            return history::add(
                &mut flow.latest,
                #[inline(always)]
                |event| fill(event, packet),
            );
        }
        if flows::reported(packet.flow).is_none() {
            return;
        }
        packet.voice = voice::REPORTED;
    }
    event(
        #[inline(always)]
        |event| fill(event, packet),
    );
}

#[inline(always)]
pub fn sighting(skb: Skb, packet: &mut Packet, place: &Place, stage: u8) {
    about(
        packet,
        #[inline(always)]
        |event: &mut Sighting, packet| {
            describe(event, skb, packet, place);
            event.stage = stage;
        },
    );
}

#[inline(always)]
pub fn describe(event: &mut Sighting, skb: Skb, packet: &Packet, place: &Place) {
    (event.kind, event.stage, event.flags) = (kind::SIGHTING, place.stage, packet.flags);
    (event.time, event.namespace, event.args) = (now(), place.namespace, place.args);
    (event.flow, event.packet, event.socket) = (packet.flow, packet.id, place.socket);
    event.fingerprint = packet.fingerprint;
    field_into(&mut event.mark, skb.0, offset!(skb_mark));

    let (head, header) = (skb.head(), skb.network_header(place.arriving));
    let linear = (head + u64::from(field::<u32>(skb.0, offset!(skb_tail)))).wrapping_sub(header) as u32;
    event.length = linear.wrapping_add(field(skb.0, offset!(skb_data_len)));
    event.captured = linear.min(HEADER_BYTES as u32) as u16;
    read_into(&mut event.bytes, header);
    event.segment_size = field(head + u64::from(field::<u32>(skb.0, offset!(skb_end))), offset!(shinfo_gso_size));

    let conntrack: u64 = field(skb.0, offset!(skb_nfct));
    event.conntrack = if conntrack == 0 { 0 } else { (conntrack & 7) as u8 + 1 };
    event.conntrack_status = field(conntrack & !7, offset!(ct_status));

    device(&mut event.device, place.device);
    device(&mut event.output, place.output);
    route(&mut event.route, field::<u64>(skb.0, offset!(skb_refdst)) & !1);

    let (link, tc) = match place.stage {
        stage::RECEIVE => (head + u64::from(field::<u16>(skb.0, offset!(skb_mac_header))), offset!(dev_tc_ingress)),
        stage::QUEUE | stage::TRANSMIT => (skb.data(), offset!(dev_tc_egress)),
        _ => return,
    };
    read_into(&mut event.link, link);
    event.flags |= flag::LINK * u8::from(event.device.hardware == Device::ETHERNET);
    event.flags |= flag::TC * u8::from(field::<u64>(place.device.0, tc) != 0);
}

/// Has no branch, to spare the verifier: with no device, every read gives zeros.
#[inline(always)]
fn device(event: &mut event::Device, device: Device) {
    field_into(&mut event.index, device.0, offset!(dev_index));
    field_into(&mut event.mtu, device.0, offset!(dev_mtu));
    field_into(&mut event.hardware, device.0, offset!(dev_type));
    field_into(&mut event.name, device.0, offset!(dev_name));
    read_into(&mut event.kind, device.kind());
}

#[inline(always)]
fn route(event: &mut event::Route, dst: u64) {
    // A bridge's stand-in for a route, and a tunnel's metadata.
    const NO_ROUTE: u16 = 0x10 | 0x80;
    const RTF_GATEWAY: u32 = 0x2;
    const RTF_LOCAL: u32 = 0x8000_0000;
    event.family = 0;
    if dst == 0 || field::<u16>(dst, offset!(dst_flags)) & NO_ROUTE != 0 {
        return;
    }
    let device: u64 = field(dst, offset!(dst_dev));
    field_into(&mut event.device, device, offset!(dev_index));
    field_into(&mut event.device_name, device, offset!(dev_name));
    event.error = field::<i16>(dst, offset!(dst_error)).into();
    event.family = field::<u16>(field(dst, offset!(dst_ops)), offset!(dst_ops_family)) as u8;
    if event.family == INET {
        event.kind = field::<u16>(dst, offset!(rt_type)) as u8;
        event.gateway_family = field(dst, offset!(rt_gateway_family));
        field_into(&mut event.gateway, dst, offset!(rt_gateway));
    } else {
        let flags: u32 = field(dst, offset!(rt6_flags));
        event.kind = 1 + (flags / RTF_LOCAL) as u8;
        event.gateway_family = INET6 * ((flags & RTF_GATEWAY) / RTF_GATEWAY) as u8;
        field_into(&mut event.gateway, dst, offset!(rt6_gateway));
    }
}
