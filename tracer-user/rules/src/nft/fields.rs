//! nft's names for header fields, and for the keys of `meta`, `ct` and the like.

use super::kind::Style::{Address, Decimal, Device, Flags, Hex, Mac, Mark, Named, Protocol, Text};
use super::kind::{self, Kind, Style, host, network};

/// A header that fields are named after.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    Ether,
    Vlan,
    Arp,
    Ip,
    Ip6,
    /// With no protocol, any transport header.
    Transport(Option<u8>),
}

#[derive(Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    pub offset: usize,
    pub kind: Kind,
    /// Of a field that does not fill its bytes.
    pub mask: Option<&'static [u8]>,
}

const fn field(name: &'static str, offset: usize, length: usize, style: Style) -> Field {
    Field { name, offset, kind: network(style, length), mask: None }
}

const fn bits(name: &'static str, offset: usize, mask: &'static [u8], style: Style) -> Field {
    let shift = mask[mask.len() - 1].trailing_zeros();
    Field { name, offset, kind: Kind { style, length: mask.len(), host: false, shift }, mask: Some(mask) }
}

const ETHER: &[Field] =
    &[field("daddr", 0, 6, Mac), field("saddr", 6, 6, Mac), field("type", 12, 2, Named(kind::ETHER_TYPES))];
const VLAN: &[Field] = &[bits("id", 14, &[0x0f, 0xff], Decimal), field("type", 16, 2, Named(kind::ETHER_TYPES))];
const ARP: &[Field] = &[
    field("operation", 6, 2, Named(kind::ARP_OPERATIONS)),
    field("saddr ether", 8, 6, Mac),
    field("saddr ip", 14, 4, Address),
    field("daddr ether", 18, 6, Mac),
    field("daddr ip", 24, 4, Address),
];
const IP: &[Field] = &[
    bits("version", 0, &[0xf0], Decimal),
    bits("hdrlength", 0, &[0x0f], Decimal),
    bits("dscp", 1, &[0xfc], Named(kind::DSCP)),
    field("length", 2, 2, Decimal),
    field("id", 4, 2, Decimal),
    field("frag-off", 6, 2, Decimal),
    field("ttl", 8, 1, Decimal),
    field("protocol", 9, 1, Protocol),
    field("saddr", 12, 4, Address),
    field("daddr", 16, 4, Address),
];
const IP6: &[Field] = &[
    bits("dscp", 0, &[0x0f, 0xc0], Named(kind::DSCP)),
    field("length", 4, 2, Decimal),
    field("nexthdr", 6, 1, Protocol),
    field("hoplimit", 7, 1, Decimal),
    field("saddr", 8, 16, Address),
    field("daddr", 24, 16, Address),
];
const PORTS: &[Field] = &[field("sport", 0, 2, Decimal), field("dport", 2, 2, Decimal)];
const TCP: &[Field] = &[
    PORTS[0],
    PORTS[1],
    field("sequence", 4, 4, Decimal),
    field("ackseq", 8, 4, Decimal),
    field("flags", 13, 1, Flags(kind::TCP_FLAGS)),
    field("window", 14, 2, Decimal),
];
const UDP: &[Field] = &[PORTS[0], PORTS[1], field("length", 4, 2, Decimal), field("checksum", 6, 2, Decimal)];
const ICMP: &[Field] = &[field("type", 0, 1, Named(kind::ICMP_TYPES)), field("code", 1, 1, Named(kind::ICMP_CODES))];
const ICMPV6: &[Field] =
    &[field("type", 0, 1, Named(kind::ICMPV6_TYPES)), field("code", 1, 1, Named(kind::ICMPV6_CODES))];

impl Header {
    pub fn fields(self) -> (&'static str, &'static [Field]) {
        match self {
            Self::Ether => ("ether", ETHER),
            Self::Vlan => ("vlan", VLAN),
            Self::Arp => ("arp", ARP),
            Self::Ip => ("ip", IP),
            Self::Ip6 => ("ip6", IP6),
            Self::Transport(Some(1)) => ("icmp", ICMP),
            Self::Transport(Some(6)) => ("tcp", TCP),
            Self::Transport(Some(17)) => ("udp", UDP),
            Self::Transport(Some(33)) => ("dccp", PORTS),
            Self::Transport(Some(58)) => ("icmpv6", ICMPV6),
            Self::Transport(Some(132)) => ("sctp", PORTS),
            Self::Transport(Some(136)) => ("udplite", PORTS),
            Self::Transport(_) => ("th", PORTS),
        }
    }
}

pub fn meta(key: u32) -> Option<(&'static str, Kind)> {
    Some(match key {
        0 => ("meta length", host(Decimal, 4)),
        1 => ("meta protocol", network(Named(kind::ETHER_TYPES), 2)),
        3 => ("meta mark", host(Mark, 4)),
        4 => ("iif", host(Device, 4)),
        5 => ("oif", host(Device, 4)),
        6 => ("iifname", network(Text, 16)),
        7 => ("oifname", network(Text, 16)),
        8 => ("meta iiftype", host(Named(kind::DEVICE_TYPES), 2)),
        9 => ("meta oiftype", host(Named(kind::DEVICE_TYPES), 2)),
        10 => ("meta skuid", host(Decimal, 4)),
        11 => ("meta skgid", host(Decimal, 4)),
        12 => ("meta nftrace", host(Decimal, 1)),
        14 => ("meta secmark", host(Decimal, 4)),
        15 => ("meta nfproto", host(Named(kind::FAMILIES), 1)),
        16 => ("meta l4proto", host(Protocol, 1)),
        17 => ("meta ibrname", network(Text, 16)),
        18 => ("meta obrname", network(Text, 16)),
        19 => ("meta pkttype", host(Named(kind::PACKET_TYPES), 1)),
        20 => ("meta cpu", host(Decimal, 4)),
        21 => ("iifgroup", host(Named(kind::GROUPS), 4)),
        22 => ("oifgroup", host(Named(kind::GROUPS), 4)),
        23 => ("meta cgroup", host(Decimal, 4)),
        24 => ("meta random", network(Decimal, 4)),
        25 => ("meta ipsec", host(Named(kind::PRESENCE), 1)),
        26 => ("meta iifkind", network(Text, 16)),
        27 => ("meta oifkind", network(Text, 16)),
        _ => return None,
    })
}

pub fn conntrack(key: u32) -> Option<(&'static str, Kind)> {
    Some(match key {
        0 => ("state", host(Flags(kind::STATES), 4)),
        1 => ("direction", host(Named(kind::DIRECTIONS), 1)),
        2 => ("status", host(Flags(kind::STATUSES), 4)),
        3 => ("mark", host(Mark, 4)),
        4 => ("secmark", host(Decimal, 4)),
        6 => ("helper", network(Text, 16)),
        7 => ("l3proto", host(Named(kind::FAMILIES), 1)),
        10 => ("protocol", host(Protocol, 1)),
        11 => ("proto-src", network(Decimal, 2)),
        12 => ("proto-dst", network(Decimal, 2)),
        14 => ("packets", host(Decimal, 8)),
        15 => ("bytes", host(Decimal, 8)),
        17 => ("zone", host(Decimal, 2)),
        19 => ("ip saddr", network(Address, 4)),
        20 => ("ip daddr", network(Address, 4)),
        21 => ("ip6 saddr", network(Address, 16)),
        22 => ("ip6 daddr", network(Address, 16)),
        _ => return None,
    })
}

pub fn route(key: u32) -> Option<(&'static str, Kind)> {
    Some(match key {
        1 => ("rt ip nexthop", network(Address, 4)),
        2 => ("rt ip6 nexthop", network(Address, 16)),
        3 => ("rt mtu", host(Decimal, 2)),
        4 => ("rt ipsec", host(Named(kind::PRESENCE), 1)),
        _ => return None,
    })
}

pub fn socket(key: u32) -> Option<(&'static str, Kind)> {
    Some(match key {
        0 => ("socket transparent", host(Decimal, 1)),
        1 => ("socket mark", host(Mark, 4)),
        2 => ("socket wildcard", host(Decimal, 1)),
        _ => return None,
    })
}

pub fn fib(flags: u32, result: u32) -> Option<(String, Kind)> {
    let keys = (0..).zip(["saddr", "daddr", "mark", "iif", "oif"]).filter(|key| flags >> key.0 & 1 != 0);
    let (name, kind) = match result {
        1 => ("oif", host(Device, 4)),
        2 => ("oifname", network(Text, 16)),
        3 => ("type", host(Named(kind::ADDRESS_TYPES), 4)),
        _ => return None,
    };
    let kind = if flags & crate::fib::PRESENT != 0 { host(Named(kind::PRESENCE), 1) } else { kind };
    Some((format!("fib {} {name}", keys.map(|key| key.1).collect::<Vec<_>>().join(" . ")), kind))
}

/// A TCP option or an IPv6 extension header; with no `place`, whether it is there.
pub fn option(tcp: bool, number: u8, place: Option<(usize, usize)>) -> Option<(String, Kind)> {
    const TCP: kind::Names =
        &[(0, "eol"), (1, "nop"), (2, "maxseg"), (3, "window"), (4, "sack-perm"), (8, "timestamp")];
    const IPV6: kind::Names = &[(0, "hbh"), (43, "rt"), (44, "frag"), (60, "dst"), (135, "mh")];
    let name = kind::name_of(if tcp { TCP } else { IPV6 }, number.into());
    let text = match (tcp, number, place) {
        (true, _, None) => format!("tcp option {name}"),
        (false, _, None) => format!("exthdr {name}"),
        (true, 2, Some((2, 2))) => "tcp option maxseg size".to_owned(),
        (false, 43, Some((2, 1))) => "rt type".to_owned(),
        _ => return None,
    };
    Some((text, place.map_or(host(Named(kind::PRESENCE), 1), |place| network(Decimal, place.1))))
}

pub fn raw(length: usize) -> Kind {
    network(Hex, length)
}
