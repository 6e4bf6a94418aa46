//! What a packet is, as a report labels it.

use std::fmt;

use lasthop_model::{Ip, Protocol};

use super::Kind;

/// A packet's kind and, for an ICMP error, which error it is. Its `Display` is the label: `SYN`, `data`,
/// `ICMP port unreachable`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PacketType {
    pub kind: Kind,
    error: Option<IcmpError>,
    /// For ARP and NDP, its label.
    discovery: Option<&'static str>,
}

/// An ICMP or ICMPv6 error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum IcmpError {
    TooBig { mtu: u32 },
    NetworkUnreachable,
    HostUnreachable,
    ProtocolUnreachable,
    PortUnreachable,
    Prohibited,
    OtherUnreachable,
    TimeExceeded,
    ParameterProblem,
}

impl PacketType {
    pub fn of(ip: &Ip) -> Self {
        let discovery = match ip.icmp().map(|icmp| (ip.protocol, icmp.kind)) {
            Some((Protocol::ICMPV6, 135)) => Some("neighbour solicitation"),
            Some((Protocol::ICMPV6, 136)) => Some("neighbour advertisement"),
            _ => ip.is_arp().then_some("ARP message"),
        };
        Self { kind: Kind::of(ip), error: IcmpError::of(ip), discovery }
    }
}

impl IcmpError {
    fn of(ip: &Ip) -> Option<Self> {
        let icmp = ip.icmp().filter(|_| ip.is_icmp_error())?;
        if let Some(mtu) = ip.mtu_named() {
            return Some(Self::TooBig { mtu });
        }
        Some(match (ip.protocol == Protocol::ICMP, icmp.kind, icmp.code) {
            (true, 3, 0) | (false, 1, 0) => Self::NetworkUnreachable,
            (true, 3, 1) | (false, 1, 3) => Self::HostUnreachable,
            (true, 3, 2) => Self::ProtocolUnreachable,
            (true, 3, 3) | (false, 1, 4) => Self::PortUnreachable,
            (true, 3, 9 | 10 | 13) | (false, 1, 1 | 5 | 6) => Self::Prohibited,
            (true, 3, _) | (false, 1, _) => Self::OtherUnreachable,
            (true, 11, _) | (false, 3, _) => Self::TimeExceeded,
            _ => Self::ParameterProblem,
        })
    }
}

impl fmt::Display for PacketType {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self.kind {
            Kind::Syn => "SYN",
            Kind::SynAck => "SYN-ACK",
            Kind::Ack => "ACK",
            Kind::Data => "data",
            Kind::Fin => "FIN",
            Kind::Reset => "RST",
            Kind::Datagram => "datagram",
            Kind::EchoRequest => "echo request",
            Kind::EchoReply => "echo reply",
            Kind::Fragment => "fragment",
            Kind::Other => self.discovery.unwrap_or("packet"),
            Kind::Error => "ICMP",
        })?;
        self.error.map_or(Ok(()), |error| write!(out, " {error}"))
    }
}

impl fmt::Display for IcmpError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::TooBig { mtu } => return write!(out, "packet too big (MTU {mtu})"),
            Self::NetworkUnreachable => "network unreachable",
            Self::HostUnreachable => "host unreachable",
            Self::ProtocolUnreachable => "protocol unreachable",
            Self::PortUnreachable => "port unreachable",
            Self::Prohibited => "prohibited",
            Self::OtherUnreachable => "destination unreachable",
            Self::TimeExceeded => "time exceeded",
            Self::ParameterProblem => "parameter problem",
        })
    }
}
