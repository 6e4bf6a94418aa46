//! An Ethernet frame rebuilt from decoded headers, as if captured with a snap length that ends after them.
//!
//! What a recording lacks is zero: transport checksums, and the MACs of a packet that is not at a device.

use std::net::IpAddr;

use lasthop_model::{Ethernet, Headers, Ip, Protocol, Transport, TunnelKind};

const ETHERNET: u32 = 14;
const IPV6_HEADER: u32 = 40;
const IPV6_FRAGMENT: u8 = 44;
const GRE_KEY: u8 = 0x20;

/// The frame's headers, and the length of the whole frame.
pub fn rebuild(headers: &Headers) -> (Vec<u8>, u32) {
    let mut out = Vec::new();
    ethernet(&mut out, headers.link, &headers.ip);
    ip(&mut out, &headers.ip);
    // A recording lacks the header between two tunnels, so such a frame ends after its outermost one.
    if let Some(inner) = headers.inner.as_ref().filter(|inner| inner.through.is_none()) {
        let [_, high, middle, low] = inner.vni.unwrap_or(0).to_be_bytes();
        match inner.kind {
            TunnelKind::Vxlan => out.extend([0x08, 0, 0, 0, high, middle, low, 0]),
            TunnelKind::Geneve => out.extend([0, 0, 0x65, 0x58, high, middle, low, 0]),
            TunnelKind::Ipip => {}
            TunnelKind::Gre => {
                out.extend([if inner.vni.is_some() { GRE_KEY } else { 0 }, 0]);
                out.extend(if inner.link.is_some() { [0x65, 0x58] } else { ethernet_type(&inner.ip) });
                out.extend(inner.vni.map(u32::to_be_bytes).into_iter().flatten());
            }
        }
        if matches!(inner.kind, TunnelKind::Vxlan | TunnelKind::Geneve) || inner.link.is_some() {
            ethernet(&mut out, inner.link, &inner.ip);
        }
        ip(&mut out, &inner.ip);
    }
    if let Some(quoted) = headers.quoted.as_ref().filter(|_| !headers.is_doubly_tunnelled()) {
        ip(&mut out, quoted);
    }
    let length = headers.ip.length.saturating_add(ETHERNET).max(out.len() as u32);
    (out, length)
}

fn ethernet(out: &mut Vec<u8>, link: Option<Ethernet>, ip: &Ip) {
    out.extend(link.map_or([[0; 6]; 2], |link| [link.destination.0, link.source.0]).as_flattened());
    out.extend(ethernet_type(ip));
}

fn ethernet_type(ip: &Ip) -> [u8; 2] {
    if ip.source.is_ipv4() { [0x08, 0x00] } else { [0x86, 0xdd] }
}

/// A length field. One that does not fit is 0, as in a large segment on its way to the card.
fn length_field(length: u32) -> [u8; 2] {
    u16::try_from(length).unwrap_or(0).to_be_bytes()
}

fn ip(out: &mut Vec<u8>, ip: &Ip) {
    let (offset, more) = ip.fragment.map_or((0, 0), |fragment| (fragment.offset, u16::from(fragment.more)));
    if let (IpAddr::V4(source), IpAddr::V4(destination)) = (ip.source, ip.destination) {
        let start = out.len();
        out.extend([0x45, ip.tos]);
        out.extend(length_field(ip.length));
        out.extend((ip.id as u16).to_be_bytes());
        out.extend((u16::from(ip.dont_fragment) << 14 | more << 13 | offset >> 3).to_be_bytes());
        out.extend([ip.ttl, ip.protocol.0, 0, 0]);
        out.extend(source.octets().into_iter().chain(destination.octets()));
        let sum = checksum(&out[start..]);
        out[start + 10..start + 12].copy_from_slice(&sum);
    } else {
        out.extend((6 << 28 | u32::from(ip.tos) << 20).to_be_bytes());
        out.extend(length_field(ip.length.saturating_sub(IPV6_HEADER)));
        out.extend([if ip.fragment.is_some() { IPV6_FRAGMENT } else { ip.protocol.0 }, ip.ttl]);
        for address in [ip.source, ip.destination] {
            out.extend(match address {
                IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
                IpAddr::V6(address) => address.octets(),
            });
        }
        if ip.fragment.is_some() {
            out.extend([ip.protocol.0, 0]);
            out.extend((offset & !7 | more).to_be_bytes());
            out.extend(ip.id.to_be_bytes());
        }
    }
    transport(out, ip);
}

fn transport(out: &mut Vec<u8>, ip: &Ip) {
    if let Some((source, destination)) = ip.ports() {
        out.extend([source.to_be_bytes(), destination.to_be_bytes()].as_flattened());
    }
    match ip.transport {
        Transport::Tcp(tcp) => {
            out.extend([tcp.seq.to_be_bytes(), tcp.ack.to_be_bytes()].as_flattened());
            out.extend([(tcp.header_length / 4) << 4, tcp.flags.0]);
            out.extend(tcp.window.to_be_bytes());
            out.extend([0; 4]);
        }
        Transport::Udp(udp) if ip.protocol == Protocol::UDP => {
            out.extend(length_field(udp.payload.saturating_add(8)));
            out.extend([0; 2]);
        }
        Transport::Icmp(icmp) => {
            out.extend([icmp.kind, icmp.code, 0, 0]);
            out.extend(icmp.rest.to_be_bytes());
        }
        Transport::Udp(_) | Transport::Other => {}
    }
}

fn checksum(header: &[u8]) -> [u8; 2] {
    let sum: u32 = header.as_chunks().0.iter().map(|word| u32::from(u16::from_be_bytes(*word))).sum();
    let folded = (sum & 0xffff) + (sum >> 16);
    (!((folded + (folded >> 16)) as u16)).to_be_bytes()
}
