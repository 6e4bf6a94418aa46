//! The places where a buffer can first appear.

use tracer_common::event::{flag, stage};

use super::membership::{adopt, learn};
use super::parsed::Parsed;
use super::{PACKETS, Packet, let_go, passed};
use crate::emit::{self, Place};
use crate::flows::{self, voice};
use crate::headers::{ACK, RST, Role, SYN, TCP};
use crate::kernel::{Device, Skb, blur, read};
use crate::shared::{entry, only_losses, watching};
use crate::{glance, hints};

/// Any packet at a gate: follows it on, takes it into its flow, or opens a flow with it.
///
/// `arriving` says that the kernel has not set its network header yet.
#[inline(always)]
pub fn gate(skb: Skb, arriving: bool, may_open: impl Fn() -> bool, place: impl FnOnce() -> Place) {
    let following = hints::active();
    if !(following || watching()) {
        return;
    }
    if !(following && hints::may_be_followed(skb)) {
        let may_open = may_open();
        if !(following || may_open) || !glance::may_matter(skb.network_header(arriving), following, may_open) {
            return;
        }
    }
    // All is read anew, or the verifier would check the rest once for each way of coming here.
    let mut parsed = Parsed::default();
    if skb.is_ip() && parsed.read(skb.network_header(arriving)) && (hints::active() || parsed.selected) {
        parsed.selected = may_open() && if watching() { parsed.selected } else { !parsed.tunnelled };
        enter(skb, &mut place(), &mut parsed);
    }
}

#[inline(always)]
fn enter(skb: Skb, place: &mut Place, parsed: &mut Parsed) {
    blur(parsed);
    place.locate();
    let mut known = entry(&PACKETS, &skb.0);
    if known.as_mut().is_some_and(|packet| !still_the_same(packet, place, parsed)) {
        let_go(skb);
        known = None;
    }
    let Some(packet) = (if known.is_some() { known } else { adopt(skb, place, parsed) }) else { return };

    blur(parsed);
    let dropped = place.stage == stage::DROPPED;
    let mut heard = packet.is_heard();
    if dropped {
        if packet.passed == passed::DELIVERY || place.namespace == 0 {
            // A socket reuses the device pointer's memory.
            (place.namespace, place.device) = (packet.namespace, Device::NONE);
        }
        if packet.voice == voice::SILENT && packet.passed != passed::DELIVERY {
            heard = flows::reported(packet.flow).is_some_and(|flow| flow.allows_drop());
        }
        parsed.alarm |= only_losses() && may_be_a_loss(packet, parsed);
    } else {
        packet.namespace = place.namespace;
        packet.passed = match place.stage {
            stage::TRANSMIT if leads_to_a_program(place.device) => passed::TUNNEL_DEVICE,
            stage::TRANSMIT if place.device.kind() == 0 => passed::CARD,
            stage::TRANSMIT => passed::DEVICE,
            _ => passed::STACK,
        };
    }
    // One place to emit from, as the verifier checks each anew.
    if heard || parsed.first_unreported {
        emit::sighting(skb, packet, place, if heard { place.stage } else { stage::UNREPORTED });
    }
    let flow = packet.flow;
    if dropped {
        let_go(skb);
    } else {
        learn(packet, place, parsed);
    }
    if only_losses() && parsed.alarm && flows::raise(flow) && !dropped {
        (packet.voice, packet.learnt) = (voice::REPORTED, 0);
    }
}

/// Drivers free what they have sent, and TCP what it has no more use for, with the call that means a drop.
#[inline(always)]
fn may_be_a_loss(packet: &Packet, parsed: &Parsed) -> bool {
    let in_a_stream = parsed.own.tuple.protocol == u32::from(TCP) && parsed.own.tcp_flags & (SYN | ACK) != SYN;
    let spent = packet.passed == passed::DELIVERY && in_a_stream && !parsed.tunnelled;
    !spent && packet.passed != passed::CARD && parsed.own.tcp_flags & RST == 0
}

#[inline(always)]
fn leads_to_a_program(device: Device) -> bool {
    device.hardware() == Device::HEADERLESS || read::<u32>(device.kind()) == u32::from_ne_bytes(*b"tun\0")
}

/// Whether the buffer still holds the packet that it held when last seen.
#[inline(always)]
fn still_the_same(packet: &mut Packet, place: &Place, parsed: &Parsed) -> bool {
    if packet.shown != parsed.fingerprint {
        // WireGuard encrypts in place.
        let sealed = packet.passed == passed::TUNNEL_DEVICE && parsed.own.role == Role::Sealed;
        if sealed {
            (packet.shown, packet.flags) = (parsed.fingerprint, packet.flags | flag::ENCRYPTED);
        }
        return sealed;
    }
    // A repeat can look exactly like its original. Only a tunnel sends a packet that has been on its way before.
    let on_its_way = packet.passed != passed::STACK || packet.namespace != place.namespace;
    !(place.is_local_output() && on_its_way && !parsed.tunnelled)
}
