//! Gives a datagram one packet id from its first fragment, through reassembly, to the whole.
//!
//! The kernel reassembles a datagram in the buffer of whichever fragment came last, and consumes the first fragment's
//! buffer. But only the first fragment had the ports, so it is that fragment's trail which must go on.

use std::sync::Arc;

use lasthop_model::{Headers, Hook, Ip, Stage};
use rustc_hash::FxHashMap;

use super::followed::Followed;

fn is_first_fragment(ip: &Ip) -> bool {
    ip.fragment.is_some_and(|fragment| fragment.offset == 0)
}

/// Whether consuming this packet's buffer may mean that reassembly has moved it to another.
pub fn may_move_to_another_buffer(packet: &Followed) -> bool {
    let leaving = matches!(packet.last.stage, Stage::Queue { .. } | Stage::Transmit | Stage::Neighbour | Stage::Output)
        || packet.visit.as_ref().is_some_and(|(_, visit)| visit.hook == Hook::Postrouting);
    is_first_fragment(&packet.last.headers.ip) && !leaving
}

/// Whether `now` is the first fragment of the IPv6 datagram `before`. Unlike in IPv4, it has been given a new id.
pub fn is_cut_from(now: &Ip, before: &Ip) -> bool {
    now.source.is_ipv6()
        && is_first_fragment(now)
        && before.fragment.is_none()
        && (now.protocol, now.to()) == (before.protocol, before.to())
}

/// The packet that a buffer holds, now that it shows these headers: the one that it `held`, unless that was a later
/// fragment which has become the whole datagram. Then it is the first fragment, if that is among the flow's `others`.
pub fn packet_now_in(
    held: Box<Followed>,
    now: &Headers,
    others: &mut FxHashMap<u64, Box<Followed>>,
) -> Option<Box<Followed>> {
    let (part, namespace) = (held.last.headers.ip, held.last.namespace);
    let reassembled = part.fragment.is_some()
        && now.ip.fragment.is_none()
        && (now.ip.protocol, now.ip.source) == (part.protocol, part.source)
        && (now.ip.id == part.id || part.source.is_ipv6())
        && now.inner.is_none_or(|inner| inner.ip != part);
    if !reassembled {
        return Some(held);
    }

    let mut first = None;
    for (&key, other) in others.iter_mut() {
        let ip = other.last.headers.ip;
        let same_datagram = (ip.id, ip.source, ip.destination) == (part.id, part.source, part.destination);
        if other.last.namespace != namespace || !same_datagram {
            continue;
        }
        if is_first_fragment(&ip) {
            first = Some(key);
        } else {
            // Reassembly took it before any rule saw it, so none must be inferred when its buffer is sent on.
            other.visit = None;
        }
    }
    let mut datagram = if is_first_fragment(&part) { held } else { others.remove(&first?)? };
    if let Some((arrival, _)) = &mut datagram.visit {
        // The hook's rules saw the whole datagram, with the addresses that it arrived with.
        let ip = Ip { fragment: None, id: now.ip.id, length: now.ip.length, ..arrival.headers.ip };
        arrival.headers = Arc::new(Headers { ip, ..*arrival.headers });
    }
    datagram.last.headers = Arc::new(*now);
    Some(datagram)
}
