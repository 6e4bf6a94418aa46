//! Targets that decide a packet's fate, translate it or mark it.

use super::words::{network, range};
use super::{Decoder, IpsetNames, non_terminating, undecoded};
use crate::{Effect, Nat, NatKind, Span, Step, Value, address_from, meta};

pub fn decode_target(name: &str, revision: u32, info: &[u8], ipv6: bool, ipsets: IpsetNames<'_>) -> Step {
    let decode: fn(&mut Decoder<'_>) -> Option<Effect> = match (name, revision) {
        ("CHECKSUM", 0) => non_terminating::checksum,
        ("CLASSIFY", 0) => non_terminating::classify,
        ("CONNMARK", 1 | 2) => non_terminating::connmark,
        ("CT", 0..=2) => non_terminating::ct,
        ("DSCP", 0) => non_terminating::dscp,
        ("HL" | "TTL", 0) => non_terminating::hop_limit,
        ("LOG", 0) => non_terminating::log,
        ("NETMAP", 0) => netmap,
        ("NFLOG", 0) => non_terminating::nflog,
        ("NFQUEUE", 1..=3) => nfqueue,
        ("NOTRACK" | "TRACE", 0) => |_| Some(Effect::Continue),
        ("SET", 1..=3) => non_terminating::set,
        ("TCPMSS", 0) => non_terminating::tcpmss,
        ("TOS", 1) => non_terminating::tos,
        ("TPROXY", 0 | 1) => tproxy,
        ("DNAT", 0..=2) => |decoder| nat(decoder, NatKind::Destination),
        ("MARK", 2) => mark,
        ("MASQUERADE", 0) => |decoder| nat(decoder, NatKind::Masquerade),
        ("REDIRECT", 0) => |decoder| nat(decoder, NatKind::Redirect),
        ("REJECT", 0) => reject,
        ("SNAT", 0..=2) => |decoder| nat(decoder, NatKind::Source),
        _ => |_| None,
    };
    let mut decoder = Decoder::new(name, revision, info, ipv6, ipsets);
    match decode(&mut decoder) {
        Some(effect) => Step::Target(decoder.out, effect),
        None => Step::Target(undecoded(name), Effect::Unknown),
    }
}

fn nat(decoder: &mut Decoder<'_>, kind: NatKind) -> Option<Effect> {
    // IPv4's first revision is a list of one range; all others are a `nf_nat_range`.
    let (flags, first, last, ports) = match (decoder.revision, decoder.ipv6) {
        (0, false) => (decoder.u32(4)?, decoder.address(8)?, decoder.address(12)?, 16),
        _ => (decoder.u32(0)?, decoder.address(4)?, decoder.address(20)?, 36),
    };
    let (low, high) = (decoder.be16(ports)?, decoder.be16(ports + 2)?);
    let (has_address, has_port) = (flags & 1 != 0, flags & 2 != 0);
    let mut ports = range(low, '-', high);
    if flags & 0x20 != 0 {
        ports = format!("{ports}/{}", decoder.be16(40)?);
    }
    let addresses = if has_address { range(address_from(first)?, '-', address_from(last)?) } else { String::new() };
    let both = match (has_port, has_address && decoder.ipv6) {
        (false, _) => addresses,
        (true, false) => format!("{addresses}:{ports}"),
        (true, true) => format!("[{addresses}]:{ports}"),
    };
    match kind {
        NatKind::Source => decoder.print(format!("--to-source {both}")),
        NatKind::Destination => decoder.print(format!("--to-destination {both}")),
        NatKind::Masquerade | NatKind::Redirect => decoder.print_if(has_port, format!("--to-ports {ports}")),
    }
    decoder.print_if(flags & 4 != 0, "--random");
    decoder.print_if(flags & 16 != 0, "--random-fully");
    decoder.print_if(flags & 8 != 0, "--persistent");

    let span = |first: &[u8], last: &[u8]| Span {
        first: Value::Constant(first.to_vec()),
        last: (first != last).then(|| Value::Constant(last.to_vec())),
    };
    let address = has_address.then(|| span(first, last));
    let port = has_port.then(|| span(&low.to_be_bytes(), &high.to_be_bytes()));
    Some(Effect::Nat(Box::new(Nat { kind, family: 0, address, port, flags })))
}

/// The packet's mark with the bits of `mask` cleared, and then those of `xor` flipped.
fn changed_mark(xor: u32, mask: u32) -> Value {
    let of = Box::new(Value::Meta(meta::MARK));
    Value::Bitwise { of, mask: (!mask).to_ne_bytes().to_vec(), xor: xor.to_ne_bytes().to_vec() }
}

fn mark(decoder: &mut Decoder<'_>) -> Option<Effect> {
    let (mark, mask) = (decoder.u32(0)?, decoder.u32(4)?);
    decoder.print(format!("--set-xmark {mark:#x}/{mask:#x}"));
    Some(Effect::Mark(changed_mark(mark, mask)))
}

fn reject(decoder: &mut Decoder<'_>) -> Option<Effect> {
    const IPV4: &str = "icmp-net-unreachable icmp-host-unreachable icmp-proto-unreachable icmp-port-unreachable \
        icmp-echo-reply icmp-net-prohibited icmp-host-prohibited tcp-reset icmp-admin-prohibited";
    const IPV6: &str = "icmp6-no-route icmp6-adm-prohibited icmp6-not-neighbour icmp6-addr-unreachable \
        icmp6-port-unreachable icmp6-echo-reply tcp-reset icmp6-policy-fail icmp6-reject-route";
    let answer = if decoder.ipv6 { IPV6 } else { IPV4 }.split(' ').nth(decoder.u32(0)? as usize)?;
    decoder.print(format!("--reject-with {answer}"));
    Some(Effect::Reject)
}

fn netmap(decoder: &mut Decoder<'_>) -> Option<Effect> {
    let (first, last) = if decoder.ipv6 { (4, 20) } else { (8, 12) };
    let (first, last) = (decoder.address(first)?, decoder.address(last)?);
    let mask: Vec<u8> = first.iter().zip(last).map(|(first, last)| !(first ^ last)).collect();
    decoder.print(format!("--to {}", network(first, &mask)?));
    // Which end it changes depends on the hook.
    Some(Effect::Unknown)
}

fn tproxy(decoder: &mut Decoder<'_>) -> Option<Effect> {
    let (mask, mark, address) = (decoder.u32(0)?, decoder.u32(4)?, address_from(decoder.address(8)?)?);
    let port = decoder.be16(if decoder.revision == 0 { 12 } else { 24 })?;
    decoder.print(format!("--on-port {port} --on-ip {address} --tproxy-mark {mark:#x}/{mask:#x}"));
    Some(Effect::Divert)
}

fn nfqueue(decoder: &mut Decoder<'_>) -> Option<Effect> {
    let (first, count) = (u32::from(decoder.u16(0)?), u32::from(decoder.u16(2)?));
    decoder.print(if count > 1 {
        format!("--queue-balance {first}:{}", first + count - 1)
    } else {
        format!("--queue-num {first}")
    });
    let flags = if decoder.revision == 1 { 0 } else { decoder.u16(4)? };
    decoder.flags(flags.into(), &[(1, "--queue-bypass"), (2, "--queue-cpu-fanout")]);
    Some(Effect::Queue)
}
