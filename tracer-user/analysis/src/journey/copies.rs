//! Joins the buffers that are one packet.
//!
//! The probes give each buffer an id of its own. A buffer that first appears in the middle of a path is a copy: of
//! a packet that a bridge floods, that was reallocated or reassembled, that a tunnel program or Open vSwitch handed
//! back, or that was cut into segments. Its parent has the same fingerprint or, for a segment, spans its sequence
//! number. A copy's path begins with its parent's. Of all the copies of a packet, only the one that got furthest is
//! kept, because the kernel drops the others as a matter of course.

use rustc_hash::FxHashMap;

use super::Trail;
use lasthop_model::{DropSite, Fate, PacketId, Sighting, Stage};

/// How many earlier buffers are tried as a copy's parent.
const LOOK_BACK: usize = 128;

struct Buffer<'a> {
    /// Its parent's sightings until it was copied, and then its own.
    way: Vec<&'a Sighting>,
    /// The index of the packet that it is a copy of.
    packet: usize,
    has_copies: bool,
    /// It was a later fragment and now holds the whole datagram. The next probe that parses it will give it a new id.
    reassembled: bool,
}

/// One trail for each packet. `revise` may change each copy's trail before the copies are compared.
pub fn trails<'a>(sightings: &'a [Sighting], revise: impl Fn(&mut Trail<'a>)) -> Vec<Trail<'a>> {
    let mut buffers: Vec<Buffer<'_>> = Vec::new();
    let mut by_id: FxHashMap<PacketId, usize> = FxHashMap::default();
    let mut packets = 0;
    for sighting in
        sightings.iter().filter(|one| !matches!(one.stage, Stage::Opened(_) | Stage::Unreported | Stage::Function(_)))
    {
        if let Some(&index) = by_id.get(&sighting.packet) {
            match first_fragment(&buffers, &buffers[index], sighting) {
                Some(first) => {
                    buffers[first].way.push(sighting);
                    buffers[first].reassembled = true;
                    by_id.insert(sighting.packet, first);
                }
                None => buffers[index].way.push(sighting),
            }
            continue;
        }
        let parent = parent(&buffers, sighting);
        if sighting.discard().is_some_and(|discard| discard.is_routine()) {
            continue;
        }
        if let Some(whole) = parent.filter(|&index| std::mem::take(&mut buffers[index].reassembled)) {
            buffers[whole].way.push(sighting);
            by_id.insert(sighting.packet, whole);
            continue;
        }
        let mut buffer = Buffer { way: Vec::new(), packet: packets, has_copies: false, reassembled: false };
        if let Some(parent) = parent.map(|index| &mut buffers[index]) {
            // A sniffer's or a raw socket's clone is seen only as it dies, and must not replace its parent.
            parent.has_copies |= sighting.discard().is_none();
            buffer.way = way_until(parent, sighting);
            if parent.way[0].state.fingerprint == sighting.state.fingerprint {
                buffer.packet = parent.packet;
            }
        }
        packets += usize::from(buffer.packet == packets);
        buffer.way.push(sighting);
        by_id.insert(sighting.packet, buffers.len());
        buffers.push(buffer);
    }

    let mut best: Vec<Option<((u8, usize), Trail<'_>)>> = (0..packets).map(|_| None).collect();
    for Buffer { way, packet, has_copies, .. } in buffers {
        let Some(mut trail) = Trail::new(way) else { continue };
        revise(&mut trail);
        let rank = (rank(&trail, has_copies), trail.sightings.len());
        if best[packet].as_ref().is_none_or(|(so_far, _)| rank > *so_far) {
            best[packet] = Some((rank, trail));
        }
    }
    best.into_iter().flatten().map(|(_, trail)| trail).collect()
}

/// How far a copy got. Higher is further.
fn rank(trail: &Trail<'_>, has_copies: bool) -> u8 {
    let own = trail.sightings.iter().rev().take_while(|sighting| sighting.packet == trail.last().packet).count();
    let for_another_mac = trail.dropped_at(DropSite::OtherHost);
    match trail.fate {
        Fate::Arrived => 7,
        _ if has_copies && trail.fate != Fate::Dropped => 0,
        Fate::Left => 6,
        Fate::Dropped if trail.was_flooded_in_vain() => 2,
        Fate::Dropped if own == 1 => 1,
        Fate::Dropped if for_another_mac => 3,
        Fate::Dropped => 5,
        Fate::Unknown => 4,
    }
}

/// The kernel reassembles a datagram in the buffer of whichever fragment comes last. If `next` shows that it has done
/// so in `buffer`, returns the index of the first fragment's buffer, whose trail the whole datagram continues.
fn first_fragment(buffers: &[Buffer<'_>], buffer: &Buffer<'_>, next: &Sighting) -> Option<usize> {
    let before = buffer.way.last()?.headers.own();
    if before.fragment?.offset == 0 || next.headers.own().fragment.is_some() {
        return None;
    }
    let is_first = |last: &&Sighting| {
        let ip = last.headers.own();
        (last.namespace, last.direction, ip.id) == (next.namespace, next.direction, before.id)
            && ip.fragment.is_some_and(|fragment| fragment.offset == 0)
    };
    let mut recent = buffers.iter().enumerate().rev().take(LOOK_BACK);
    recent.find(|(_, buffer)| buffer.way.last().is_some_and(is_first)).map(|(index, _)| index)
}

/// The index of the buffer from which a new buffer was copied, given the new one's first sighting.
fn parent(buffers: &[Buffer<'_>], first_seen: &Sighting) -> Option<usize> {
    if first_seen.is_local_output() && !first_seen.headers.tunnelled() {
        return None;
    }
    let recent = buffers.iter().enumerate().rev().take(LOOK_BACK);
    let related = recent.filter(|(_, buffer)| {
        let (first, last) = (buffer.way[0], buffer.way[buffer.way.len() - 1]);
        // A retransmission from another machine can have its original's fingerprint. It is no copy if that has ended.
        let ended =
            last.discard().is_some() || buffer.way.iter().any(|one| one.is_delivery() && !one.headers.tunnelled());
        first.direction == first_seen.direction
            && (first.state.fingerprint == first_seen.state.fingerprint || spans(first, first_seen))
            && !(ended && matches!(first_seen.stage, Stage::Receive { .. }))
    });
    // A flooding bridge still holds the original when the earlier copies have left, so that is the parent.
    let holds_it = |(_, buffer): &(usize, &Buffer<'_>)| {
        let last = buffer.way[buffer.way.len() - 1];
        last.namespace == first_seen.namespace && last.stage != Stage::Transmit
    };
    related.clone().find(holds_it).or_else(|| related.clone().next()).map(|(index, _)| index)
}

/// Whether `first_seen` is a segment of the large packet that began at `first`.
fn spans(first: &Sighting, first_seen: &Sighting) -> bool {
    let (Some(whole), Some(part)) = (first.headers.own().tcp(), first_seen.headers.own().tcp()) else { return false };
    let cut_here = matches!(first_seen.stage, Stage::Transmit | Stage::Queue { .. }) || first_seen.headers.tunnelled();
    cut_here && part.payload < whole.payload && part.seq.wrapping_sub(whole.seq) < whole.payload
}

/// The sightings that a copy inherits from its parent.
fn way_until<'a>(parent: &Buffer<'a>, first_seen: &Sighting) -> Vec<&'a Sighting> {
    let mut way = parent.way.clone();
    if !matches!(first_seen.stage, Stage::Receive { .. })
        && let Some(index) = way.iter().rposition(|sighting| sighting.namespace == first_seen.namespace)
    {
        way.truncate(index + 1);
    }
    while way.last().is_some_and(|last| matches!(last.stage, Stage::Consumed | Stage::Dropped(_))) {
        way.pop();
    }
    way
}
