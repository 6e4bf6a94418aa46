//! Decodes the bytes that a probe copied into headers. The payload ends here.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bytes::Buf;
use tracer_common::tunnel::{self, Shape};

use lasthop_model::{
    Ethernet, Fragment, Headers, Icmp, Inner, Ip, Mac, Protocol, Tcp, TcpFlags, Transport, TunnelKind, Udp,
};

const UDP_HEADER: usize = 8;
const ETHERNET_HEADER: usize = 14;

pub fn ethernet(bytes: &[u8]) -> Option<Ethernet> {
    let (destination, rest) = bytes.split_first_chunk()?;
    Some(Ethernet { destination: Mac(*destination), source: Mac(*rest.first_chunk()?) })
}

/// `bytes` start at the network header of a packet of `length` bytes.
pub fn decode(bytes: &[u8], length: u32) -> Option<Headers> {
    let (outer, rest) = ip(bytes, Some(length))?;
    let unwrap = |ip: &Ip, rest| inner(ip, rest, length.checked_sub((bytes.len() - <[u8]>::len(rest)) as u32));
    let (inner, rest) = unwrap(&outer, rest).map_or((None, rest), |(first, rest)| match unwrap(&first.ip, rest) {
        Some((second, rest)) => {
            (Some(Inner { kind: first.kind, vni: first.vni, through: Some(second.kind), ..second }), rest)
        }
        None => (Some(first), rest),
    });
    let own = inner.as_ref().map_or(&outer, |inner| &inner.ip);
    let quoted = own.is_icmp_error().then(|| ip(rest, None)).flatten().map(|quoted| quoted.0);
    Some(Headers { link: None, ip: outer, inner, quoted, encrypted: false })
}

/// The bytes from the start of the packet that is inside any tunnels.
pub fn innermost(bytes: &[u8]) -> &[u8] {
    let inside = ip(bytes, None).and_then(|(outer, rest)| rest.get(tunnel_header(&outer, rest)?.2..));
    inside.map_or(bytes, innermost)
}

/// The packet inside a tunnel packet whose transport header `bytes` follow, and the bytes after its own.
fn inner<'a>(outer: &Ip, bytes: &'a [u8], length: Option<u32>) -> Option<(Inner, &'a [u8])> {
    let (kind, vni, start, framed) = tunnel_header(outer, bytes)?;
    let (ip, rest) = ip(bytes.get(start..)?, length.and_then(|length| length.checked_sub(start as u32)))?;
    let link = framed.then(|| ethernet(&bytes[start - ETHERNET_HEADER..])).flatten();
    Some((Inner { kind, vni, through: None, link, ip }, rest))
}

/// A tunnel's kind and VNI, where in `bytes` its packet starts, and whether that has an Ethernet header before it.
fn tunnel_header(outer: &Ip, bytes: &[u8]) -> Option<(TunnelKind, Option<u32>, usize, bool)> {
    let (kind, vni, start, framed) = match (outer.protocol, outer.transport) {
        _ if outer.fragment.is_some_and(|part| part.offset != 0) => return None,
        (Protocol::IPIP | Protocol::IPV6, _) => (TunnelKind::Ipip, None, 0, false),
        (Protocol::GRE, _) => {
            let (start, framed) = tunnel::gre(*bytes.first_chunk()?)?;
            (TunnelKind::Gre, gre_key(bytes), start, framed)
        }
        (_, Transport::Udp(udp)) => {
            let header = bytes.first_chunk()?;
            let (shape, start) = tunnel::shape(header).filter(|shape| shape.1 < udp.payload as usize)?;
            let kind = match shape {
                Shape::Vxlan => TunnelKind::Vxlan,
                Shape::Geneve => TunnelKind::Geneve,
            };
            (kind, Some(u32::from_be_bytes([0, header[4], header[5], header[6]])), start, true)
        }
        _ => return None,
    };
    (!framed || tunnel::begins_ip_or_arp(*bytes.get(start - 2..)?.first_chunk()?)).then_some((kind, vni, start, framed))
}

/// The sender, its MAC and the target of an ARP request or reply.
pub fn arp(bytes: &[u8]) -> Option<(IpAddr, Mac, IpAddr)> {
    let [0, 1, 8, 0, 6, 4, 0, 1 | 2, body @ ..] = bytes else { return None };
    let address = |at: usize| Some(IpAddr::from(*body.get(at..)?.first_chunk::<4>()?));
    Some((address(6)?, Mac(*body.first_chunk()?), address(16)?))
}

fn gre_key(header: &[u8]) -> Option<u32> {
    const CHECKSUM: u8 = 0x80;
    const KEY: u8 = 0x20;
    let flags = header.first().filter(|&flags| flags & KEY != 0)?;
    header.get(if flags & CHECKSUM == 0 { 4 } else { 8 }..)?.first_chunk().copied().map(u32::from_be_bytes)
}

/// An IP header with its transport header, and the bytes after them. ARP is given as such a header too.
///
/// `length` stands in where the header's own is 0, as in a TCP packet of over 64 KiB.
fn ip(bytes: &[u8], length: Option<u32>) -> Option<(Ip, &[u8])> {
    let (mut ip, rest) = match bytes.first()? >> 4 {
        4 => ipv4(bytes)?,
        6 => ipv6(bytes)?,
        _ => return arp(bytes).map(|(sender, _, target)| (Ip::for_arp(sender, target), &[][..])),
    };
    if ip.length == 0 {
        ip.length = length.unwrap_or(0);
    }
    let after_ip = ip.length.saturating_sub((bytes.len() - rest.len()) as u32);
    let later_fragment = ip.fragment.is_some_and(|part| part.offset != 0);
    let (transport, rest) =
        (!later_fragment).then(|| transport(ip.protocol, rest, after_ip)).flatten().unwrap_or((Transport::Other, rest));
    Some((Ip { transport, ..ip }, rest))
}

fn ipv4(bytes: &[u8]) -> Option<(Ip, &[u8])> {
    let mut header = bytes.get(..20)?;
    let words = header.get_u8() & 0xf;
    let (tos, length, id, flags) = (header.get_u8(), header.get_u16(), header.get_u16(), header.get_u16());
    let (ttl, protocol, _checksum) = (header.get_u8(), header.get_u8(), header.get_u16());
    let (offset, more) = ((flags & 0x1fff) << 3, flags & 0x2000 != 0);
    let ip = Ip {
        source: Ipv4Addr::from(header.get_u32()).into(),
        destination: Ipv4Addr::from(header.get_u32()).into(),
        protocol: Protocol(protocol),
        ttl,
        tos,
        id: id.into(),
        dont_fragment: flags & 0x4000 != 0,
        length: length.into(),
        fragment: (more || offset != 0).then_some(Fragment { offset, more }),
        transport: Transport::Other,
    };
    Some((ip, bytes.get(usize::from(words.max(5)) * 4..)?))
}

fn ipv6(bytes: &[u8]) -> Option<(Ip, &[u8])> {
    const HEADER: usize = 40;
    const FRAGMENT: u8 = 44;
    let (mut header, mut rest) = bytes.split_at_checked(HEADER)?;
    let (first, payload, mut next, ttl) = (header.get_u32(), header.get_u16(), header.get_u8(), header.get_u8());
    let [source, destination] = [(); 2].map(|()| IpAddr::from(Ipv6Addr::from(header.get_u128())));
    let (mut fragment, mut id) = (None, 0);
    // Hop-by-hop options, routing, and destination options.
    while let (0 | 43 | 60, &[following, words, ..]) = (next, rest) {
        (next, rest) = (following, rest.get(8 + usize::from(words) * 8..).unwrap_or_default());
    }
    if next == FRAGMENT && rest.len() >= 8 {
        let (following, _, flags) = (rest.get_u8(), rest.get_u8(), rest.get_u16());
        (next, id, fragment) = (following, rest.get_u32(), Some(Fragment { offset: flags & !7, more: flags & 1 != 0 }));
    }
    let length = if payload == 0 { 0 } else { u32::from(payload) + HEADER as u32 };
    let (protocol, tos, transport) = (Protocol(next), (first >> 20) as u8, Transport::Other);
    Some((Ip { source, destination, protocol, ttl, tos, id, dont_fragment: true, length, fragment, transport }, rest))
}

fn transport(protocol: Protocol, bytes: &[u8], length: u32) -> Option<(Transport, &[u8])> {
    let (mut start, rest) = bytes.split_at_checked(8)?;
    let transport = match protocol {
        Protocol::TCP => {
            let (source_port, destination_port, seq) = (start.get_u16(), start.get_u16(), start.get_u32());
            // An ICMP error may quote no more than these eight bytes.
            let mut more = rest.get(..8).unwrap_or(&[0, 0, 0, 0, 0x50, 0, 0, 0]);
            let (ack, header_length, flags) = (more.get_u32(), (more.get_u8() >> 4) * 4, TcpFlags(more.get_u8()));
            let (window, payload) = (more.get_u16(), length.saturating_sub(header_length.into()));
            Transport::Tcp(Tcp { source_port, destination_port, seq, ack, flags, window, header_length, payload })
        }
        Protocol::UDP => {
            let (source_port, destination_port) = (start.get_u16(), start.get_u16());
            let length = Some(u32::from(start.get_u16())).filter(|&own| own != 0).unwrap_or(length);
            Transport::Udp(Udp { source_port, destination_port, payload: length.saturating_sub(UDP_HEADER as u32) })
        }
        Protocol::ICMP | Protocol::ICMPV6 => {
            let (kind, code, _checksum) = (start.get_u8(), start.get_u8(), start.get_u16());
            Transport::Icmp(Icmp { kind, code, rest: start.get_u32() })
        }
        _ => return None,
    };
    Some((transport, rest))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn ipv4(protocol: u8, payload: &[u8]) -> Vec<u8> {
        let [high, low] = (20 + payload.len() as u16).to_be_bytes();
        [&[0x45, 0, high, low, 0, 7, 0x40, 0, 64, protocol, 0, 0, 192, 0, 2, 1, 192, 0, 2, 2], payload].concat()
    }

    fn tcp(port: u16, seq: u32, data: usize) -> Vec<u8> {
        let rest = [0, 0, 0, 0, 0x50, 2, 0, 0, 0, 0, 0, 0];
        ipv4(6, &[&[0, 1][..], &port.to_be_bytes(), &seq.to_be_bytes(), &rest, &vec![0; data]].concat())
    }

    fn vxlan(vni: u32, packet: &[u8]) -> Vec<u8> {
        let length = (8 + 8 + 14 + packet.len() as u16).to_be_bytes();
        let udp = [&[0, 1, 0x21, 0x18][..], &length, &[0, 0, 8, 0, 0, 0], &(vni << 8).to_be_bytes()].concat();
        ipv4(17, &[&udp[..], &[2; 12], &[8, 0], packet].concat())
    }

    fn decoded(bytes: &[u8]) -> Option<Headers> {
        decode(bytes, bytes.len() as u32)
    }

    #[test]
    fn skips_ipv6_extension_headers() {
        let header = [&[0x60, 0, 0, 0, 0, 24, 0, 64][..], &[1; 32]].concat();
        let rest = [[44, 0, 0, 0, 0, 0, 0, 0], [17, 0, 0, 1, 0, 0, 0, 9], [0, 1, 0, 53, 0, 20, 0, 0]].concat();
        let ip = decoded(&[header, rest].concat()).unwrap().ip;
        assert_eq!((ip.protocol, ip.id, ip.ports()), (Protocol::UDP, 9, Some((1, 53))));
        assert_eq!(ip.fragment, Some(Fragment { offset: 0, more: true }));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

        #[test]
        fn a_tunnel_or_a_quote_holds_the_packet_as_it_was(port: u16, seq: u32, data in 0..99_usize, vni in 0..1_u32 << 24) {
            let packet = tcp(port, seq, data);
            let plain = decoded(&packet).unwrap().ip;
            prop_assert_eq!(plain.tcp().map(|tcp| (tcp.destination_port, tcp.seq, tcp.payload)), Some((port, seq, data as u32)));
            let inner = decoded(&vxlan(vni, &packet)).unwrap().inner.unwrap();
            prop_assert_eq!((inner.vni, inner.ip), (Some(vni), plain));
            prop_assert_eq!(*decoded(&ipv4(4, &packet)).unwrap().own(), plain);
            let gre = |inside: &[u8]| ipv4(47, &[&[0xa0, 0, 8, 0, 0, 0, 0, 0][..], &seq.to_be_bytes(), inside].concat());
            let inner = decoded(&gre(&packet)).unwrap().inner.unwrap();
            prop_assert_eq!((inner.kind, inner.vni, inner.through, inner.ip), (TunnelKind::Gre, Some(seq), None, plain));
            let inner = decoded(&gre(&vxlan(vni, &packet))).unwrap().inner.unwrap();
            prop_assert_eq!((inner.kind, inner.through, inner.ip), (TunnelKind::Gre, Some(TunnelKind::Vxlan), plain));
            let error = ipv4(1, &[&[3, 3, 0, 0, 0, 0, 0, 0], &packet[..]].concat());
            prop_assert_eq!(decoded(&vxlan(vni, &error)).unwrap().quoted, Some(plain));
        }

        #[test]
        fn damaged_bytes_decode_only_as_ip(place in 0..90_usize, byte: u8, length in 0..=90_usize) {
            let mut bytes = vxlan(1, &tcp(80, 1, 0));
            bytes[place] = byte;
            if let Some(headers) = decoded(&bytes[..length]) {
                prop_assert_eq!(bytes[0] >> 4, if headers.ip.source.is_ipv4() { 4 } else { 6 });
            }
        }
    }
}
