//! Random Ethernet frames, as tcpdump reads them from a file and as the probes see them.

use std::net::IpAddr;

use fastrand::Rng;
use tracer_common::filter::{ARP, property};
use tracer_common::matching::Packet;

use crate::pick;

const V4: [&str; 6] = ["192.0.2.1", "192.0.2.130", "192.0.3.1", "198.51.100.1", "203.0.113.1", "224.0.0.18"];
const V6: [&str; 5] = ["2001:db8::1", "2001:db8:1::1", "fe80::1", "::ffff:192.0.2.1", "ff02::2"];
const PORTS: [u16; 7] = [0, 22, 53, 80, 81, 443, 65535];
const MACS: [[u8; 6]; 4] = [[2, 0, 0, 0, 0, 1], [2, 0, 0, 0, 0, 2], [1, 0, 0x5e, 0, 0, 0x12], [0xff; 6]];

pub struct Frame {
    /// Without a VLAN tag, which the kernel keeps beside them.
    bytes: Vec<u8>,
    vlan: Option<u16>,
    ends: [IpAddr; 2],
    protocol: u16,
    ports: [u16; 2],
    is_later_fragment: bool,
}

fn mapped(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    }
}

impl Frame {
    pub fn random(dice: &mut Rng, vlan: Option<u16>) -> Self {
        let is_ipv4 = dice.u8(..3) > 0;
        let addresses: &[&str] = if is_ipv4 { &V4 } else { &V6 };
        let ends: [IpAddr; 2] = [(); 2].map(|()| pick(dice, addresses).parse().unwrap());
        let protocols = [6, 6, 6, 17, 17, 17, 1, 58, 47, 2, 50, 112, if is_ipv4 { ARP } else { 58 }];
        let (protocol, ports) = (pick(dice, &protocols), [(); 2].map(|()| pick(dice, &PORTS)));
        let is_later_fragment = is_ipv4 && protocol != ARP && dice.u8(..8) == 0;

        let mut body: Vec<u8> = ports.into_iter().flat_map(u16::to_be_bytes).collect();
        body.extend((0..dice.usize(16..60)).map(|_| pick(dice, &[0, 1, 2, 0x10, 0x12, 0x80, 0xff])));
        if matches!(protocol, 1 | 58) {
            body[0] = pick(dice, &[0, 3, 8, 128, 135]);
        }
        let ([source, destination], macs) = (ends.map(mapped), [(); 2].map(|()| pick(dice, &MACS)));
        let packet = if protocol == ARP {
            let head = [8, 6, 0, 1, 8, 0, 6, 4, 0, dice.u8(1..=2)];
            [&head[..], &macs[1], &source[12..], &macs[0], &destination[12..]].concat()
        } else if is_ipv4 {
            let options = vec![1; pick(dice, &[0, 0, 4])];
            let (header, offset) = (20 + options.len() as u8, u8::from(is_later_fragment));
            let (length, ttl) = (header + body.len() as u8, pick(dice, &[1, 64]));
            let head = [8, 0, 0x40 + header / 4, 0, 0, length, 0, 0, 0, offset, ttl, protocol as u8, 0, 0];
            [&head[..], &source[12..], &destination[12..], &options, &body].concat()
        } else {
            let head = [0x86, 0xdd, 0x60, 0, 0, 0, 0, body.len() as u8, protocol as u8, 64];
            [&head[..], &source, &destination, &body].concat()
        };
        Self { bytes: [macs.as_flattened(), &packet].concat(), vlan, ends, protocol, ports, is_later_fragment }
    }

    fn on_the_wire(&self) -> Vec<u8> {
        let tag = self.vlan.map(|id| [0x8100, id].map(u16::to_be_bytes));
        [&self.bytes[..12], tag.as_ref().map_or(&[], |tag| tag.as_flattened()), &self.bytes[12..]].concat()
    }
}

/// A pcap file in which each frame has its index as its time.
pub fn capture(frames: &[Frame]) -> Vec<u8> {
    let mut file: Vec<u8> = [0xa1b2_c3d4, 0x0004_0002, 0, 0, 65535, 1].into_iter().flat_map(u32::to_le_bytes).collect();
    for (index, frame) in frames.iter().map(Frame::on_the_wire).enumerate() {
        file.extend([index, 0, frame.len(), frame.len()].into_iter().flat_map(|field| (field as u32).to_le_bytes()));
        file.extend(frame);
    }
    file
}

fn words(address: IpAddr) -> [u32; 4] {
    std::array::from_fn(|word| u32::from_ne_bytes(mapped(address).as_chunks().0[word]))
}

impl Packet for Frame {
    const IS_WHOLE: bool = true;

    fn is_ipv4(&self) -> bool {
        self.ends[0].is_ipv4()
    }

    fn protocol(&self) -> u32 {
        self.protocol.into()
    }

    fn has_ports(&self) -> bool {
        matches!(self.protocol, 6 | 17) && !self.is_later_fragment
    }

    fn ports(&self) -> [u32; 2] {
        self.ports.map(u32::from)
    }

    fn source(&self) -> [u32; 4] {
        words(self.ends[0])
    }

    fn destination(&self) -> [u32; 4] {
        words(self.ends[1])
    }

    fn property(&self, which: u16) -> u32 {
        match which {
            property::LENGTH => self.bytes.len() as u32,
            property::LATER_FRAGMENT => self.is_later_fragment.into(),
            property::VLAN => self.vlan.map_or(property::UNTAGGED, u32::from),
            _ => panic!("tcpdump has no property {which}"),
        }
    }

    fn bytes(&self, offset: u32, _: u32) -> Option<[u8; 4]> {
        Some(std::array::from_fn(|index| self.bytes.get(offset as usize + index).copied().unwrap_or(0xaa)))
    }
}
