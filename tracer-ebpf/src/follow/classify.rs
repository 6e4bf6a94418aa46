//! The probes that parse a packet, because its buffer may be new to us: on receiving, at netfilter hooks, on IP
//! output, at a device's queue and driver, and at a drop.

use tracer_common::event::{LOOKUPS, flag, stage};

use super::fragments;
use super::membership::{learn, start_following};
use super::parsed::Parsed;
use crate::flows::{self, reporting};
use crate::headers::{ACK, ESP, RST, Role, SYN, TCP};
use crate::kernel::{Device, Skb, hide_from_verifier, read};
use crate::packets::{self, Packet, done, forget, last_seen};
use crate::place::Place;
use crate::prefilter::Search;
use crate::shared::{only_losses, setting, watching};
use crate::{emit, hints, payload, prefilter, servers};

/// What a probe that classifies does besides. Each is a constant, so that no other program carries its code.
pub mod duty {
    /// It may run in the sender's own task, and so can tell a server's onward flows.
    pub const ONWARD_FLOWS: u8 = 1;
    /// It reports the start of the packet's data.
    pub const PAYLOADS: u8 = 2;
    /// It reports the kernel's stack, if the settings ask for that.
    pub const STACKS: u8 = 3;
}

/// What a probe's place means for a buffer that is not followed yet.
pub struct Gate<Opens, Enters> {
    /// The kernel has not set its network header yet.
    pub arriving: bool,
    /// Whether it can open a flow here.
    pub may_open: Opens,
    /// Whether it enters this kernel here, or is dropped. Only there is a quiet flow's packet looked at.
    pub enters: Enters,
}

/// Reports the buffer if it holds a followed packet, if it belongs to a known flow, or if it opens a new flow.
#[inline(always)]
pub fn classify<const DUTY: u8>(
    skb: Skb,
    Gate { arriving, may_open, enters }: Gate<impl Fn() -> bool, impl Fn() -> bool>,
    place: impl FnOnce() -> Place,
) {
    let following = hints::active();
    if !(following || watching()) {
        return;
    }
    if !(following && hints::may_be_followed(skb)) {
        let may_open = may_open();
        if !(following || may_open) {
            return;
        }
        let from_a_server = DUTY == duty::ONWARD_FLOWS && following && may_open && servers::may_be_serving();
        let search = Search { following, quiet: !only_losses() || enters(), opening: may_open, selected: false };
        if !from_a_server && !prefilter::may_matter(skb, arriving, search) {
            return;
        }
    }
    // Nothing that the prefilter read is reused. If it were, the verifier would check the rest of this function once
    // for each path through the prefilter.
    let mut parsed = Parsed::default();
    if parsed.read(skb, arriving) && (hints::active() || parsed.selected) {
        parsed.selected = may_open() && if watching() { parsed.selected } else { !parsed.tunnelled };
        track::<DUTY>(skb, &mut place(), &mut parsed);
    }
}

#[inline(always)]
fn track<const DUTY: u8>(skb: Skb, place: &mut Place, parsed: &mut Parsed) {
    hide_from_verifier(parsed);
    if place.stage == stage::DROPPED && (is_route_query(skb) || fragments::was_absorbed(skb, parsed)) {
        return forget(skb);
    }
    place.locate();
    place.tags = parsed.tags;
    let mut known = packets::lookup(skb);
    if let Some(packet) = &mut known
        && !holds_same_packet(skb, packet, place, parsed)
    {
        forget(skb);
        known = None;
    }
    let packet = if known.is_some() { known } else { start_following(skb, place, parsed, DUTY == duty::ONWARD_FLOWS) };
    let Some(packet) = packet else { return };

    hide_from_verifier(parsed);
    let dropped = place.stage == stage::DROPPED;
    let mut emits = packet.emits_events();
    if dropped {
        if packet.last_seen == last_seen::DELIVERY || place.namespace == 0 {
            // Once a socket has the buffer, `skb->dev` holds other data.
            (place.namespace, place.device) = (packet.namespace, Device::NONE);
        }
        if packet.reporting == reporting::DROPS_ONLY && packet.last_seen != last_seen::DELIVERY {
            emits = flows::reported(packet.flow).is_some_and(|flow| flow.allows_drop());
        }
        parsed.suspects_loss |= only_losses() && may_be_a_loss(packet, parsed);
    } else {
        packet.namespace = place.namespace;
        packet.last_seen = match place.stage {
            stage::TRANSMIT if is_tunnel_device(place.device) => last_seen::TUNNEL_DEVICE,
            stage::TRANSMIT if is_card(place.device) => last_seen::CARD,
            stage::TRANSMIT => last_seen::DEVICE,
            _ => last_seen::STACK,
        };
    }
    if packet.is_outlined() {
        emits = is_in_the_outline(packet, parsed, dropped);
    }
    if DUTY == duty::STACKS && setting!(stacks) != 0 && emits {
        emit::stack(packet, place);
    }
    // Both kinds of event share this call, because the verifier checks each inlined copy separately.
    if emits || parsed.begins_gap {
        emit::sighting(skb, packet, place, if emits { place.stage } else { stage::UNREPORTED });
    }
    let flow = packet.flow;
    if dropped {
        forget(skb);
    } else if flow != LOOKUPS {
        fragments::learn(packet, place, parsed);
        learn(packet, place, parsed);
    }
    if only_losses() && parsed.suspects_loss && flows::start_reporting(flow) && !dropped {
        (packet.reporting, packet.learnt) = (reporting::FULL, 0);
    }
    if DUTY == duty::PAYLOADS && setting!(payloads) != 0 {
        hide_from_verifier(parsed);
        let readable = packet.reporting == reporting::FULL && packet.flags & flag::ENCRYPTED == 0 && !parsed.error;
        if readable && packet.is_first(done::PAYLOAD) {
            parsed.own.next = parsed.own.next.wrapping_add(parsed.shift);
            payload::report(skb, packet, &parsed.own);
        }
    }
}

/// Whether this sighting of an outlined packet is reported: it is the first, or the packet goes no further here.
#[inline(always)]
fn is_in_the_outline(packet: &mut Packet, parsed: &Parsed, dropped: bool) -> bool {
    let wrapped = parsed.tunnelled || packet.flags & flag::ENCRYPTED != 0;
    packet.done = packet.done & !done::WRAPPED | (done::WRAPPED * u8::from(wrapped));
    let on_its_way = !matches!(packet.last_seen, last_seen::DELIVERY | last_seen::CARD);
    if let Some(flow) = (dropped && on_its_way).then(|| flows::reported(packet.flow)).flatten() {
        flow.outlined = 0;
    }
    let leaves = matches!(packet.last_seen, last_seen::CARD | last_seen::TUNNEL_DEVICE);
    packet.is_first(done::FIRST_SIGHTING) | dropped | leaves
}

/// Whether it is the dummy packet that the kernel builds, routes and drops to answer `ip route get`, or our own such
/// query. A real packet has room before its IP header, and this one has none.
#[inline(always)]
pub(super) fn is_route_query(skb: Skb) -> bool {
    skb.network_header(false) == skb.head()
}

/// Whether a `kfree_skb` may mean a loss. Drivers also call it for packets that they have sent, and TCP for segments
/// that it no longer needs.
#[inline(always)]
fn may_be_a_loss(packet: &Packet, parsed: &Parsed) -> bool {
    let in_a_stream = parsed.own.tuple.protocol == u32::from(TCP) && parsed.own.tcp_flags & (SYN | ACK) != SYN;
    let spent = packet.last_seen == last_seen::DELIVERY && in_a_stream && !parsed.tunnelled;
    !spent && packet.last_seen != last_seen::CARD && parsed.own.tcp_flags & RST == 0
}

/// Of the real cards, only those for InfiniBand have a kind, which is `ipoib`.
#[inline(always)]
fn is_card(device: Device) -> bool {
    let kind = device.kind();
    kind == 0 || read::<u32>(kind) == u32::from_ne_bytes(*b"ipoi")
}

#[inline(always)]
fn is_tunnel_device(device: Device) -> bool {
    device.hardware() == Device::HEADERLESS || read::<u32>(device.kind()) == u32::from_ne_bytes(*b"tun\0")
}

/// Whether the buffer still holds the packet that it held when last seen.
#[inline(always)]
fn holds_same_packet(skb: Skb, packet: &mut Packet, place: &Place, parsed: &Parsed) -> bool {
    if packet.outer_fingerprint != parsed.fingerprint {
        if fragments::is_reassembled(skb, packet, place, parsed) {
            (packet.fingerprint, packet.outer_fingerprint, packet.datagram) = (packet.datagram, packet.datagram, 0);
            return true;
        }
        return was_encrypted(packet, place, parsed) || was_decrypted(packet, parsed);
    }
    // A retransmission can have the address and the fingerprint of its original. But a packet that has travelled
    // comes to local output again only inside a tunnel, so without one this is a new packet.
    let on_its_way = packet.last_seen != last_seen::STACK || packet.namespace != place.namespace;
    !(place.is_local_output() && on_its_way && !parsed.tunnelled)
}

/// Whether WireGuard or IPsec has encrypted the packet, which both do in its own buffer.
#[inline(always)]
fn was_encrypted(packet: &mut Packet, place: &Place, parsed: &Parsed) -> bool {
    let by_wireguard = packet.last_seen == last_seen::TUNNEL_DEVICE && parsed.own.role == Role::WireGuard;
    // A buffer that was last seen in the stack or at a tunnel cannot have been freed unseen, and used again.
    let by_ipsec = parsed.own.tuple.protocol == u32::from(ESP)
        && matches!(packet.last_seen, last_seen::STACK | last_seen::TUNNEL_DEVICE)
        && packet.namespace == place.namespace;
    if by_wireguard || by_ipsec {
        (packet.outer_fingerprint, packet.flags) = (parsed.fingerprint, packet.flags | flag::ENCRYPTED);
        packet.done |= done::ESP * u8::from(by_ipsec);
    }
    by_wireguard || by_ipsec
}

/// Whether IPsec has decrypted the packet. WireGuard's comes in by a device, and is found again by its tuple.
#[inline(always)]
fn was_decrypted(packet: &mut Packet, parsed: &Parsed) -> bool {
    let decrypted = packet.done & done::ESP != 0 && packet.fingerprint == parsed.fingerprint;
    if decrypted {
        (packet.outer_fingerprint, packet.flags) = (packet.fingerprint, packet.flags & !flag::ENCRYPTED);
        packet.done &= !done::ESP;
    }
    decrypted
}
