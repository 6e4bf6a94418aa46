//! nft's data types: how the bytes of a value are written.

use crate::nla::c_text;
use crate::xt::protocol_name;
use crate::{Source, address_from, big_endian, host_endian, prefix_length};
use lasthop_model::Mac;

pub type Names = &'static [(u128, &'static str)];

pub const ETHER_TYPES: Names =
    &[(0x0800, "ip"), (0x0806, "arp"), (0x8100, "8021q"), (0x86dd, "ip6"), (0x88a8, "8021ad")];
pub const FAMILIES: Names = &[(2, "ipv4"), (10, "ipv6")];
pub const DEVICE_TYPES: Names =
    &[(1, "ether"), (512, "ppp"), (768, "ipip"), (769, "ipip6"), (772, "loopback"), (776, "sit"), (778, "ipgre")];
pub const PACKET_TYPES: Names = &[(0, "host"), (1, "broadcast"), (2, "multicast"), (3, "other")];
pub const STATES: Names = &[(1, "invalid"), (2, "established"), (4, "related"), (8, "new"), (64, "untracked")];
pub const STATUSES: Names =
    &[(1, "expected"), (2, "seen-reply"), (4, "assured"), (8, "confirmed"), (16, "snat"), (32, "dnat"), (512, "dying")];
pub const DIRECTIONS: Names = &[(0, "original"), (1, "reply")];
pub const PRESENCE: Names = &[(0, "missing"), (1, "exists")];
pub const GROUPS: Names = &[(0, "\"default\"")];
pub const TCP_FLAGS: Names =
    &[(1, "fin"), (2, "syn"), (4, "rst"), (8, "psh"), (16, "ack"), (32, "urg"), (64, "ecn"), (128, "cwr")];
pub const ARP_OPERATIONS: Names = &[(1, "request"), (2, "reply"), (3, "rrequest"), (4, "rreply")];
#[rustfmt::skip]
pub const ADDRESS_TYPES: Names = &[
    (0, "unspec"), (1, "unicast"), (2, "local"), (3, "broadcast"), (4, "anycast"), (5, "multicast"),
    (6, "blackhole"), (7, "unreachable"), (8, "prohibit"),
];
#[rustfmt::skip]
pub const ICMP_TYPES: Names = &[
    (0, "echo-reply"), (3, "destination-unreachable"), (4, "source-quench"), (5, "redirect"), (8, "echo-request"),
    (9, "router-advertisement"), (10, "router-solicitation"), (11, "time-exceeded"), (12, "parameter-problem"),
    (13, "timestamp-request"), (14, "timestamp-reply"), (15, "info-request"), (16, "info-reply"),
    (17, "address-mask-request"), (18, "address-mask-reply"),
];
#[rustfmt::skip]
pub const ICMP_CODES: Names = &[
    (0, "net-unreachable"), (1, "host-unreachable"), (2, "prot-unreachable"), (3, "port-unreachable"),
    (4, "frag-needed"), (9, "net-prohibited"), (10, "host-prohibited"), (13, "admin-prohibited"),
];
#[rustfmt::skip]
pub const ICMPV6_TYPES: Names = &[
    (1, "destination-unreachable"), (2, "packet-too-big"), (3, "time-exceeded"), (4, "parameter-problem"),
    (128, "echo-request"), (129, "echo-reply"), (130, "mld-listener-query"), (131, "mld-listener-report"),
    (132, "mld-listener-done"), (133, "nd-router-solicit"), (134, "nd-router-advert"), (135, "nd-neighbor-solicit"),
    (136, "nd-neighbor-advert"), (137, "nd-redirect"), (138, "router-renumbering"), (141, "ind-neighbor-solicit"),
    (142, "ind-neighbor-advert"), (143, "mld2-listener-report"),
];
#[rustfmt::skip]
pub const ICMPV6_CODES: Names = &[
    (0, "no-route"), (1, "admin-prohibited"), (3, "addr-unreachable"), (4, "port-unreachable"), (5, "policy-fail"),
    (6, "reject-route"),
];
pub const ICMPX_CODES: Names =
    &[(0, "no-route"), (1, "port-unreachable"), (2, "host-unreachable"), (3, "admin-prohibited")];
#[rustfmt::skip]
pub const DSCP: Names = &[
    (0, "cs0"), (1, "lephb"), (8, "cs1"), (10, "af11"), (12, "af12"), (14, "af13"), (16, "cs2"), (18, "af21"),
    (20, "af22"), (22, "af23"), (24, "cs3"), (26, "af31"), (28, "af32"), (30, "af33"), (32, "cs4"), (34, "af41"),
    (36, "af42"), (38, "af43"), (40, "cs5"), (44, "va"), (46, "ef"), (48, "cs6"), (56, "cs7"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Decimal,
    Hex,
    Mark,
    Address,
    Mac,
    Text,
    Device,
    Protocol,
    Named(Names),
    Flags(Names),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    pub style: Style,
    /// In bytes.
    pub length: usize,
    /// In the host's byte order, not the network's.
    pub host: bool,
    /// Bits to the right of a field that ends within a byte.
    pub shift: u32,
}

pub const fn network(style: Style, length: usize) -> Kind {
    Kind { style, length, host: false, shift: 0 }
}

pub const fn host(style: Style, length: usize) -> Kind {
    Kind { style, length, host: true, shift: 0 }
}

pub fn name_of(names: Names, number: u128) -> String {
    names.iter().find(|name| name.0 == number).map_or_else(|| number.to_string(), |name| name.1.to_owned())
}

/// The kinds that a set's type number stands for.
pub fn kinds_of(mut types: u32) -> Vec<Kind> {
    let mut kinds = Vec::new();
    while types != 0 {
        kinds.push(match types & 63 {
            7 => network(Style::Address, 4),
            8 => network(Style::Address, 16),
            9 => network(Style::Mac, 6),
            12 => network(Style::Protocol, 1),
            13 => network(Style::Decimal, 2),
            19 => host(Style::Mark, 4),
            20 => host(Style::Device, 4),
            41 => network(Style::Text, 16),
            _ => host(Style::Decimal, 4),
        });
        types >>= 6;
    }
    kinds.reverse();
    kinds
}

impl Kind {
    pub fn number(self, bytes: &[u8]) -> u128 {
        (if self.host { host_endian(bytes) } else { big_endian(bytes) }) >> self.shift
    }

    /// The same bytes in network order, in which they sort and have prefixes.
    pub fn ordered(self, bytes: &[u8]) -> Vec<u8> {
        if self.host && cfg!(target_endian = "little") { bytes.iter().rev().copied().collect() } else { bytes.to_vec() }
    }

    /// The names of the flags that are set. None if this kind has no flags, none is set, or one has no name.
    pub fn flags(self, bytes: &[u8]) -> Option<Vec<&'static str>> {
        let Style::Flags(names) = self.style else { return None };
        let number = self.number(&bytes[..bytes.len().min(self.length)]);
        let set = names.iter().filter(|name| number & name.0 != 0);
        let named = number != 0 && set.clone().map(|name| name.0).sum::<u128>() == number;
        named.then(|| set.map(|name| name.1).collect())
    }

    pub fn write(self, bytes: &[u8], source: &mut dyn Source) -> String {
        let bytes = &bytes[..bytes.len().min(self.length)];
        let number = self.number(bytes);
        let hex = || format!("{number:#x}");
        match self.style {
            Style::Decimal => number.to_string(),
            Style::Hex => hex(),
            Style::Mark => format!("{number:#010x}"),
            Style::Address => address_from(bytes).map_or_else(hex, |address| address.to_string()),
            Style::Mac => bytes.try_into().map_or_else(|_| hex(), |mac| Mac(mac).to_string()),
            // A name is compared with its NUL, and a prefix without.
            Style::Text => format!("\"{}{}\"", c_text(bytes), if bytes.contains(&0) { "" } else { "*" }),
            Style::Device => source.device_name(number as u32).map_or(number.to_string(), |name| format!("\"{name}\"")),
            Style::Protocol if number == 0 => "ip".to_owned(),
            Style::Protocol => protocol_name(number as u8),
            Style::Named(names) => name_of(names, number),
            Style::Flags(_) => self.flags(bytes).map_or_else(hex, |flags| flags.join(",")),
        }
    }

    /// One value, a prefix or a range, as a set's element.
    pub fn write_interval(self, first: &[u8], last: &[u8], source: &mut dyn Source) -> String {
        let mask: Vec<u8> = first.iter().zip(last).map(|(first, last)| !(first ^ last)).collect();
        let aligned = first.iter().zip(&mask).all(|(first, mask)| first & !mask == 0);
        match (self.style, prefix_length(&mask).filter(|_| aligned)) {
            _ if first == last => self.write(first, source),
            (Style::Address, Some(bits)) => format!("{}/{bits}", self.write(first, source)),
            (Style::Text, Some(bits)) => self.write(&first[..bits as usize / 8], source),
            _ => format!("{}-{}", self.write(first, source), self.write(last, source)),
        }
    }
}
