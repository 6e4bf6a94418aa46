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

mod gate;
mod membership;
mod parsed;

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use tracer_common::event::{flag, stage};

pub use self::gate::gate;
use crate::emit::{self, Place};
use crate::flows::voice;
use crate::hints;
use crate::kernel::Skb;
use crate::shared::entry;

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
