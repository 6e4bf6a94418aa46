//! `top`'s tripwire: counts each flow once as it loses a packet, and reports as many as user space can examine.
//!
//! It hangs only where healthy packets do not go: on drops, retransmissions and resets. Nothing is followed for it.

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, LruHashMap};
use tracer_common::event::kind;
use tracer_common::matching;
use tracer_common::tripwire::{PLACES, Stratum, TARGETS, Trip, sign};

use super::classify::is_route_query;
use super::fragments;
use super::parsed::Parsed;
use crate::headers::{ACK, MAPPED, RST, Role, SYN, TCP, Tuple, UDP, fold, mix};
use crate::kernel::{Device, Net, Skb, Sock, field, hide_from_verifier, now, read, read_into};
use crate::packets::Packet;
use crate::place::Place;
use crate::select::{address_key, is_chatter, matches_filter, segment_key};
use crate::shared::{add, element, entry, load, offset};
use crate::{emit, hints, ring};

const SECOND: u64 = 1_000_000_000;
/// A SYN is sent again for this long. Any other flow that goes on losing packets counts anew after a minute.
const SYN_RETRIES: u64 = 130 * SECOND;
const RECOUNT: u64 = 60 * SECOND;
const FIRST_EPHEMERAL_PORT: u32 = 32_768;

/// So many flows are reported at once, and then one in each interval.
struct Allowance {
    burst: u64,
    interval: u64,
}

const FOR_A_TARGET: Allowance = Allowance { burst: 256, interval: SECOND / 20 };
const FOR_A_PLACE: Allowance = Allowance { burst: 512, interval: SECOND / 50 };
const FOR_ALL: Allowance = Allowance { burst: 1024, interval: SECOND / 200 };

/// When each flow was counted, and when each TCP segment was dropped. User space gives it its size.
#[map]
static COUNTED: LruHashMap<u64, u64> = LruHashMap::with_max_entries(1, 0);
/// The last one holds the allowance of all.
#[map]
static STRATA: Array<Stratum> = Array::with_max_entries(PLACES + TARGETS + 1, BPF_F_MMAPABLE);

/// A sign of a loss, before it is known whether it is reported.
struct Sign {
    /// From the client to the server, before any translation.
    flow: Tuple,
    /// In network order.
    sequence: u32,
    site: u32,
    kind: u8,
    reply: bool,
    opens: bool,
}

#[inline(always)]
pub fn trip_at_a_drop(skb: Skb, mut place: Place) {
    let mut parsed = Parsed::default();
    if !parsed.read_and_filter(skb, false, true) {
        return;
    }
    hide_from_verifier(&mut parsed);
    let own = &parsed.own;
    let is_awaited = !(parsed.arp || parsed.error || own.empty_ack || own.tcp_flags & RST != 0);
    if !is_awaited || is_chatter(skb, own) || is_route_query(skb) || fragments::was_absorbed(skb, &parsed) {
        return;
    }
    let mut seen =
        Sign { flow: own.tuple, sequence: own.sequence, site: 0, kind: sign::DROP, reply: false, opens: false };
    find_client(skb, &parsed, &mut seen);
    hide_from_verifier(&mut seen);
    let is_tcp = own.tuple.protocol == u32::from(TCP);
    seen.opens = if is_tcp { own.tcp_flags & (SYN | ACK) == SYN } else { !seen.reply && own.has_ports() };
    let manner = own.tuple.protocol << 2 | u32::from(parsed.tunnelled) << 1 | u32::from(seen.opens);
    seen.site = mix(mix(mix(0, place.args[0] as u32), place.args[1] as u32), manner) | 1;
    if *hints::harmless(seen.site) == seen.site || !(parsed.selected || matches_filter(&seen.flow)) {
        return;
    }
    locate(skb, &mut place);
    if is_tcp {
        // The client sends its SYN again if the answer is dropped.
        let answered = u32::from_be(read(own.next + 8)).wrapping_sub(1).to_be();
        seen.sequence = if own.tcp_flags & (SYN | ACK) == SYN | ACK { answered } else { own.sequence };
        let _ = COUNTED.insert(u64::from(seen.sequence), now(), 0);
    }
    place.tags = parsed.tags;
    let packet = Packet { fingerprint: parsed.fingerprint, ..Packet::default() };
    count(
        &mut seen,
        own.tcp_flags & SYN != 0,
        place.namespace,
        #[inline(always)]
        |event| {
            emit::describe(&mut event.sighting, skb, &packet, &place);
            event.keys[3] = address_key(own.tuple.protocol, &own.tuple.destination);
        },
    );
}

/// `kind` is a [`sign`] other than a drop.
#[inline(always)]
pub fn trip_at_a_socket(sock: Sock, kind: u8) {
    const SYN_SENT: u8 = 2;
    /// A busy and healthy connection has a timeout now and then, but not so many in a row.
    const TIMEOUTS: u8 = 2;
    let opens = sock.state() == SYN_SENT;
    if !(opens || (kind == sign::RETRY && field::<u8>(sock.0, offset!(tcp_timeouts)) >= TIMEOUTS)) {
        return;
    }
    let sequence = field::<u32>(sock.0, offset!(tcp_unacknowledged)).to_be();
    if entry(&COUNTED, &u64::from(sequence)).is_some_and(|dropped| now().wrapping_sub(*dropped) < SYN_RETRIES) {
        return;
    }
    let site = mix(0, u32::from(kind) << 1 | u32::from(opens));
    let mut seen = Sign { flow: Tuple::NONE, sequence, site, kind, reply: false, opens };
    seen.flow.read_incoming(sock);
    // An accepted socket has its listener's backlog.
    seen.reply = field::<u32>(sock.0, offset!(sk_max_backlog)) != 0;
    if !seen.reply {
        seen.flow.reverse();
    }
    hide_from_verifier(&mut seen);
    if matches_filter(&seen.flow) {
        let namespace = Net(field(sock.0, offset!(sk_net))).inode();
        count(&mut seen, opens, namespace, |event| {
            (event.sighting.time, event.sighting.namespace, event.keys[3]) = (now(), namespace, event.keys[0]);
        });
    }
}

/// Turns the packet's own tuple into its flow's.
#[inline(always)]
fn find_client(skb: Skb, parsed: &Parsed, seen: &mut Sign) {
    const INET: u16 = 2;
    const FIRST_REPLY_STATE: u64 = 3;
    let (own, conntrack) = (&parsed.own, field::<u64>(skb.0, offset!(skb_nfct)));
    // Its two halves are each an address, a port and two more bytes: the family, and then the protocol.
    let tuple = (conntrack & !7) + u64::from(offset!(ct_hashes)) + u64::from(offset!(ct_hash_tuple));
    let is_tracked = !parsed.tunnelled && own.has_ports() && u32::from(read::<u8>(tuple + 38)) == own.tuple.protocol;
    let flow = &mut seen.flow;
    if is_tracked {
        read_into(&mut flow.source, tuple);
        read_into(&mut flow.destination, tuple + 20);
        if read::<u16>(tuple + 18) == INET {
            (flow.source, flow.destination) = ([0, 0, MAPPED, flow.source[0]], [0, 0, MAPPED, flow.destination[0]]);
        }
        flow.source_port = u16::from_be(read(tuple + 16)).into();
        flow.destination_port = u16::from_be(read(tuple + 36)).into();
        seen.reply = conntrack & 7 >= FIRST_REPLY_STATE;
    }
    // Conntrack takes the first packet that it sees for the client's, also if that is a late answer.
    let looks_reversed = match own.tcp_flags & (SYN | ACK) {
        _ if own.role == Role::LaterFragment => false,
        _ if !own.has_ports() => flow.source_port == 0 && flow.destination_port != 0,
        flags @ 1.. if flags & SYN != 0 => flags & ACK != 0 && !seen.reply,
        _ => flow.destination_port >= FIRST_EPHEMERAL_PORT && flow.source_port < FIRST_EPHEMERAL_PORT,
    };
    if looks_reversed {
        flow.reverse();
        seen.reply = !seen.reply;
    }
}

/// A packet that has just been sent has no device yet, and once a socket has a packet, `skb->dev` holds other data.
#[inline(always)]
fn locate(skb: Skb, place: &mut Place) {
    place.locate();
    if place.namespace == 0 {
        place.device = Device::NONE;
        place.namespace = place.output.net().inode();
    }
    if place.namespace == 0 {
        place.namespace = Net(field(skb.sock().0, offset!(sk_net))).inode();
    }
}

/// Counts the flow unless that has been done, and lets `describe` finish its event if it is reported.
#[inline(always)]
fn count(seen: &mut Sign, in_handshake: bool, namespace: u32, describe: impl FnOnce(&mut Trip)) {
    let (now, place) = (now(), mix(seen.site, namespace));
    // Each try of a SYN may get another backend and another port, but it keeps its number.
    let (identity, lifetime) = if in_handshake { (seen.sequence, SYN_RETRIES) } else { (seen.flow.digest(), RECOUNT) };
    let key = u64::from(if in_handshake { seen.site } else { place } | 1) << 32 | u64::from(identity);
    if entry(&COUNTED, &key).is_some_and(|counted| now.wrapping_sub(*counted) < lifetime) {
        return;
    }
    let _ = COUNTED.insert(key, now, 0);
    hide_from_verifier(seen);
    let target = mix(mix(place, fold(&seen.flow.destination)), seen.flow.destination_port);
    let strata = [place % PLACES, PLACES + target % TARGETS];
    let (Some(of_place), Some(of_target), Some(of_all)) =
        (element(&STRATA, strata[0]), element(&STRATA, strata[1]), element(&STRATA, PLACES + TARGETS))
    else {
        return;
    };
    let spent = |stratum: &Stratum, allowance: &Allowance| now.max(stratum.spent) + allowance.interval;
    let allows = |stratum: &Stratum, allowance: &Allowance| {
        spent(stratum, allowance) <= now + allowance.burst * allowance.interval
    };
    if !allows(of_target, &FOR_A_TARGET) {
        return add(&mut of_target.unreported, 1);
    }
    if !allows(of_place, &FOR_A_PLACE) || !allows(of_all, &FOR_ALL) {
        return add(&mut of_place.unreported, 1);
    }
    // If two processors race here, one more flow is reported.
    (of_target.spent, of_place.spent, of_all.spent) =
        (spent(of_target, &FOR_A_TARGET), spent(of_place, &FOR_A_PLACE), spent(of_all, &FOR_ALL));
    let reported = ring::try_event(
        #[inline(always)]
        |event: &mut Trip| {
            let Tuple { source, destination, protocol, .. } = &seen.flow;
            event.ends.addresses = [*source, *destination];
            event.ends.ports = [seen.flow.source_port as u16, seen.flow.destination_port as u16];
            (event.sequence, event.site) = (u32::from_be(seen.sequence), seen.site);
            (event.keys[0], event.keys[1]) = (address_key(*protocol, source), address_key(*protocol, destination));
            event.keys[2] = if *protocol == u32::from(TCP) { segment_key(seen.sequence) } else { event.keys[0] };
            event.strata = [strata[0] as u16, strata[1] as u16];
            (event.sign, event.reply, event.opens) = (seen.kind, seen.reply.into(), seen.opens.into());
            describe(event);
            event.sighting.kind = kind::TRIP;
        },
    );
    if !reported {
        add(&mut of_place.unreported, 1);
    }
}

/// A flow that the filter is tried on by its ends alone. A filter that asks for more does not take it.
impl matching::Packet for Tuple {
    const WITHOUT_MORE: bool = false;

    #[inline(always)]
    fn is_ipv4(&self) -> bool {
        self.is_ipv4()
    }

    #[inline(always)]
    fn protocol(&self) -> u32 {
        self.protocol
    }

    #[inline(always)]
    fn has_ports(&self) -> bool {
        matches!(self.protocol as u8, TCP | UDP)
    }

    #[inline(always)]
    fn ports(&self) -> [u32; 2] {
        self.ports()
    }

    #[inline(always)]
    fn source(&self) -> [u32; 4] {
        self.source
    }

    #[inline(always)]
    fn destination(&self) -> [u32; 4] {
        self.destination
    }

    #[inline(always)]
    fn part<T: Copy>(part: &T) -> T {
        load(part)
    }
}
