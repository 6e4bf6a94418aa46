//! Which flow a new buffer belongs to, and the tuples by which that flow is known.

use tracer_common::event::{flag, stage};

use super::fragments;
use super::parsed::Parsed;
use crate::flows::{self, Member, reporting};
use crate::headers::{Layer, RST, Role, mix};
use crate::kernel::{Skb, random_id};
use crate::packets::{self, Packet, last_seen};
use crate::place::Place;
use crate::select::{is_chatter, is_wanted, opening_socket, segment_key};
use crate::shared::{is_top, only_losses, setting, watching};
use crate::{hints, lookups, outline, paged, servers};

/// Starts to follow a buffer, if it belongs to a flow or opens one. With `onward`, a server's packet may open one.
#[inline(always)]
pub fn start_following(skb: Skb, place: &mut Place, parsed: &mut Parsed, onward: bool) -> Option<&'static mut Packet> {
    if place.namespace == 0 {
        return None;
    }
    let mut packet = Packet {
        fingerprint: parsed.fingerprint,
        outer_fingerprint: parsed.fingerprint,
        namespace: place.namespace,
        ..Packet::default()
    };
    if parsed.own.role == Role::Lookup && !parsed.error && lookups::is_awaited(&parsed.own) {
        packet = lookups::admit(packet)?;
    } else if !parsed.arp || setting!(arp) != 0 {
        join_a_flow(skb, place, parsed, onward, &mut packet)?;
        // Only a plain watch rests again.
        if watching() && !only_losses() { hints::stir() } else { hints::activate() }
    } else {
        return None;
    }
    packet.id = random_id();
    packet.flags |= flag::UNPROBED * *hints::rules_unprobed() as u8;
    packets::insert(skb, &packet)
}

/// Gives a new packet its flow, and decides how much of it is reported.
#[inline(always)]
fn join_a_flow(skb: Skb, place: &mut Place, parsed: &mut Parsed, onward: bool, packet: &mut Packet) -> Option<()> {
    let (member, inherited) = match fragments::datagram_of(place, parsed) {
        // An ICMP error that quotes a fragment is a packet in its own right.
        Some(datagram) => {
            (Member::new(datagram.flow, datagram.reply.into()), (!parsed.error).then_some(datagram.reporting))
        }
        None => (member_of(place, parsed).or_else(|| open(skb, place, parsed, onward))?, None),
    };
    let flow = flows::find(member.flow)?;
    (packet.flow, packet.reporting) = (member.flow, flow.reporting);
    packet.flags = (member.reply as u8 ^ u8::from(parsed.error)) & flag::REPLY;
    if let Some(inherited) = inherited {
        // Any fragment's buffer may become the whole datagram, so all of them are reported, or none.
        packet.reporting = inherited;
        packet.flags |= if inherited == reporting::HISTORY { flag::UNTRACED } else { 0 };
        flow.count_fragment();
    } else if packet.reporting == reporting::FULL {
        let tcp_flags = if parsed.error { 0 } else { parsed.own.tcp_flags };
        let report = flow.allows(tcp_flags);
        if watching() && report && flow.outlined != 0 && outline::covers(tcp_flags) {
            packet.flags |= flag::OUTLINED | flag::UNTRACED;
        }
        packet.reporting = if report { reporting::FULL } else { reporting::DROPS_ONLY };
        parsed.begins_gap = !report && flow.gap_announced == 0;
        flow.gap_announced = u32::from(!report);
    } else if only_losses() && packet.reporting == reporting::HISTORY {
        if parsed.own.empty_ack && !parsed.error {
            // Empty ACKs are not followed. If losing one matters, the other side retransmits, and that is seen.
            return None;
        }
        parsed.own.tuple.scope = place.namespace;
        parsed.suspects_loss =
            parsed.error || flow.shows_a_loss(&parsed.own, member.reply != 0, place.stage == stage::RECEIVE);
        parsed.suspects_loss |= is_top() && is_wanted(segment_key(parsed.own.sequence));
        packet.flags |= if parsed.suspects_loss { 0 } else { flag::UNTRACED };
        if setting!(exact) == 0 && !parsed.suspects_loss && !flow.allows(parsed.own.tcp_flags) {
            // The flow is quiet: its packets are followed again once it pauses, or one of them is dropped.
            hints::set_quiet(parsed.own.tuple.ports(), true);
            flow.latest = 0;
            (place.stage == stage::DROPPED).then_some(())?;
        }
    }
    Some(())
}

#[inline(always)]
fn member_of(place: &Place, parsed: &mut Parsed) -> Option<Member> {
    let own = &mut parsed.own;
    if own.role == Role::LaterFragment {
        return None;
    }
    own.tuple.scope = place.namespace;
    let mut member = flows::member(&own.tuple);
    if member.is_none() && place.stage == stage::RECEIVE {
        own.tuple.scope = reentry_scope(parsed.fingerprint);
        member = flows::member(&own.tuple);
    }
    let member = member?;
    flows::find(member.flow).is_some_and(|flow| parsed.error || flow.owns(own)).then_some(member)
}

/// The [`Tuple::scope`](crate::headers::Tuple::scope) for a packet that left by a tun or WireGuard device, and may
/// come back in any namespace. Its top bit is clear, so it equals no namespace's inode number.
#[inline(always)]
fn reentry_scope(fingerprint: u32) -> u32 {
    mix(0, fingerprint) >> 1
}

#[inline(always)]
fn open(skb: Skb, place: &mut Place, parsed: &Parsed, onward: bool) -> Option<Member> {
    let own = &parsed.own;
    let cannot_be_lost = only_losses() && (own.empty_ack || own.tcp_flags & RST != 0 || is_chatter(skb, own));
    if !(parsed.selected || onward) || parsed.error || own.role == Role::LaterFragment || cannot_be_lost {
        return None;
    }
    if !watching() && parsed.selected {
        place.socket = opening_socket(skb, own);
    }
    let selected = if watching() { parsed.selected } else { place.socket != 0 };
    let onward = onward && !parsed.tunnelled && servers::opens_onward_flow(skb, own);
    let member = (selected || onward).then(|| flows::open(own))??;
    if onward {
        servers::note_opened(member.flow, selected);
    }
    Some(member)
}

/// Notes the tuple of a buffer that is consumed in the middle of the stack, where a clone may carry the packet on.
///
/// The kernel does that to a forwarded packet that lacks headroom for a tunnel. It happens just after SNAT, so no
/// probe has parsed the new tuple yet, and the clone would not be known.
#[inline(always)]
pub fn learn_for_a_clone(skb: Skb, packet: &Packet) {
    let mut layer = Layer::default();
    if packet.last_seen == last_seen::STACK
        && layer.parse(paged::start(skb, skb.network_header(false)).address)
        && layer.fingerprint == packet.fingerprint
        && !matches!(layer.role, Role::LaterFragment | Role::Error | Role::Lookup)
    {
        layer.tuple.scope = packet.namespace;
        let background = watching() && reporting::is_background(packet.reporting);
        flows::add_tuple(&layer.tuple, packet.flow, u32::from(packet.flags & flag::REPLY), 0, background);
    }
}

/// Notes the tuples by which the flow's other packets can be known here.
#[inline(always)]
pub fn learn(packet: &mut Packet, place: &Place, parsed: &mut Parsed) {
    let (flow, reply) = (packet.flow, u32::from(packet.flags & flag::REPLY));
    let background = watching() && reporting::is_background(packet.reporting);
    if parsed.error || parsed.own.role == Role::LaterFragment || packet.flags & flag::ENCRYPTED != 0 {
        return;
    }
    let tuple = &mut parsed.own.tuple;
    if packet.last_seen == last_seen::TUNNEL_DEVICE {
        tuple.scope = reentry_scope(packet.fingerprint);
        flows::add_tuple(tuple, flow, reply, 0, background);
    }
    tuple.scope = packet.namespace;
    let leaves = place.stage == stage::TRANSMIT && !background;
    let digest = tuple.digest();
    if core::mem::replace(&mut packet.learnt, digest) == digest && !leaves {
        return;
    }
    let devices = if leaves { 1 << (place.device.index() & 31) } else { 0 };
    if flows::add_tuple(tuple, flow, reply, devices, background)
        && packet.reporting == reporting::DROPS_ONLY
        && let Some(flow) = flows::reported(flow)
    {
        flow.allow_a_few_more();
    }
    tuple.reverse();
    flows::add_tuple(tuple, flow, reply ^ 1, 0, background);
}
