//! A packet's headers, decoded. No payload is ever kept.

use std::fmt;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Endpoint, Mac, Protocol};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Ethernet {
    pub source: Mac,
    pub destination: Mac,
}

/// The flags byte of a TCP header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct TcpFlags(pub u8);

impl TcpFlags {
    pub const FIN: Self = Self(0x01);
    pub const SYN: Self = Self(0x02);
    pub const RST: Self = Self(0x04);
    pub const PSH: Self = Self(0x08);
    pub const ACK: Self = Self(0x10);

    pub fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Tcp {
    pub source_port: u16,
    pub destination_port: u16,
    pub seq: u32,
    pub ack: u32,
    pub flags: TcpFlags,
    pub window: u16,
    /// Bytes of header, options included.
    pub header_length: u8,
    /// Bytes of data.
    pub payload: u32,
}

impl Tcp {
    pub fn is_syn(&self) -> bool {
        self.flags.has(TcpFlags::SYN) && !self.flags.has(TcpFlags::ACK)
    }

    pub fn is_syn_ack(&self) -> bool {
        self.flags.has(TcpFlags::SYN) && self.flags.has(TcpFlags::ACK)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Udp {
    pub source_port: u16,
    pub destination_port: u16,
    /// Bytes of data.
    pub payload: u32,
}

/// An ICMP or ICMPv6 header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Icmp {
    pub kind: u8,
    pub code: u8,
    /// The second word: an echo's id and sequence number, or the MTU that an error names.
    pub rest: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Transport {
    Tcp(Tcp),
    Udp(Udp),
    Icmp(Icmp),
    /// Another protocol, or a fragment after the first.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Fragment {
    /// In bytes.
    pub offset: u16,
    pub more: bool,
}

/// An IPv4 or IPv6 header, and the transport header after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Ip {
    pub source: IpAddr,
    pub destination: IpAddr,
    /// The transport's protocol, after any extension headers.
    pub protocol: Protocol,
    pub ttl: u8,
    pub tos: u8,
    /// The IPv4 id, or an IPv6 fragment's.
    pub id: u32,
    pub dont_fragment: bool,
    /// Bytes, this header included.
    pub length: u32,
    pub fragment: Option<Fragment>,
    pub transport: Transport,
}

impl Ip {
    /// The source and destination ports, if the transport has them.
    pub fn ports(&self) -> Option<(u16, u16)> {
        match self.transport {
            Transport::Tcp(tcp) => Some((tcp.source_port, tcp.destination_port)),
            Transport::Udp(udp) => Some((udp.source_port, udp.destination_port)),
            Transport::Icmp(_) | Transport::Other => None,
        }
    }

    pub fn from(&self) -> Endpoint {
        Endpoint { address: self.source, port: self.ports().map(|ports| ports.0) }
    }

    pub fn to(&self) -> Endpoint {
        Endpoint { address: self.destination, port: self.ports().map(|ports| ports.1) }
    }

    pub fn icmp(&self) -> Option<&Icmp> {
        match &self.transport {
            Transport::Icmp(icmp) => Some(icmp),
            _ => None,
        }
    }

    /// Whether it is an ICMP message that quotes a packet which was not delivered.
    pub fn is_icmp_error(&self) -> bool {
        let kind = self.icmp().map(|icmp| (self.protocol, icmp.kind));
        matches!(kind, Some((Protocol::ICMP, 3 | 11 | 12) | (Protocol::ICMPV6, 1..=4)))
    }

    /// The MTU that an ICMP "too big" names.
    pub fn mtu_named(&self) -> Option<u32> {
        match (self.protocol, self.icmp()?) {
            (Protocol::ICMP, Icmp { kind: 3, code: 4, rest }) => Some(rest & 0xffff),
            (Protocol::ICMPV6, Icmp { kind: 2, rest, .. }) => Some(*rest),
            _ => None,
        }
    }

    /// The error that a router sends when a next hop does not answer.
    pub fn is_host_unreachable(&self) -> bool {
        let wanted = if self.protocol == Protocol::ICMP { (3, 1) } else { (1, 3) };
        self.icmp().is_some_and(|icmp| (icmp.kind, icmp.code) == wanted)
    }

    pub fn is_time_exceeded(&self) -> bool {
        matches!(self.icmp().map(|icmp| (self.protocol, icmp.kind)), Some((Protocol::ICMP, 11) | (Protocol::ICMPV6, 3)))
    }

    /// The same header with its source and destination swapped.
    #[must_use]
    pub fn reversed(mut self) -> Self {
        std::mem::swap(&mut self.source, &mut self.destination);
        match &mut self.transport {
            Transport::Tcp(Tcp { source_port, destination_port, .. })
            | Transport::Udp(Udp { source_port, destination_port, .. }) => {
                std::mem::swap(source_port, destination_port)
            }
            Transport::Icmp(_) | Transport::Other => {}
        }
        self
    }

    /// The header that stands for an ARP message. IANA reserves its protocol, and no real packet has its length.
    pub fn for_arp(sender: IpAddr, target: IpAddr) -> Self {
        Self {
            source: sender,
            destination: target,
            protocol: Protocol(255),
            ttl: 0,
            tos: 0,
            id: 0,
            dont_fragment: false,
            length: 0,
            fragment: None,
            transport: Transport::Other,
        }
    }

    pub fn is_arp(&self) -> bool {
        *self == Self::for_arp(self.source, self.destination)
    }

    pub fn is_echo_reply(&self) -> bool {
        matches!(
            self.icmp().map(|icmp| (self.protocol, icmp.kind)),
            Some((Protocol::ICMP, 0) | (Protocol::ICMPV6, 129))
        )
    }

    pub fn tcp(&self) -> Option<&Tcp> {
        match &self.transport {
            Transport::Tcp(tcp) => Some(tcp),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TunnelKind {
    Vxlan,
    Geneve,
    /// IPv4 or IPv6 directly inside either.
    Ipip,
    Gre,
}

impl TunnelKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Vxlan => "vxlan",
            Self::Geneve => "geneve",
            Self::Ipip => "ipip",
            Self::Gre => "gre",
        }
    }
}

impl fmt::Display for TunnelKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

/// What a tunnel packet carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Inner {
    pub kind: TunnelKind,
    /// Its VNI or, for GRE, its key.
    pub vni: Option<u32>,
    /// The tunnel inside that one, if there is a second. `link` and `ip` are then those inside both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub through: Option<TunnelKind>,
    pub link: Option<Ethernet>,
    pub ip: Ip,
}

/// Every header of a packet, outermost first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Headers {
    /// The Ethernet header. It is recorded only where the packet is at a device.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<Ethernet>,
    /// The header that netfilter and routing look at.
    pub ip: Ip,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inner: Option<Inner>,
    /// The packet that an ICMP error is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quoted: Option<Ip>,
    /// The innermost header is WireGuard's or IPsec's, and the flow's own header is encrypted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub encrypted: bool,
}

impl Headers {
    /// The flow's own header: the inner one in a tunnel.
    pub fn own(&self) -> &Ip {
        self.inner.as_ref().map_or(&self.ip, |inner| &inner.ip)
    }

    /// Whether these can be the headers of one packet at two successive hops, allowing for NAT between them.
    pub fn is_same_packet(&self, other: &Self) -> bool {
        let mark = |ip: &Ip| (ip.protocol, ip.id, ip.tcp().map(|tcp| tcp.seq));
        mark(&self.ip) == mark(&other.ip)
    }

    /// `vxlan`, `geneve`, `ipip`, `gre`, `wireguard` or `ipsec`, if the outermost header is a tunnel's.
    pub fn tunnel_name(&self) -> Option<&'static str> {
        let cipher = || if self.ip.protocol == Protocol::ESP { "ipsec" } else { "wireguard" };
        self.inner.map(|inner| inner.kind.name()).or_else(|| self.encrypted.then(cipher))
    }

    /// Whether the flow's own header is in a tunnel that is inside another.
    pub fn is_doubly_tunnelled(&self) -> bool {
        self.inner.is_some_and(|inner| inner.through.is_some())
    }

    pub fn tunnelled(&self) -> bool {
        self.inner.is_some() || self.encrypted
    }
}
