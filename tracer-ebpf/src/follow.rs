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
use crate::flows::{self, Member, voice};
use crate::headers::{ACK, Layer, RST, Role, SYN, TCP, Tuple, mix};
use crate::kernel::{Device, Skb, blur, random_id, read};
use crate::select::{matches_filter, opening_socket};
use crate::shared::{count_lost, entry, only_losses, watching};
use crate::{glance, hints};

/// Where a packet was last seen, as far as telling it from the next one at its address needs.
mod passed {
    pub const STACK: u8 = 0;
    pub const DEVICE: u8 = 1;
    /// A tun or WireGuard device.
    pub const TUNNEL_DEVICE: u8 = 2;
    pub const DELIVERY: u8 = 3;
    pub const CARD: u8 = 4;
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
    /// A hash of the tuple that was last learnt from it.
    learnt: u32,
    /// `flag::REPLY`, `flag::ENCRYPTED` and `flag::UNTRACED`.
    pub flags: u8,
    pub voice: u8,
    passed: u8,
    _pad: [u8; 5],
}

impl Packet {
    /// Whether its events go anywhere.
    #[inline(always)]
    pub fn is_heard(&self) -> bool {
        matches!(self.voice, voice::REPORTED | voice::REMEMBERED)
    }
}

#[map]
static PACKETS: LruHashMap<u64, Packet> = LruHashMap::with_max_entries(8192, 0);

#[inline(always)]
pub fn followed(skb: Skb) -> Option<&'static mut Packet> {
    if hints::may_be_followed(skb) { entry(&PACKETS, &skb.0) } else { None }
}

/// The followed packet at this address, if it has been reported from its start.
#[inline(always)]
pub fn reported(skb: Skb) -> Option<&'static mut Packet> {
    followed(skb).filter(|packet| packet.voice == voice::REPORTED && packet.flags & flag::UNTRACED == 0)
}

#[inline(always)]
fn let_go(skb: Skb) {
    if PACKETS.remove(skb.0).is_ok() {
        hints::count_buffer(skb, -1);
    }
}

/// A followed packet at a place that is no gate.
#[inline(always)]
pub fn pass(skb: Skb, place: impl FnOnce() -> Place) {
    let Some(packet) = followed(skb) else { return };
    let mut place = place();
    if place.stage == stage::LOCAL {
        // `bpf_redirect_peer` takes a packet into a namespace past every gate.
        place.locate();
        packet.namespace = if place.namespace == 0 { packet.namespace } else { place.namespace };
    }
    place.namespace = packet.namespace;
    if matches!(place.stage, stage::LOCAL | stage::SOCKET) || place.is_hook(stage::HOOK_PASSED, Place::INPUT) {
        packet.passed = passed::DELIVERY;
    }
    if packet.is_heard() {
        emit::sighting(skb, packet, &place, place.stage);
    }
    if place.stage == stage::CONSUMED {
        let_go(skb);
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
    /// A remembered flow is to be reported from here on.
    alarm: bool,
}

impl Parsed {
    /// Reads through tunnels and quotes: at most an error in a tunnel, about a packet in a tunnel.
    #[inline(always)]
    fn read(&mut self, mut address: u64) -> bool {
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
                self.selected = self.selected || (watching() && matches_filter(&self.own.tuple, self.own.has_ports()));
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

/// Starts to follow a buffer, if it belongs to a flow or opens one.
#[inline(always)]
fn adopt(skb: Skb, place: &mut Place, parsed: &mut Parsed) -> Option<&'static mut Packet> {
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
fn learn(packet: &mut Packet, place: &Place, parsed: &mut Parsed) {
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
