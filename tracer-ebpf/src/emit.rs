//! Fills in the event that describes a packet, and sends it to the ring buffer or to its flow's history.

use tracer_common::event::{self, HEADER_BYTES, Sighting, Stack, flag, kind, stage};

use crate::flows::{self, reporting};
use crate::kernel::{Device, Skb, field, field_into, now, read_into, stack_into};
use crate::packets::Packet;
use crate::place::{INET, INET6, Place};
use crate::shared::{offset, only_losses, setting};
use crate::{history, lookups, paged, ring};

/// Lets `fill` write an event about a packet: to its flow's history if the flow has one, and otherwise to the ring.
#[inline(always)]
pub fn about<T: history::Event>(packet: &mut Packet, fill: impl Fn(&mut T, &Packet)) {
    if only_losses() && packet.reporting == reporting::HISTORY {
        if let Some(flow) = flows::with_history(packet.flow) {
            return history::add(
                &mut flow.latest,
                #[inline(always)]
                |event| fill(event, packet),
            );
        }
        if flows::reported(packet.flow).is_none() {
            return;
        }
        packet.reporting = reporting::FULL;
    }
    ring::event(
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
            lookups::await_next_hop(event, place);
        },
    );
}

#[inline(always)]
pub fn stack(packet: &Packet, place: &Place) {
    ring::event(
        #[inline(always)]
        |event: &mut Stack| {
            (event.kind, event.packet) = (kind::STACK, packet.id);
            stack_into(&mut event.frames, place.context);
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

    let (head, header) = (skb.head(), skb.network_header(place.arriving) + u64::from(place.tags));
    let linear = (head + u64::from(field::<u32>(skb.0, offset!(skb_tail)))).wrapping_sub(header) as u32;
    event.length = linear.wrapping_add(field(skb.0, offset!(skb_data_len)));
    let start = paged::start(skb, header);
    event.captured = start.length.min(HEADER_BYTES as u64) as u16;
    read_into(&mut event.bytes, start.address);
    event.segment_size = field(head + u64::from(field::<u32>(skb.0, offset!(skb_end))), offset!(shinfo_gso_size));

    let conntrack: u64 = field(skb.0, offset!(skb_nfct));
    event.conntrack = if conntrack == 0 { 0 } else { (conntrack & 7) as u8 + 1 };
    event.conntrack_status = field(conntrack & !7, offset!(ct_status));

    device(&mut event.device, place.device);
    device(&mut event.output, place.output);
    route(&mut event.route, skb.route());
    if setting!(buffers) != 0 {
        buffer(&mut event.buffer, skb);
    }

    let (link, tc) = match place.stage {
        stage::RECEIVE => (head + u64::from(field::<u16>(skb.0, offset!(skb_mac_header))), offset!(dev_tc_ingress)),
        stage::QUEUE | stage::TRANSMIT => (skb.data(), offset!(dev_tc_egress)),
        // The queueing layer keeps the first 8 bytes for itself.
        stage::DROPPED => return read_into(&mut event.control, skb.0 + u64::from(offset!(skb_cb)) + 8),
        _ => return,
    };
    read_into(&mut event.link, link);
    event.flags |= flag::LINK * u8::from(event.device.hardware == Device::ETHERNET);
    event.flags |= flag::TC * u8::from(field::<u64>(place.device.0, tc) != 0);
}

#[inline(always)]
fn buffer(event: &mut event::Buffer, skb: Skb) {
    field_into(&mut event.length, skb.0, offset!(skb_length));
    field_into(&mut event.paged, skb.0, offset!(skb_data_len));
    field_into(&mut event.priority, skb.0, offset!(skb_priority));
    field_into(&mut event.hash, skb.0, offset!(skb_hash));
    event.headroom = skb.data().wrapping_sub(skb.head()) as u32;
    event.tailroom = skb.shared_info().wrapping_sub(skb.tail()) as u32;
    (event.input, event.vlan) = (skb.input_index(), skb.vlan() as u16);
    (event.addressed, event.checksum) = (skb.addressed(), skb.bits(offset!(skb_checksum), 2));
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
    // `DST_FAKE_RTABLE`, which a bridge attaches for netfilter, and a tunnel's `DST_METADATA`. Neither is a route.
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
