//! iptables' matches and targets, which iptables-legacy and iptables-nft store as the same C structures.
//!
//! Offsets are those of the kernel's `xt_*.h` on a 64-bit machine. A revision that is not listed is shown by name.

mod content;
mod header;
mod non_terminating;
mod origin;
mod rate;
mod state;
mod target;
mod words;

pub(super) use header::{icmp_type, ports, tcp_flags};
pub(super) use non_terminating::nflog_options;
pub(super) use origin::packet_type;
pub(super) use rate::limit_rate;
pub(super) use state::marked;
pub(super) use target::decode_target;
pub(super) use words::{network, protocol_name, quoted};

use super::{Condition, Extension};
use crate::nla::c_text;

/// Gives the name of the ipset with an index.
pub type IpsetNames<'a> = &'a mut dyn FnMut(u16) -> Option<String>;

/// One extension's structure, and what has been decoded of it. A read past its end gives None.
struct Decoder<'a> {
    info: &'a [u8],
    revision: u32,
    ipv6: bool,
    ipsets: IpsetNames<'a>,
    out: Extension,
}

impl<'a> Decoder<'a> {
    fn new(name: &str, revision: u32, info: &'a [u8], ipv6: bool, ipsets: IpsetNames<'a>) -> Self {
        Self { info, revision, ipv6, ipsets, out: Extension { name: name.to_owned(), ..Extension::default() } }
    }

    fn bytes(&self, offset: usize, length: usize) -> Option<&'a [u8]> {
        self.info.get(offset..offset + length)
    }

    fn array<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        self.info.get(offset..)?.first_chunk().copied()
    }

    fn u8(&self, offset: usize) -> Option<u8> {
        self.info.get(offset).copied()
    }

    fn u16(&self, offset: usize) -> Option<u16> {
        self.array(offset).map(u16::from_ne_bytes)
    }

    fn be16(&self, offset: usize) -> Option<u16> {
        self.array(offset).map(u16::from_be_bytes)
    }

    fn u32(&self, offset: usize) -> Option<u32> {
        self.array(offset).map(u32::from_ne_bytes)
    }

    fn text(&self, offset: usize, length: usize) -> Option<String> {
        self.bytes(offset, length).map(c_text)
    }

    /// The part of a `nf_inet_addr` that the table's family uses.
    fn address(&self, offset: usize) -> Option<&'a [u8]> {
        self.bytes(offset, if self.ipv6 { 16 } else { 4 })
    }

    /// An ipset's name and directions, from an `xt_set_info`.
    fn ipset(&mut self, offset: usize) -> Option<(String, Vec<bool>, String)> {
        let (index, dimensions, flags) = (self.u16(offset)?, self.u8(offset + 2)?, self.u8(offset + 3)?);
        let name = (self.ipsets)(index)?;
        let sources: Vec<bool> = (1..=dimensions.min(6)).map(|dimension| flags >> dimension & 1 != 0).collect();
        let directions: Vec<&str> = sources.iter().map(|&source| if source { "src" } else { "dst" }).collect();
        let text = format!("{name} {}", directions.join(","));
        Some((name, sources, text))
    }

    fn print(&mut self, option: impl Into<String>) {
        self.out.options.push(option.into());
    }

    fn print_if(&mut self, wanted: bool, option: impl Into<String>) {
        if wanted {
            self.print(option);
        }
    }

    /// Adds an option that tests something. `condition` already holds the negation.
    fn test(&mut self, negated: bool, option: impl Into<String>, condition: Condition) {
        self.print(format!("{}{}", if negated { "! " } else { "" }, option.into()));
        self.out.conditions.push(condition);
    }

    /// Adds an option that tests something which lasthop cannot evaluate.
    fn undecidable(&mut self, negated: bool, option: impl Into<String>) {
        self.test(negated, option, Condition::Unknown);
    }

    /// Adds the options whose bits are in `used`, as with [`Self::undecidable`].
    fn undecidable_options(&mut self, used: u8, inverted: u8, options: &[(u8, &str)]) {
        for &(bit, option) in options.iter().filter(|option| used & option.0 != 0) {
            self.undecidable(inverted & bit != 0, option);
        }
    }

    /// Adds the options whose bits are set.
    fn flags(&mut self, bits: u32, options: &[(u32, &str)]) {
        options.iter().for_each(|&(bit, option)| self.print_if(bits & bit != 0, option));
    }

    /// Notes that the match may fail, whatever its options say.
    fn may_fail(&mut self) {
        self.out.conditions.push(Condition::Unknown);
    }

    /// Notes that an option is in use which is not decoded.
    fn undecoded_if(&mut self, used: bool) {
        if used {
            self.out.partial = true;
            self.may_fail();
        }
    }
}

fn undecoded(name: &str) -> Extension {
    Extension { name: name.to_owned(), conditions: vec![Condition::Unknown], partial: true, ..Extension::default() }
}

pub(super) fn decode_match(name: &str, revision: u32, info: &[u8], ipv6: bool, ipsets: IpsetNames<'_>) -> Extension {
    let decode: fn(&mut Decoder<'_>) -> Option<()> = match (name, revision) {
        ("addrtype", 1) => header::addrtype,
        ("bpf", 0 | 1) => content::bpf,
        ("cgroup", 0..=2) => origin::cgroup,
        ("comment", 0) => state::comment,
        ("connlimit", 1) => rate::connlimit,
        ("connmark", 1) => state::connmark,
        ("conntrack", 1..=3) => state::conntrack,
        ("devgroup", 0) => origin::devgroup,
        ("dscp", 0) => content::dscp,
        ("hashlimit", 3) => rate::hashlimit,
        ("helper", 0) => content::helper,
        ("hl" | "ttl", 0) => content::hop_limit,
        ("icmp" | "icmp6", 0) => header::icmp,
        ("iprange", 1) => content::iprange,
        ("ipvs", 0) => origin::ipvs,
        ("length", 0) => content::length,
        ("limit", 0) => rate::limit,
        ("mac", 0) => origin::mac,
        ("mark", 1) => state::mark,
        ("multiport", 1) => header::multiport,
        ("nfacct", 0 | 1) => rate::nfacct,
        ("owner", 1) => origin::owner,
        ("physdev", 0) => origin::physdev,
        ("pkttype", 0) => origin::pkttype,
        ("policy", 0) => origin::policy,
        ("recent", 0 | 1) => rate::recent,
        ("rpfilter", 0) => origin::rpfilter,
        ("rt", 0) => content::rt,
        ("sctp", 0) => header::sctp,
        ("set", 1..=4) => state::set,
        ("socket", 0..=3) => origin::socket,
        ("state", 0) => state::state,
        ("statistic", 0) => rate::statistic,
        ("string", 1) => content::string,
        ("tcp", 0) => header::tcp,
        ("tcpmss", 0) => content::tcpmss,
        ("tos", 1) => content::tos,
        ("u32", 0) => content::u32,
        ("udp", 0) => header::udp,
        _ => return undecoded(name),
    };
    let mut decoder = Decoder::new(name, revision, info, ipv6, ipsets);
    decode(&mut decoder).map_or_else(|| undecoded(name), |()| decoder.out)
}
