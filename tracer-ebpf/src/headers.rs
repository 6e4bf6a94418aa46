//! Reads as much of a packet's headers as following it takes.

use network_types::ip::{Ipv4Hdr, Ipv6Hdr};
use network_types::udp::UdpHdr;
use tracer_common::{filter, tunnel};

use crate::kernel::{Sock, field, field_into, hide_from_verifier, read, read_into};
use crate::shared::offset;

const ICMP: u8 = 1;
const IPIP: u8 = 4;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
const IPV6: u8 = 41;
const FRAGMENT: u8 = 44;
const GRE: u8 = 47;
pub const ESP: u8 = 50;
const ICMPV6: u8 = 58;
/// The third word of an IPv4 address in its IPv6 form.
pub const MAPPED: u32 = u32::from_ne_bytes([0, 0, 0xff, 0xff]);

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;

/// The addresses of one direction of a flow, in one place.
#[repr(C, align(8))]
#[derive(Clone, Copy, Default)]
pub struct Tuple {
    pub source: [u32; 4],
    pub destination: [u32; 4],
    /// Usually the namespace, so that equal addresses in two namespaces are two flows.
    pub scope: u32,
    pub protocol: u32,
    /// In host order. An echo request has its id as the source port, and a reply as the destination port.
    pub source_port: u32,
    pub destination_port: u32,
}

impl Tuple {
    #[inline(always)]
    pub fn is_ipv4(&self) -> bool {
        self.source[0] | self.source[1] == 0 && self.source[2] == MAPPED
    }

    #[inline(always)]
    pub fn ports(&self) -> [u32; 2] {
        [self.source_port, self.destination_port]
    }

    /// Whether its destination is a multicast group, or IPv4's broadcast to all.
    #[inline(always)]
    pub fn is_for_a_group(&self) -> bool {
        let first_byte = |word: u32| word.to_ne_bytes()[0];
        if self.is_ipv4() { first_byte(self.destination[3]) >= 224 } else { first_byte(self.destination[0]) == 0xff }
    }

    pub const NONE: Self =
        Self { source: [0; 4], destination: [0; 4], scope: 0, protocol: 0, source_port: 0, destination_port: 0 };

    /// The ports of the packets that a socket receives, from the word in which it keeps both.
    #[inline(always)]
    pub fn incoming_ports(both: u32) -> [u32; 2] {
        // The remote port is in network order, and the local one is not.
        [u16::from_be(both as u16).into(), both >> 16]
    }

    /// Becomes the tuple of the packets that a TCP socket receives.
    #[inline(always)]
    pub fn read_incoming(&mut self, sock: Sock) {
        const INET: u16 = 2;
        [self.source_port, self.destination_port] = Self::incoming_ports(field(sock.0, offset!(sk_ports)));
        self.protocol = TCP.into();
        if field::<u16>(sock.0, offset!(sk_family)) == INET {
            let [remote, local]: [u32; 2] = field(sock.0, offset!(sk_addresses));
            (self.source, self.destination) = ([0, 0, MAPPED, remote], [0, 0, MAPPED, local]);
        } else {
            field_into(&mut self.source, sock.0, offset!(sk_remote6));
            field_into(&mut self.destination, sock.0, offset!(sk_local6));
        }
    }

    /// Changes with any translation, and with the namespace.
    #[inline(always)]
    pub fn digest(&self) -> u32 {
        let ports = self.source_port << 16 ^ self.destination_port;
        mix(mix(mix(mix(0, self.scope), ports), fold(&self.source)), fold(&self.destination))
    }

    #[inline(always)]
    pub fn reverse(&mut self) {
        core::mem::swap(&mut self.source, &mut self.destination);
        core::mem::swap(&mut self.source_port, &mut self.destination_port);
    }
}

#[repr(u8)]
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Plain,
    /// It carries the packet at `next`.
    Tunnel,
    /// An ICMP error about the packet at `next`.
    Error,
    /// UDP whose payload starts as WireGuard's data does.
    WireGuard,
    /// ARP, or NDP's solicitation or advertisement.
    Lookup,
    LaterFragment,
}

/// One IP header, and the transport header after it.
#[derive(Clone, Copy, Default)]
pub struct Layer {
    pub tuple: Tuple,
    pub next: u64,
    /// A hash of fields that NAT leaves alone, and that tell a retransmission from its original.
    pub fingerprint: u32,
    /// TCP's sequence number; for a lookup, the last 32 bits of the address that it is about.
    pub sequence: u32,
    pub id: u32,
    pub tcp_flags: u8,
    pub role: Role,
    pub first_fragment: bool,
    /// See [`is_empty_ack`].
    pub empty_ack: bool,
    /// The bytes after the IP header.
    pub length: u16,
}

/// Whether a TCP segment of this length, with this fourth word, only acknowledges or closes.
#[inline(always)]
pub fn is_empty_ack(control: u32, length: u16) -> bool {
    (control >> 16) as u8 & (SYN | RST) == 0 && (control >> 28) * 4 == u32::from(length)
}

#[inline(always)]
pub fn mix(hash: u32, word: u32) -> u32 {
    (hash ^ word).wrapping_mul(0x9e37_79b1).rotate_left(15)
}

#[inline(always)]
pub fn fold(address: &[u32; 4]) -> u32 {
    address[0] ^ address[1] ^ address[2] ^ address[3]
}

impl Layer {
    /// A key that all fragments of one datagram share.
    #[inline(always)]
    pub fn key_by_id(&self) -> u64 {
        let ends = mix(mix(self.tuple.protocol, fold(&self.tuple.source)), fold(&self.tuple.destination));
        u64::from(ends) << 32 | u64::from(self.id)
    }

    /// A key that a datagram shares with its first fragment, whatever SNAT does in between.
    #[inline(always)]
    pub fn key_by_fingerprint(&self) -> u64 {
        u64::from(mix(mix(0, self.tuple.destination_port), fold(&self.tuple.destination))) << 32
            | u64::from(self.fingerprint)
    }

    #[inline(always)]
    pub fn has_ports(&self) -> bool {
        matches!(self.tuple.protocol as u8, TCP | UDP) && self.role != Role::LaterFragment
    }

    /// Reads the packet at `address`. False if it is not IP.
    #[inline(always)]
    pub fn parse(&mut self, address: u64) -> bool {
        (self.role, self.first_fragment, self.tcp_flags, self.empty_ack) = (Role::Plain, false, 0, false);
        (self.tuple.source_port, self.tuple.destination_port) = (0, 0);
        let v4: Ipv4Hdr = read(address);
        let (transport, offset) = match v4.vihl >> 4 {
            4 => self.ipv4(&v4, address),
            6 => self.ipv6(address),
            _ => return false,
        };
        // An IPv6 datagram has an id only while it is in fragments, and the first fragment must match the whole.
        let id = if v4.vihl >> 4 == 6 && offset == 0 { 0 } else { self.id };
        self.fingerprint = mix(mix(self.tuple.protocol, id), offset.into());
        self.next = transport;
        if offset != 0 {
            self.role = Role::LaterFragment;
        }
        // Otherwise the verifier would check the transport header's code once for each kind of IP header.
        hide_from_verifier(self);
        if self.role == Role::LaterFragment {
            return true;
        }
        let transport = self.next;
        match self.tuple.protocol as u8 {
            TCP => self.tcp(transport),
            UDP => self.udp(transport),
            ICMP | ICMPV6 => self.icmp(transport),
            IPIP | IPV6 => self.role = Role::Tunnel,
            GRE => self.gre(transport),
            _ => {}
        }
        true
    }

    /// Reads the ARP message at `address`. False unless it is a request or a reply, for IPv4 over Ethernet.
    #[inline(always)]
    pub fn parse_arp(&mut self, address: u64) -> bool {
        const REQUEST: u64 = u64::from_ne_bytes([0, 1, 8, 0, 6, 4, 0, 1]);
        const REPLY: u64 = u64::from_ne_bytes([0, 1, 8, 0, 6, 4, 0, 2]);
        let (start, sender, target): (u64, u32, u32) = (read(address), read(address + 14), read(address + 24));
        (self.role, self.sequence) = (Role::Lookup, if start == REQUEST { target } else { sender });
        self.fingerprint = mix(mix((start >> 32) as u32, sender), target);
        // With these for ports, a reply's tuple is the reverse of its request's.
        let operation = u32::from(start.to_ne_bytes()[7]);
        (self.tuple.source, self.tuple.destination) = ([0, 0, MAPPED, sender], [0, 0, MAPPED, target]);
        (self.tuple.source_port, self.tuple.destination_port) = (operation, operation ^ 3);
        (self.tuple.protocol, self.length) = (filter::ARP.into(), 0);
        matches!(start, REQUEST | REPLY)
    }

    /// Returns the transport header's address, and the fragment's offset.
    #[inline(always)]
    fn ipv4(&mut self, header: &Ipv4Hdr, address: u64) -> (u64, u16) {
        self.tuple.source = [0, 0, MAPPED, u32::from_ne_bytes(header.src_addr)];
        self.tuple.destination = [0, 0, MAPPED, u32::from_ne_bytes(header.dst_addr)];
        self.tuple.protocol = header.proto.into();
        self.id = u16::from_be_bytes(header.id).into();
        let fragment = u16::from_be_bytes(header.frags);
        self.first_fragment = fragment & 0x3fff == 0x2000;
        let header_bytes = u16::from(header.vihl & 0xf) * 4;
        self.length = u16::from_be_bytes(header.tot_len).wrapping_sub(header_bytes);
        (address + u64::from(header_bytes), fragment & 0x1fff)
    }

    #[inline(always)]
    fn ipv6(&mut self, address: u64) -> (u64, u16) {
        const HOP_BY_HOP: u8 = 0;
        const ROUTING: u8 = 43;
        const DESTINATION_OPTIONS: u8 = 60;
        read_into(&mut self.tuple.source, address + core::mem::offset_of!(Ipv6Hdr, src_addr) as u64);
        read_into(&mut self.tuple.destination, address + core::mem::offset_of!(Ipv6Hdr, dst_addr) as u64);
        let mut protocol: u8 = read(address + core::mem::offset_of!(Ipv6Hdr, next_hdr) as u64);
        let (mut next, mut offset) = (address + Ipv6Hdr::LEN as u64, 0);
        self.id = 0;
        for _ in 0..3 {
            if !matches!(protocol, HOP_BY_HOP | ROUTING | DESTINATION_OPTIONS) {
                break;
            }
            let [following, words]: [u8; 2] = read(next);
            (protocol, next) = (following, next + 8 + u64::from(words) * 8);
        }
        if protocol == FRAGMENT {
            let [following, _, high, low, id @ ..]: [u8; 8] = read(next);
            offset = u16::from_be_bytes([high, low]) >> 3;
            (self.id, self.first_fragment) = (u32::from_be_bytes(id), offset == 0);
            (protocol, next) = (following, next + 8);
        }
        self.tuple.protocol = protocol.into();
        let length = u16::from_be(read(address + core::mem::offset_of!(Ipv6Hdr, payload_len) as u64));
        self.length = length.wrapping_sub((next - address) as u16).wrapping_add(Ipv6Hdr::LEN as u16);
        (next, offset)
    }

    #[inline(always)]
    fn tcp(&mut self, address: u64) {
        // Linux writes the timestamp after two NOPs, or in a SYN after the MSS and SACK options.
        const AFTER_NOPS: u32 = u32::from_ne_bytes([1, 1, 8, 10]);
        const AFTER_SACK: u32 = u32::from_ne_bytes([4, 2, 8, 10]);
        let [ports, sequence, ack, control, _, option, second, third]: [u32; 8] = read(address);
        let (ports, control) = (u32::from_be(ports), u32::from_be(control));
        (self.tuple.source_port, self.tuple.destination_port) = (ports >> 16, ports & 0xffff);
        (self.sequence, self.tcp_flags, self.empty_ack) =
            (sequence, (control >> 16) as u8, is_empty_ack(control, self.length));
        let timestamp = match control >> 28 {
            8.. if option == AFTER_NOPS => second,
            8.. if second == AFTER_SACK => third,
            _ => 0,
        };
        self.fingerprint = mix(mix(mix(self.fingerprint, sequence), ack), timestamp);
    }

    #[inline(always)]
    fn udp(&mut self, address: u64) {
        const WIREGUARD_DATA: u32 = 4_u32.to_le();
        let header: UdpHdr = read(address);
        self.tuple.source_port = u16::from_be_bytes(header.src).into();
        self.tuple.destination_port = u16::from_be_bytes(header.dst).into();
        let payload = address + UdpHdr::LEN as u64;
        let length = u32::from(u16::from_be_bytes(header.len)).saturating_sub(UdpHdr::LEN as u32);
        let start: u64 = read(payload);
        if let Some((_, inner)) = tunnel::shape(&start.to_ne_bytes()).filter(|shape| shape.1 < length as usize)
            && tunnel::begins_ip_or_arp(read(payload + inner as u64 - 2))
        {
            (self.role, self.next) = (Role::Tunnel, payload + inner as u64);
        } else if start as u32 == WIREGUARD_DATA {
            self.role = Role::WireGuard;
        }
        // Unconnected sockets send IP id 0, so only the payload tells their datagrams apart. Recordings keep the
        // fingerprint, so it takes just 8 bits of a hash of the first 8 bytes, too few to reveal them.
        let digest = if length >= 8 { mix(mix(0, start as u32), (start >> 32) as u32) & 0xff } else { 0 };
        self.fingerprint = mix(mix(self.fingerprint, length), digest);
    }

    #[inline(always)]
    fn gre(&mut self, address: u64) {
        if let Some((inner, framed)) = tunnel::gre(read(address))
            && (!framed || tunnel::begins_ip_or_arp(read(address + inner as u64 - 2)))
        {
            (self.role, self.next) = (Role::Tunnel, address + inner as u64);
        }
    }

    #[inline(always)]
    fn icmp(&mut self, address: u64) {
        // No echo has this id, so redirects and neighbour discovery never join a ping's flow.
        const NO_ECHO: u32 = 1 << 16;
        let [kind, _, _, _, id_high, id_low, high, low]: [u8; 8] = read(address);
        let id = u32::from(u16::from_be_bytes([id_high, id_low]));
        match (self.tuple.protocol as u8, kind) {
            (ICMP, 8) | (ICMPV6, 128) => self.tuple.source_port = id,
            (ICMP, 0) | (ICMPV6, 129) => self.tuple.destination_port = id,
            (ICMP, 3 | 11 | 12) | (ICMPV6, 1..=4) => (self.role, self.next) = (Role::Error, address + 8),
            (ICMPV6, 135 | 136) => {
                (self.role, self.sequence, self.tuple.source_port) = (Role::Lookup, read(address + 20), NO_ECHO);
                self.fingerprint = mix(self.fingerprint, self.sequence);
            }
            _ => self.tuple.source_port = NO_ECHO,
        }
        self.fingerprint = mix(self.fingerprint, u32::from_be_bytes([kind, 0, high, low]));
    }
}
