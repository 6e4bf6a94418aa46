//! Which ARP and NDP frames are followed: those that ask for, or announce, the next hop of a followed packet.
//!
//! They all belong to the one flow [`LOOKUPS`], which has no entry in any map. User space keeps them apart from the
//! flows that it reports, and consults them only if a packet was lost for want of its next hop's address.

use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;
use tracer_common::event::{LOOKUPS, Sighting, stage};

use crate::headers::Layer;
use crate::kernel::now;
use crate::packets::Packet;
use crate::place::{INET6, Place};
use crate::shared::{count, element};
use crate::{hints, ring};

/// A bridge makes a copy of a request for each of its ports. So many are followed at once, and then one an interval.
const BURST: u64 = 600;
const INTERVAL: u64 = 3_000_000;

/// The time until which the frames that were followed have used up the allowance.
#[map]
static LOOKUPS_SPENT: Array<u64> = Array::with_max_entries(1, 0);

/// Notes the next hop of a packet that is about to need its link address.
#[inline(always)]
pub fn await_next_hop(event: &Sighting, place: &Place) {
    if place.stage == stage::OUTPUT || place.is_hook(stage::HOOK, Place::POSTROUTING) {
        let word =
            |bytes: &[u8], at: usize| u32::from_ne_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]]);
        let route = &event.route;
        hints::note_next_hop(match (route.gateway_family, route.family) {
            (0, INET6) => word(&event.bytes, 36),
            (0, _) => word(&event.bytes, 16),
            (INET6, _) => word(&route.gateway, 12),
            _ => word(&route.gateway, 0),
        });
    }
}

/// Whether this frame is about an address that a followed packet was sent by.
#[inline(always)]
pub fn is_awaited(frame: &Layer) -> bool {
    hints::may_be_next_hop(frame.sequence)
}

/// The entry by which an awaited frame is followed. None, and counted, if too many have come.
#[inline(always)]
pub fn admit(packet: Packet) -> Option<Packet> {
    let (spent, now) = (element(&LOOKUPS_SPENT, 0)?, now());
    let next = now.max(*spent) + INTERVAL;
    if next > now + BURST * INTERVAL || ring::is_busy() {
        count(|counters| &mut counters.unfollowed_lookups);
        return None;
    }
    *spent = next;
    Some(Packet { flow: LOOKUPS, ..packet })
}
