//! Following packets and flows.
//!
//! A flow is selected once. After that a packet is known by its buffer's address, and each tuple that it takes on,
//! in each namespace, is learnt with its reverse. Any other buffer with such a tuple joins the flow: replies,
//! retransmissions, clones, segments, and ICMP errors that quote it. So no probe on cloning or freeing is needed,
//! and this works without kprobes. A copy gets a new packet id, and user space finds its parent by fingerprint.
//!
//! Addresses are reused at once, and some frees pass no tracepoint. *Gates*, the places where a buffer can first
//! appear, therefore parse the packet and check its fingerprint. Other probes trust the address, and user space
//! checks the headers that they report.
//!
//! Blind spots: headers outside a buffer's linear part, VLAN tags that were not offloaded, tunnels other than
//! vxlan, geneve, IPIP and WireGuard, and a proxy, which opens another flow.

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use tracer_common::event::{flag, stage};

use crate::emit::{self, Place};
use crate::headers::{ACK, FIN, Layer, RST, Role, SYN, TCP, Tuple, mix};
use crate::kernel::{Device, Skb, blur, now, random_id, read};
use crate::select::{matches_filter, opening_socket};
use crate::shared::{activate, active, count_lost, entry, setting};

/// A flow may have this many packets reported at once, and then one in each interval. A stalled sender retries more
/// slowly than that, so its packets are reported; a bulk transfer's mostly are not.
const BURST: u64 = 48;
const INTERVAL_NS: u64 = 50_000_000;

/// Where a packet was last seen, as far as telling it from the next one at its address needs.
mod passed {
    pub const STACK: u8 = 0;
    pub const DEVICE: u8 = 1;
    /// A tun or WireGuard device.
    pub const TUNNEL_DEVICE: u8 = 2;
    pub const DELIVERY: u8 = 3;
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Packet {
    pub flow: u64,
    pub id: u64,
    pub fingerprint: u32,
    /// The fingerprint that the buffer must show: WireGuard's packet's, once it is encrypted.
    shown: u32,
    pub namespace: u32,
    /// `flag::REPLY` and `flag::ENCRYPTED`.
    pub flags: u8,
    /// Followed, but reported only if it is dropped.
    quiet: u8,
    passed: u8,
    _pad: u8,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Member {
    flow: u64,
    reply: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Flow {
    /// When the allowances for whole packets, and for quiet packets' drops, will be full again.
    packets_full_at: u64,
    drops_full_at: u64,
    /// A SYN with another sequence number is another connection.
    first_sequence: u32,
    /// User space has been told that packets go unreported.
    told: u32,
}

#[map]
static PACKETS: LruHashMap<u64, Packet> = LruHashMap::with_max_entries(8192, 0);
#[map]
static TUPLES: LruHashMap<Tuple, Member> = LruHashMap::with_max_entries(32768, 0);
#[map]
static FLOWS: LruHashMap<u64, Flow> = LruHashMap::with_max_entries(8192, 0);

/// The followed packet at this address, if it is being reported.
#[inline(always)]
pub fn reported(skb: Skb) -> Option<&'static mut Packet> {
    entry(&PACKETS, &skb.0).filter(|packet| packet.quiet == 0)
}

/// A followed packet at a place that is no gate.
#[inline(always)]
pub fn pass(skb: Skb, place: &mut Place) {
    let Some(packet) = entry(&PACKETS, &skb.0) else { return };
    place.namespace = packet.namespace;
    if matches!(place.stage, stage::LOCAL | stage::SOCKET) || place.is_hook(stage::HOOK_PASSED, Place::INPUT) {
        packet.passed = passed::DELIVERY;
    }
    if packet.quiet == 0 {
        emit::sighting(skb, packet, place, place.stage);
    }
    if place.stage == stage::CONSUMED {
        let _ = PACKETS.remove(skb.0);
    }
}

/// What a gate has read of a packet.
#[derive(Default)]
struct Parsed {
    /// The flow's own header; for an ICMP error, that of the flow it is about.
    own: Layer,
    /// The outermost header's, in case it is fragmented.
    outer: Tuple,
    outer_id: u32,
    fingerprint: u32,
    fragmented: bool,
    tunnelled: bool,
    error: bool,
    selected: bool,
    first_unreported: bool,
}

impl Parsed {
    /// Reads through tunnels and quotes: at most an error in a tunnel, about a packet in a tunnel.
    #[inline(always)]
    fn read(&mut self, mut address: u64, filter: bool) -> bool {
        for depth in 0..4 {
            if !self.own.parse(address) {
                return false;
            }
            blur(self);
            if depth == 0 && (self.own.first_fragment || self.own.role == Role::LaterFragment) {
                (self.outer, self.outer_id, self.fragmented) = (self.own.tuple, self.own.id, true);
            }
            if !self.error {
                self.fingerprint = self.own.fingerprint;
                self.selected = self.selected || (filter && matches_filter(&self.own));
            }
            match self.own.role {
                Role::Tunnel => self.tunnelled = true,
                Role::Error => self.error = true,
                _ => return true,
            }
            address = self.own.next;
        }
        false
    }
}

/// Any packet at a gate: follows it on, takes it into its flow, or opens a flow with it.
#[inline(always)]
pub fn gate(skb: Skb, place: &mut Place, may_open: bool) {
    let following = active();
    let watch = setting!(watch) != 0;
    if !(following || (watch && may_open)) || !skb.is_ip() {
        return;
    }
    let mut parsed = Parsed::default();
    if !parsed.read(skb.network_header(place.stage == stage::RECEIVE), watch && may_open) {
        return;
    }
    if following || parsed.selected {
        // In a namespace that has no hook programs, a sent packet is first seen at its device.
        parsed.selected |= !watch && (place.is_local_output() || place.stage == stage::QUEUE) && !parsed.tunnelled;
        enter(skb, place, &mut parsed);
    }
}

#[inline(always)]
fn enter(skb: Skb, place: &mut Place, parsed: &mut Parsed) {
    blur(parsed);
    place.locate();
    let mut known = entry(&PACKETS, &skb.0);
    if known.as_mut().is_some_and(|packet| !still_the_same(packet, place, parsed)) {
        let _ = PACKETS.remove(skb.0);
        known = None;
    }
    let Some(packet) = known.or_else(|| adopt(skb, place, parsed)) else { return };

    blur(parsed);
    let dropped = place.stage == stage::DROPPED;
    let mut report = packet.quiet == 0;
    if dropped {
        if packet.passed == passed::DELIVERY || place.namespace == 0 {
            // A socket reuses the device pointer's memory.
            (place.namespace, place.device) = (packet.namespace, Device::NONE);
        }
        report = report || (packet.passed != passed::DELIVERY && allow_drop(packet.flow));
    } else {
        packet.namespace = place.namespace;
        packet.passed = match place.stage {
            stage::TRANSMIT if leads_to_a_program(place.device) => passed::TUNNEL_DEVICE,
            stage::TRANSMIT => passed::DEVICE,
            _ => passed::STACK,
        };
    }
    // One place to emit from, as the verifier checks each anew.
    if report || parsed.first_unreported {
        emit::sighting(skb, packet, place, if report { place.stage } else { stage::UNREPORTED });
    }
    if dropped {
        let _ = PACKETS.remove(skb.0);
    } else {
        learn(packet, parsed);
    }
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

/// Starts to follow a buffer, if it belongs to a flow or opens one.
#[inline(always)]
fn adopt(skb: Skb, place: &mut Place, parsed: &mut Parsed) -> Option<&'static mut Packet> {
    if place.namespace == 0 {
        return None;
    }
    let member = match member_of(place, parsed) {
        Some(member) => member,
        None if parsed.selected && !parsed.error && parsed.own.role != Role::LaterFragment => {
            open(skb, place, &parsed.own)?
        }
        None => return None,
    };
    let flow = entry(&FLOWS, &member.flow)?;
    let marks_a_turn = !parsed.error && parsed.own.tcp_flags & (SYN | FIN | RST) != 0;
    let report = marks_a_turn || allow(&mut flow.packets_full_at);
    let packet = Packet {
        flow: member.flow,
        id: random_id(),
        fingerprint: parsed.fingerprint,
        shown: parsed.fingerprint,
        namespace: place.namespace,
        flags: (member.reply as u8 ^ u8::from(parsed.error)) & flag::REPLY,
        quiet: u8::from(!report),
        ..Packet::default()
    };
    parsed.first_unreported = !report && flow.told == 0;
    flow.told = u32::from(!report);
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
    let mut member = entry(&TUPLES, &own.tuple);
    if member.is_none() && place.stage == stage::RECEIVE {
        own.tuple.scope = reentry_scope(parsed.fingerprint);
        member = entry(&TUPLES, &own.tuple);
    }
    let member = *member?;
    let opens = !parsed.error && own.tcp_flags & (SYN | ACK) == SYN;
    let flow = entry(&FLOWS, &member.flow)?;
    (!opens || flow.first_sequence == own.sequence).then_some(member)
}

/// The scope under which a packet that went to a tunnel program is expected back, in whichever namespace.
/// Namespaces' inode numbers have the top bit set.
#[inline(always)]
fn reentry_scope(fingerprint: u32) -> u32 {
    mix(0, fingerprint) >> 1
}

#[inline(always)]
fn open(skb: Skb, place: &mut Place, own: &Layer) -> Option<Member> {
    if setting!(watch) == 0 {
        place.socket = opening_socket(skb, own);
        if place.socket == 0 {
            return None;
        }
    }
    let member = Member { flow: random_id(), reply: 0 };
    let first_sequence = if own.tuple.protocol == u32::from(TCP) { own.sequence } else { 0 };
    FLOWS.insert(member.flow, Flow { first_sequence, ..Flow::default() }, 0).ok()?;
    activate();
    Some(member)
}

/// Takes one from an allowance, if there is any left.
#[inline(always)]
fn allow(full_at: &mut u64) -> bool {
    let now = now();
    let allowed = *full_at <= now + BURST * INTERVAL_NS;
    if allowed {
        *full_at = now.max(*full_at) + INTERVAL_NS;
    }
    allowed
}

#[inline(always)]
fn allow_drop(flow: u64) -> bool {
    entry(&FLOWS, &flow).is_some_and(|flow| {
        // Whether a retransmission repairs this drop may go unreported too, which user space must hear.
        flow.told = 0;
        allow(&mut flow.drops_full_at)
    })
}

#[inline(always)]
fn remember(tuple: &Tuple, flow: u64, reply: u64) {
    if entry(&TUPLES, tuple).is_none_or(|member| member.flow != flow) {
        let _ = TUPLES.insert(tuple, Member { flow, reply }, 0);
    }
}

/// Notes the tuples by which the flow's other packets can be known here.
#[inline(always)]
fn learn(packet: &Packet, parsed: &mut Parsed) {
    let reply = u64::from(packet.flags & flag::REPLY);
    if parsed.fragmented {
        parsed.outer.scope = packet.namespace;
        parsed.outer.name_fragments(parsed.outer_id);
        remember(&parsed.outer, packet.flow, reply);
    }
    if parsed.error || parsed.own.role == Role::LaterFragment || packet.flags & flag::ENCRYPTED != 0 {
        return;
    }
    let tuple = &mut parsed.own.tuple;
    if packet.passed == passed::TUNNEL_DEVICE {
        tuple.scope = reentry_scope(packet.fingerprint);
        remember(tuple, packet.flow, reply);
    }
    tuple.scope = packet.namespace;
    remember(tuple, packet.flow, reply);
    tuple.reverse();
    remember(tuple, packet.flow, reply ^ 1);
}
