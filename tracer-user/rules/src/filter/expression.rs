//! A parsed filter: what it means, and how it is written.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use lasthop_model::{Ip, Protocol};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expression {
    Primitive(Primitive),
    Not(Box<Self>),
    Join(Connective, Box<Self>, Box<Self>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connective {
    And,
    Or,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Primitive {
    /// 4 or 6.
    Version(u8),
    Protocol(Protocol),
    Address(Side, Network),
    Ports {
        protocol: Option<Protocol>,
        side: Side,
        low: u16,
        high: u16,
    },
}

/// Whether the source, the destination, either or both must match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Source,
    Destination,
    Either,
    Both,
}

/// An address under a mask, which need not be a prefix. IPv4 is in the low 32 bits of both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network {
    pub version: u8,
    pub address: u128,
    pub mask: u128,
}

/// The only IP version that a protocol's keyword stands for.
pub fn version_of(protocol: Protocol) -> Option<u8> {
    match protocol {
        Protocol::ICMP => Some(4),
        Protocol::ICMPV6 => Some(6),
        _ => None,
    }
}

fn version_and_bits(address: IpAddr) -> (u8, u128) {
    match address {
        IpAddr::V4(address) => (4, address.to_bits().into()),
        IpAddr::V6(address) => (6, address.to_bits()),
    }
}

impl Expression {
    pub fn negated(self) -> Self {
        if let Self::Not(inner) = self { *inner } else { Self::Not(self.into()) }
    }

    pub fn matches(&self, ip: &Ip) -> bool {
        match self {
            Self::Primitive(primitive) => primitive.matches(ip),
            Self::Not(inner) => !inner.matches(ip),
            Self::Join(Connective::And, left, right) => left.matches(ip) && right.matches(ip),
            Self::Join(Connective::Or, left, right) => left.matches(ip) || right.matches(ip),
        }
    }
}

impl Primitive {
    fn matches(self, ip: &Ip) -> bool {
        let version = version_and_bits(ip.source).0;
        match self {
            Self::Version(wanted) => version == wanted,
            Self::Protocol(wanted) => ip.protocol == wanted && version_of(wanted).is_none_or(|only| only == version),
            Self::Address(side, network) => side.fits((ip.source, ip.destination), |address| network.contains(address)),
            Self::Ports { protocol, side, low, high } => {
                protocol.is_none_or(|wanted| wanted == ip.protocol)
                    && ip.ports().is_some_and(|ports| side.fits(ports, |port| (low..=high).contains(&port)))
            }
        }
    }
}

impl Side {
    fn fits<T>(self, (source, destination): (T, T), test: impl Fn(T) -> bool) -> bool {
        match self {
            Self::Source => test(source),
            Self::Destination => test(destination),
            Self::Either => test(source) || test(destination),
            Self::Both => test(source) && test(destination),
        }
    }

    fn words(self) -> &'static str {
        match self {
            Self::Source => "src ",
            Self::Destination => "dst ",
            Self::Either => "",
            Self::Both => "src and dst ",
        }
    }
}

impl Network {
    fn contains(self, address: IpAddr) -> bool {
        let (version, bits) = version_and_bits(address);
        version == self.version && bits & self.mask == self.address
    }
}

impl fmt::Display for Network {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (address, mask) = match self.version {
            4 => (IpAddr::V4((self.address as u32).into()), self.mask << 96),
            _ => (IpAddr::V6(self.address.into()), self.mask),
        };
        match (self.version, mask.leading_ones()) {
            (4, 32) | (6, 128) => write!(out, "host {address}"),
            (_, length) if length == mask.count_ones() => write!(out, "net {address}/{length}"),
            _ => write!(out, "net {address} mask {}", Ipv4Addr::from(self.mask as u32)),
        }
    }
}

impl fmt::Display for Primitive {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Version(version) => out.write_str(if version == 4 { "ip" } else { "ip6" }),
            Self::Protocol(Protocol::ICMPV6) => out.write_str("icmp6"),
            Self::Protocol(protocol) => protocol.fmt(out),
            Self::Address(side, network) => write!(out, "{}{network}", side.words()),
            Self::Ports { protocol, side, low, high } => {
                protocol.map_or(Ok(()), |protocol| write!(out, "{protocol} "))?;
                out.write_str(side.words())?;
                if low == high { write!(out, "port {low}") } else { write!(out, "portrange {low}-{high}") }
            }
        }
    }
}

impl fmt::Display for Expression {
    /// Mixed `and` and `or` always get brackets: few readers expect the two to have equal precedence.
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operand = |out: &mut fmt::Formatter<'_>, operand: &Self, bare: Option<Connective>| match operand {
            Self::Join(connective, ..) if Some(*connective) != bare => write!(out, "({operand})"),
            _ => operand.fmt(out),
        };
        match self {
            Self::Primitive(primitive) => primitive.fmt(out),
            Self::Not(inner) => {
                out.write_str("not ")?;
                operand(out, inner, None)
            }
            Self::Join(connective, left, right) => {
                operand(out, left, Some(*connective))?;
                out.write_str(if *connective == Connective::And { " and " } else { " or " })?;
                operand(out, right, None)
            }
        }
    }
}
