//! A parsed filter: what it means, and how it is written.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use lasthop_model::Protocol;

use super::arithmetic::Comparison;
use super::tokens::Tokens;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expression {
    Primitive(Primitive),
    Comparison(Comparison),
    /// It is written as `text`, and stands for `meaning`.
    Phrase {
        text: String,
        meaning: Box<Self>,
        /// It asks for multicasts or broadcasts.
        for_groups: bool,
    },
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
    Arp,
    /// By its keyword.
    Protocol(Protocol),
    /// By its number, in either version of IP.
    Number(Protocol),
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

impl Expression {
    pub fn negated(self) -> Self {
        if let Self::Not(inner) = self { *inner } else { Self::Not(self.into()) }
    }

    pub fn and(self, other: Self) -> Self {
        Self::Join(Connective::And, self.into(), other.into())
    }

    pub fn or(self, other: Self) -> Self {
        Self::Join(Connective::Or, self.into(), other.into())
    }

    /// Whether some part passes `test` that is `wanted`, or else that is negated.
    pub fn has(&self, wanted: bool, test: &impl Fn(&Self) -> bool) -> bool {
        match self {
            Self::Not(inner) => inner.has(!wanted, test),
            Self::Join(_, left, right) => left.has(wanted, test) || right.has(wanted, test),
            part => wanted && test(part),
        }
    }
}

impl Side {
    pub fn parse(tokens: &mut Tokens<'_>) -> Option<Self> {
        tokens.take(&[
            (&["src", "or", "dst"], Self::Either),
            (&["dst", "or", "src"], Self::Either),
            (&["src", "and", "dst"], Self::Both),
            (&["dst", "and", "src"], Self::Both),
            (&["src"], Self::Source),
            (&["dst"], Self::Destination),
        ])
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Source => "src ",
            Self::Destination => "dst ",
            Self::Either => "",
            Self::Both => "src and dst ",
        }
    }
}

impl Network {
    /// Whether all of its addresses are multicast groups, or IPv4's broadcast.
    pub fn is_of_groups(self) -> bool {
        if self.version == 4 { self.address >> 24 >= 224 } else { self.address >> 120 == 0xff }
    }
}

impl From<IpAddr> for Network {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self { version: 4, address: address.to_bits().into(), mask: u32::MAX.into() },
            IpAddr::V6(address) => Self { version: 6, address: address.to_bits(), mask: u128::MAX },
        }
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
            Self::Arp => out.write_str("arp"),
            Self::Number(protocol) => write!(out, "proto {}", protocol.0),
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
            Self::Comparison(comparison) => comparison.fmt(out),
            Self::Phrase { text, .. } => out.write_str(text),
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
