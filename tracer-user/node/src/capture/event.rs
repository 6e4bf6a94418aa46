//! The one decoder of the probes' raw events.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use bytes::Buf;
use tracer_common::event::{self as raw, flag, kind};
use tracer_common::filter::property::UNTAGGED;
use tracer_common::tripwire::Trip;

use super::headers;
use lasthop_model::{Buffer, Conntrack, ConntrackState, Device, Headers, IfIndex, NextHop, PacketState, RouteKind};
use lasthop_rules::nla::c_text;

const INET: u8 = 2;
const INET6: u8 = 10;
const LOOPBACK: u16 = 772;

#[allow(clippy::large_enum_variant, reason = "the large one is the common one, and boxing it would cost an allocation")]
#[derive(Clone)]
pub enum Event {
    Sighting(raw::Sighting),
    Rule(Box<raw::RuleEvent>),
    /// With its counts.
    Legacy(Box<raw::LegacyEvent>, Vec<u8>),
    Call(raw::Call),
    Recalled(raw::Recalled),
    Payload(Box<raw::Payload>),
    Server(raw::Server),
    Stack(Box<raw::Stack>),
    Trip(Box<Trip>),
}

impl Event {
    pub fn sighting(&self) -> Option<&raw::Sighting> {
        match self {
            Self::Sighting(sighting) => Some(sighting),
            Self::Rule(rule) => Some(&rule.sighting),
            Self::Legacy(walk, _) => Some(&walk.sighting),
            Self::Call(_) | Self::Recalled(_) | Self::Payload(_) | Self::Server(_) => None,
            Self::Stack(_) | Self::Trip(_) => None,
        }
    }

    /// Its time on the probes' clock, or 0 if it has none.
    pub fn time(&self) -> u64 {
        if let Self::Call(call) = self { call.time } else { self.sighting().map_or(0, |sighting| sighting.time) }
    }
}

/// Events, which are plain integers.
trait Raw: Copy {}
impl Raw for raw::Sighting {}
impl Raw for raw::RuleEvent {}
impl Raw for raw::LegacyEvent {}
impl Raw for raw::Call {}
impl Raw for raw::Recalled {}
impl Raw for raw::Payload {}
impl Raw for raw::Server {}
impl Raw for raw::Stack {}
impl Raw for Trip {}

#[allow(unsafe_code)]
fn read<T: Raw>(bytes: &[u8]) -> Option<T> {
    // SAFETY: there are enough bytes, and any bytes are a `T`.
    (bytes.len() >= size_of::<T>()).then(|| unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}

#[inline]
pub fn decode(bytes: &[u8]) -> Option<Event> {
    match *bytes.first()? {
        kind::SIGHTING => read(bytes).map(Event::Sighting),
        kind::RULE => read(bytes).map(|event| Event::Rule(Box::new(event))),
        kind::LEGACY => Some(Event::Legacy(Box::new(read(bytes)?), bytes[size_of::<raw::LegacyEvent>()..].to_vec())),
        kind::CALL => read(bytes).map(Event::Call),
        kind::RECALLED => read(bytes).map(Event::Recalled),
        kind::PAYLOAD => read(bytes).map(|event| Event::Payload(Box::new(event))),
        kind::SERVER => read(bytes).map(Event::Server),
        kind::STACK => read(bytes).map(|event| Event::Stack(Box::new(event))),
        kind::TRIP => read(bytes).map(|event| Event::Trip(Box::new(event))),
        _ => None,
    }
}

pub fn headers(event: &raw::Sighting) -> Option<Headers> {
    let headers = headers::decode(event.bytes.get(..event.captured.into())?, event.length)?;
    let link = (event.flags & flag::LINK != 0).then(|| headers::ethernet(&event.link)).flatten();
    Some(Headers { link, encrypted: event.flags & flag::ENCRYPTED != 0, ..headers })
}

pub fn device(device: &raw::Device) -> Device {
    let kind = if device.hardware == LOOPBACK { "loopback".into() } else { c_text(&device.kind) };
    let kind = Some(kind).filter(|kind| !kind.is_empty());
    Device { index: IfIndex(device.index), name: c_text(&device.name), kind, mtu: device.mtu }
}

pub fn state(event: &raw::Sighting) -> PacketState {
    PacketState {
        fingerprint: event.fingerprint,
        mark: event.mark,
        segment_size: event.segment_size,
        conntrack: conntrack(event),
        route: route(&event.route),
        outlined: event.flags & flag::OUTLINED != 0,
        ..PacketState::default()
    }
}

pub fn buffer(buffer: &raw::Buffer) -> Box<Buffer> {
    let raw::Buffer { length, paged, headroom, tailroom, priority, hash, input, vlan, addressed, checksum } = *buffer;
    let vlan = Some(vlan).filter(|&id| u32::from(id) != UNTAGGED);
    let (len, data_len, skb_iif, pkt_type, ip_summed) = (length, paged, input, addressed, checksum);
    Buffer { len, data_len, headroom, tailroom, priority, hash, skb_iif, vlan, pkt_type, ip_summed }.into()
}

fn conntrack(event: &raw::Sighting) -> Option<Conntrack> {
    // A CT target attaches a template, which is no entry.
    const TEMPLATE: u32 = 1 << 11;
    let (state, reply) = match event.conntrack.checked_sub(1)? {
        0 => (ConntrackState::Established, false),
        1 => (ConntrackState::Related, false),
        2 => (ConntrackState::New, false),
        3 => (ConntrackState::Established, true),
        4 => (ConntrackState::Related, true),
        _ => (ConntrackState::Untracked, false),
    };
    (event.conntrack_status & TEMPLATE == 0).then_some(Conntrack { state, reply, status: event.conntrack_status })
}

fn route(route: &raw::Route) -> Option<NextHop> {
    matches!(route.family, INET | INET6).then(|| NextHop {
        kind: RouteKind::from_kernel(route.kind),
        device: IfIndex(route.device),
        device_name: c_text(&route.device_name),
        gateway: match route.gateway_family {
            INET => route.gateway.first_chunk::<4>().map(|address| IpAddr::from(*address)),
            INET6 => Some(route.gateway.into()),
            _ => None,
        },
        error: route.error.saturating_abs(),
    })
}

/// The address that a call named. None for any other family, as when a datagram socket is disconnected.
pub fn destination(call: &raw::Call) -> Option<SocketAddr> {
    let mut bytes = &call.address[..];
    let (family, port, word) = (bytes.get_u16_ne(), bytes.get_u16(), bytes.get_u32());
    let address = match u8::try_from(family).ok()? {
        INET => IpAddr::from(Ipv4Addr::from(word)),
        INET6 => Ipv6Addr::from(bytes.get_u128()).to_canonical(),
        _ => return None,
    };
    Some(SocketAddr::new(address, port))
}
