//! Which flow a new buffer belongs to, and the tuples by which that flow is known.

use tracer_common::event::{flag, stage};

use super::parsed::Parsed;
use super::{PACKETS, Packet, passed};
use crate::emit::Place;
use crate::flows::{self, Member, voice};
use crate::headers::{RST, Role, mix};
use crate::hints;
use crate::kernel::{Skb, random_id};
use crate::select::opening_socket;
use crate::shared::{count_lost, entry, only_losses, watching};

/// Starts to follow a buffer, if it belongs to a flow or opens one.
#[inline(always)]
pub fn adopt(skb: Skb, place: &mut Place, parsed: &mut Parsed) -> Option<&'static mut Packet> {
    if place.namespace == 0 {
        return None;
    }
    let member = member_of(place, parsed).or_else(|| open(skb, place, parsed))?;
    let flow = flows::find(member.flow)?;
    let mut packet = Packet {
        flow: member.flow,
        id: random_id(),
        fingerprint: parsed.fingerprint,
        shown: parsed.fingerprint,
        namespace: place.namespace,
        flags: (member.reply as u8 ^ u8::from(parsed.error)) & flag::REPLY,
        voice: flow.voice,
        ..Packet::default()
    };
    if packet.voice == voice::REPORTED {
        let report = flow.allows(if parsed.error { 0 } else { parsed.own.tcp_flags });
        packet.voice = if report { voice::REPORTED } else { voice::SILENT };
        parsed.first_unreported = !report && flow.told == 0;
        flow.told = u32::from(!report);
    } else if only_losses() && packet.voice == voice::REMEMBERED {
        if parsed.own.bare && !parsed.error {
            // If one that matters is lost, the other side sends its data again.
            return None;
        }
        parsed.own.tuple.scope = place.namespace;
        parsed.alarm = parsed.error || flow.shows_a_loss(&parsed.own, member.reply != 0, place.stage == stage::RECEIVE);
        packet.flags |= if parsed.alarm { 0 } else { flag::UNTRACED };
    }
    // Counted first, so that the hint is never wrongly clear.
    hints::count_buffer(skb, 1);
    if PACKETS.insert(skb.0, &packet, 0).is_err() {
        count_lost();
    }
    entry(&PACKETS, &skb.0)
}

#[inline(always)]
fn member_of(place: &Place, parsed: &mut Parsed) -> Option<Member> {
    let own = &mut parsed.own;
    if own.role == Role::LaterFragment {
        own.tuple.name_fragments(own.id);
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

/// The scope under which a packet that went to a tunnel program is expected back, in whichever namespace.
/// Namespaces' inode numbers have the top bit set.
#[inline(always)]
fn reentry_scope(fingerprint: u32) -> u32 {
    mix(0, fingerprint) >> 1
}

#[inline(always)]
fn open(skb: Skb, place: &mut Place, parsed: &Parsed) -> Option<Member> {
    let own = &parsed.own;
    let cannot_be_lost = only_losses() && (own.bare || own.tcp_flags & RST != 0);
    if !parsed.selected || parsed.error || own.role == Role::LaterFragment || cannot_be_lost {
        return None;
    }
    if !watching() {
        place.socket = opening_socket(skb, own);
        if place.socket == 0 {
            return None;
        }
    }
    flows::open(own)
}

/// Notes the tuples by which the flow's other packets can be known here.
#[inline(always)]
pub fn learn(packet: &mut Packet, place: &Place, parsed: &mut Parsed) {
    let (flow, reply) = (packet.flow, u32::from(packet.flags & flag::REPLY));
    let quiet = watching() && voice::is_quiet(packet.voice);
    if parsed.fragmented {
        parsed.outer.scope = packet.namespace;
        parsed.outer.name_fragments(parsed.outer_id);
        flows::remember(&parsed.outer, flow, reply, 0, quiet);
    }
    if parsed.error || parsed.own.role == Role::LaterFragment || packet.flags & flag::ENCRYPTED != 0 {
        return;
    }
    let tuple = &mut parsed.own.tuple;
    if packet.passed == passed::TUNNEL_DEVICE {
        tuple.scope = reentry_scope(packet.fingerprint);
        flows::remember(tuple, flow, reply, 0, quiet);
    }
    tuple.scope = packet.namespace;
    let leaves = place.stage == stage::TRANSMIT && !quiet;
    let digest = tuple.digest();
    if core::mem::replace(&mut packet.learnt, digest) == digest && !leaves {
        return;
    }
    let devices = if leaves { 1 << (place.device.index() & 31) } else { 0 };
    if flows::remember(tuple, flow, reply, devices, quiet)
        && packet.voice == voice::SILENT
        && let Some(flow) = flows::reported(flow)
    {
        flow.has_news();
    }
    tuple.reverse();
    flows::remember(tuple, flow, reply ^ 1, 0, quiet);
}
