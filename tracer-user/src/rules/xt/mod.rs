//! iptables' matches and targets, which both of its engines hold as the same C structures.
//!
//! Offsets are those of the kernel's `xt_*.h` on a 64-bit machine. A revision that is not listed is shown by name.

mod header;
mod state;
mod target;
mod words;

pub(super) use header::{icmp_type, ports, tcp_flags};
pub(super) use state::{limit_rate, marked};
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

    fn say(&mut self, option: impl Into<String>) {
        self.out.options.push(option.into());
    }

    fn say_if(&mut self, wanted: bool, option: impl Into<String>) {
        if wanted {
            self.say(option);
        }
    }

    /// Adds an option that tests something. `condition` already holds the negation.
    fn test(&mut self, negated: bool, option: impl Into<String>, condition: Condition) {
        self.say(format!("{}{}", if negated { "! " } else { "" }, option.into()));
        self.out.conditions.push(condition);
    }

    /// Adds an option whose outcome cannot be worked out.
    fn opaque(&mut self, negated: bool, option: impl Into<String>) {
        self.test(negated, option, Condition::Unknown);
    }

    /// Notes that an option is in use which is not decoded.
    fn omit_if(&mut self, used: bool) {
        if used {
            self.out.partial = true;
            self.out.conditions.push(Condition::Unknown);
        }
    }
}

fn undecoded(name: &str) -> Extension {
    Extension { name: name.to_owned(), conditions: vec![Condition::Unknown], partial: true, ..Extension::default() }
}

pub(super) fn decode_match(name: &str, revision: u32, info: &[u8], ipv6: bool, ipsets: IpsetNames<'_>) -> Extension {
    let decode: fn(&mut Decoder<'_>) -> Option<()> = match (name, revision) {
        ("addrtype", 1) => header::addrtype,
        ("comment", 0) => state::comment,
        ("connmark", 1) => state::connmark,
        ("conntrack", 1..=3) => state::conntrack,
        ("icmp" | "icmp6", 0) => header::icmp,
        ("limit", 0) => state::limit,
        ("mark", 1) => state::mark,
        ("multiport", 1) => header::multiport,
        ("set", 1..=4) => state::set,
        ("statistic", 0) => state::statistic,
        ("tcp", 0) => header::tcp,
        ("udp", 0) => header::udp,
        _ => return undecoded(name),
    };
    let mut decoder = Decoder::new(name, revision, info, ipv6, ipsets);
    decode(&mut decoder).map_or_else(|| undecoded(name), |()| decoder.out)
}
