//! Keeps a datagram's identity while the kernel cuts it into fragments and puts it together again.
//!
//! The whole datagram and its first fragment have one fingerprint. Three steps would still lose the trail:
//!
//! - A later fragment has no ports. It is found by its addresses and IP id, which are learnt from the first fragment.
//! - The kernel reassembles a datagram in the buffer of whichever fragment came last, and DNAT may change it before
//!   any probe parses it. So each later fragment carries the fingerprint that its buffer will then have.
//! - The kernel may copy a datagram into new fragments just after SNAT, whose result no probe has parsed yet. So a large
//!   datagram that is about to leave is noted by its fingerprint and destination, which SNAT does not change.
//!
//! A later fragment that comes from outside ahead of its first one is not followed. The datagram still is.

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use tracer_common::event::{flag, stage};

use super::parsed::Parsed;
use crate::headers::{Role, TCP};
use crate::kernel::Skb;
use crate::packets::Packet;
use crate::place::Place;
use crate::shared::entry;

/// A datagram with no more bytes than this after its IP header fits the least MTU that Linux learns for a path.
const NEVER_FRAGMENTED: u16 = 512;

/// What a fragment inherits from its datagram.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Datagram {
    pub flow: u64,
    fingerprint: u32,
    /// `flag::REPLY`, or 0.
    pub reply: u8,
    /// One of [`crate::flows::reporting`].
    pub reporting: u8,
    _pad: u16,
}

/// An entry is needed only until the datagram's last fragment has passed.
#[map]
static DATAGRAMS: LruHashMap<u64, Datagram> = LruHashMap::with_max_entries(4096, 0);

#[inline(always)]
fn within(namespace: u32, key: u64) -> u64 {
    key ^ u64::from(namespace) << 32
}

/// The followed datagram that a new buffer is a fragment of.
#[inline(always)]
pub fn datagram_of(place: &Place, parsed: &Parsed) -> Option<&'static mut Datagram> {
    let key = if parsed.own.role == Role::LaterFragment {
        parsed.own.key_by_id()
    } else if parsed.first_fragment && place.stage != stage::RECEIVE {
        parsed.own.key_by_fingerprint()
    } else {
        return None;
    };
    entry(&DATAGRAMS, &within(place.namespace, key))
}

/// Notes what will be needed to know this packet's fragments, or the datagram that it is a fragment of.
#[inline(always)]
pub fn learn(packet: &mut Packet, place: &Place, parsed: &Parsed) {
    let own = &parsed.own;
    let key = if parsed.first_fragment {
        // Left in place, it could claim an IPv6 datagram of another flow: those have no id to tell them apart.
        let _ = DATAGRAMS.remove(within(place.namespace, own.key_by_fingerprint()));
        parsed.outer_key
    } else if own.role == Role::LaterFragment {
        if let Some(datagram) = entry(&DATAGRAMS, &within(place.namespace, own.key_by_id())) {
            packet.datagram = datagram.fingerprint;
        }
        return;
    } else if own.length > NEVER_FRAGMENTED
        && own.tuple.protocol != u32::from(TCP)
        && (place.stage == stage::OUTPUT || place.is_hook(stage::HOOK, Place::POSTROUTING))
    {
        own.key_by_fingerprint()
    } else {
        return;
    };
    let (flow, reply, reporting) = (packet.flow, packet.flags & flag::REPLY, packet.reporting);
    let datagram = Datagram { flow, fingerprint: parsed.fingerprint, reply, reporting, _pad: 0 };
    let _ = DATAGRAMS.insert(within(place.namespace, key), &datagram, 0);
}

/// Whether a buffer that held a later fragment now holds the whole datagram.
///
/// Fragments are often freed without a tracepoint, so the address may have gone to a new packet with that fingerprint,
/// such as an echo of the datagram. But a new packet is first seen as it is received, or as its socket sends it.
/// The reassembled one is received again only where a bridge passes it up, and then conntrack has seen it.
#[inline(always)]
pub fn is_reassembled(skb: Skb, packet: &Packet, place: &Place, parsed: &Parsed) -> bool {
    packet.datagram == parsed.fingerprint
        && packet.namespace == place.namespace
        && !parsed.first_fragment
        && (place.stage != stage::RECEIVE || skb.has_conntrack())
        && !(place.is_local_output() && skb.sock().0 != 0)
}

/// Whether the buffer is a later fragment that reassembly has taken, which moves its data past the IP header.
///
/// It is freed with `kfree_skb` along with its datagram, even a delivered one. If reassembly fails, the first
/// fragment is dropped too, and that drop is reported.
#[inline(always)]
pub fn was_absorbed(skb: Skb, parsed: &Parsed) -> bool {
    parsed.own.role == Role::LaterFragment
        && !parsed.tunnelled
        && !parsed.error
        && skb.data() > skb.network_header(false)
}
