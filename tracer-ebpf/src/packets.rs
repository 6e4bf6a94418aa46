//! The buffers that are being followed, by address.

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use tracer_common::event::flag;

use crate::flows::reporting;
use crate::hints;
use crate::kernel::Skb;
use crate::shared::{count_lost, entry, only_losses, watching};

/// The kind of place where a packet was last seen. It helps to tell the packet from the next one at its address.
pub mod last_seen {
    pub const STACK: u8 = 0;
    pub const DEVICE: u8 = 1;
    /// A tun or WireGuard device.
    pub const TUNNEL_DEVICE: u8 = 2;
    /// It was handed to its transport protocol.
    pub const DELIVERY: u8 = 3;
    /// It was given to a real network card.
    pub const CARD: u8 = 4;
}

/// What has happened to a buffer. Most of it is reported only once.
pub mod done {
    pub const PAYLOAD: u8 = 1;
    pub const READ: u8 = 2;
    pub const FIRST_SIGHTING: u8 = 4;
    /// It is outlined, and was inside a tunnel when it was last parsed.
    pub const WRAPPED: u8 = 8;
    /// IPsec has encrypted it.
    pub const ESP: u8 = 16;
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Packet {
    pub flow: u64,
    pub id: u64,
    pub fingerprint: u32,
    /// The fingerprint that parsing the buffer must give. It differs from `fingerprint` while the packet is
    /// encrypted.
    pub outer_fingerprint: u32,
    pub namespace: u32,
    /// A hash of the tuple that was last learnt from it.
    pub learnt: u32,
    /// For a later fragment, the fingerprint of its whole datagram. Otherwise 0.
    pub datagram: u32,
    /// `flag::REPLY`, `flag::ENCRYPTED`, `flag::UNTRACED`, `flag::OUTLINED` and `flag::UNPROBED`.
    pub flags: u8,
    /// One of [`reporting`].
    pub reporting: u8,
    /// One of [`last_seen`].
    pub last_seen: u8,
    /// Bits of [`done`].
    pub done: u8,
}

impl Packet {
    /// Notes one of [`done`], and returns whether that is the first time.
    #[inline(always)]
    pub fn is_first(&mut self, what: u8) -> bool {
        let before = self.done;
        self.done |= what;
        before & what == 0
    }

    #[inline(always)]
    pub fn is_outlined(&self) -> bool {
        watching() && !only_losses() && self.flags & flag::OUTLINED != 0
    }

    /// Whether each of its hops makes an event, for the ring or for a history.
    #[inline(always)]
    pub fn emits_events(&self) -> bool {
        matches!(self.reporting, reporting::FULL | reporting::HISTORY) && !self.is_outlined()
    }
}

#[map]
static PACKETS: LruHashMap<u64, Packet> = LruHashMap::with_max_entries(8192, 0);

/// The packet at this address, without the shortcut of [`followed`].
#[inline(always)]
pub fn lookup(skb: Skb) -> Option<&'static mut Packet> {
    entry(&PACKETS, &skb.0)
}

#[inline(always)]
pub fn followed(skb: Skb) -> Option<&'static mut Packet> {
    if hints::may_be_followed(skb) { lookup(skb) } else { None }
}

/// The followed packet at this address, if it has been reported from its start.
#[inline(always)]
pub fn reported(skb: Skb) -> Option<&'static mut Packet> {
    followed(skb).filter(|packet| packet.reporting == reporting::FULL && packet.flags & flag::UNTRACED == 0)
}

#[inline(always)]
pub fn insert(skb: Skb, packet: &Packet) -> Option<&'static mut Packet> {
    // Counted first, so that the hint is never wrongly clear.
    hints::count_buffer(skb, 1);
    if PACKETS.insert(skb.0, packet, 0).is_err() {
        count_lost();
    }
    lookup(skb)
}

#[inline(always)]
pub fn forget(skb: Skb) {
    if PACKETS.remove(skb.0).is_ok() {
        hints::count_buffer(skb, -1);
    }
}
