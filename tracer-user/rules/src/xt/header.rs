//! Matches on a packet's headers.

use super::Decoder;
use super::words::{bit_names, range};
use crate::{Condition, Value, fib};

pub fn ports(source: bool, first: u16, last: u16) -> String {
    format!("--{}port {}", if source { 's' } else { 'd' }, range(first, ':', last))
}

pub fn tcp_flags(mask: u8, set: u8) -> String {
    const NAMES: [(u32, &str); 6] = [(1, "FIN"), (2, "SYN"), (4, "RST"), (8, "PSH"), (16, "ACK"), (32, "URG")];
    let names = |bits: u8| if bits & 0x3f == 0 { "NONE".to_owned() } else { bit_names(bits.into(), &NAMES) };
    format!("--tcp-flags {} {}", names(mask), names(set))
}

pub fn icmp_type(ipv6: bool, kind: u8, codes: (u8, u8)) -> String {
    let option = if ipv6 { "--icmpv6-type" } else { "--icmp-type" };
    match (kind, codes) {
        (0xff, _) if !ipv6 => format!("{option} any"),
        (_, (0, 0xff)) => format!("{option} {kind}"),
        (_, (code, _)) => format!("{option} {kind}/{code}"),
    }
}

pub(super) fn within(value: Value, ranges: &[(u16, u16)], negated: bool) -> Condition {
    let ranges = ranges.iter().map(|range| (range.0.to_be_bytes().to_vec(), range.1.to_be_bytes().to_vec())).collect();
    Condition::Within { value, ranges, negated }
}

fn port_range(decoder: &mut Decoder<'_>, offset: usize, source: bool, negated: bool) -> Option<()> {
    let (first, last) = (decoder.u16(offset)?, decoder.u16(offset + 2)?);
    if (first, last) != (0, u16::MAX) || negated {
        decoder.test(negated, ports(source, first, last), within(Value::port(source), &[(first, last)], negated));
    }
    Some(())
}

pub(super) fn tcp(decoder: &mut Decoder<'_>) -> Option<()> {
    let [option, mask, set, negated] = decoder.array(8)?;
    port_range(decoder, 0, true, negated & 1 != 0)?;
    port_range(decoder, 4, false, negated & 2 != 0)?;
    if option != 0 {
        decoder.undecidable(negated & 8 != 0, format!("--tcp-option {option}"));
    }
    let negated = negated & 4 != 0;
    if mask != 0 || negated {
        decoder.test(negated, tcp_flags(mask, set), Value::transport(13, 1).masked(&[mask]).equals(&[set], negated));
    }
    Some(())
}

pub(super) fn udp(decoder: &mut Decoder<'_>) -> Option<()> {
    let negated = decoder.u8(8)?;
    port_range(decoder, 0, true, negated & 1 != 0)?;
    port_range(decoder, 4, false, negated & 2 != 0)
}

pub(super) fn sctp(decoder: &mut Decoder<'_>) -> Option<()> {
    let (used, inverted) = (decoder.u32(284)?, decoder.u32(288)?);
    for (bit, offset) in [(1, 4), (2, 0)].into_iter().filter(|side| used & side.0 != 0) {
        port_range(decoder, offset, bit == 1, inverted & bit != 0)?;
    }
    decoder.undecoded_if(used & 4 != 0);
    Some(())
}

pub(super) fn multiport(decoder: &mut Decoder<'_>) -> Option<()> {
    let (count, negated) = (usize::from(decoder.u8(1)?).min(15), decoder.u8(47)? != 0);
    let (mut ranges, mut index) = (Vec::new(), 0);
    while index < count {
        let last = index + usize::from(decoder.u8(32 + index)? != 0);
        ranges.push((decoder.u16(2 + 2 * index)?, decoder.u16(2 + 2 * last)?));
        index = last + 1;
    }
    let side = |source, negated| within(Value::port(source), &ranges, negated);
    let (option, condition) = match decoder.u8(0)? {
        0 => ("--sports", side(true, negated)),
        1 => ("--dports", side(false, negated)),
        _ => ("--ports", Condition::Any { of: vec![side(false, false), side(true, false)], negated }),
    };
    let list: Vec<String> = ranges.iter().map(|ports| range(ports.0, ':', ports.1)).collect();
    decoder.test(negated, format!("{option} {}", list.join(",")), condition);
    Some(())
}

pub(super) fn icmp(decoder: &mut Decoder<'_>) -> Option<()> {
    let [kind, first, last, flags] = decoder.array(0)?;
    let negated = flags & 1 != 0;
    let any = kind == 0xff && !decoder.ipv6;
    let codes = (u16::from_be_bytes([kind, first]), u16::from_be_bytes([kind, last]));
    let condition = if !any && (first, last) == (0, 0xff) {
        Value::transport(0, 1).equals(&[kind], negated)
    } else {
        within(Value::transport(0, 2), &[if any { (0, u16::MAX) } else { codes }], negated)
    };
    decoder.test(negated, icmp_type(decoder.ipv6, kind, (first, last)), condition);
    Some(())
}

pub(super) fn addrtype(decoder: &mut Decoder<'_>) -> Option<()> {
    const NAMES: &str =
        "UNSPEC UNICAST LOCAL BROADCAST ANYCAST MULTICAST BLACKHOLE UNREACHABLE PROHIBIT THROW NAT XRESOLVE";
    let flags = decoder.u32(4)?;
    let device = if flags & 4 != 0 { fib::IIF } else { 0 } | if flags & 8 != 0 { fib::OIF } else { 0 };
    for (offset, option, side, negated) in
        [(0, "--src-type", fib::SOURCE, flags & 1 != 0), (2, "--dst-type", fib::DESTINATION, flags & 2 != 0)]
    {
        let bits = decoder.u16(offset)?;
        let (types, names): (Vec<u32>, Vec<&str>) =
            (0..).zip(NAMES.split(' ')).filter(|t| bits >> t.0 & 1 != 0).unzip();
        if bits != 0 {
            let ranges = types.iter().map(|kind| (kind.to_ne_bytes().to_vec(), kind.to_ne_bytes().to_vec())).collect();
            // IPv6's match has meanings of its own for the other types.
            let plain = !decoder.ipv6 || names == ["LOCAL"] || names == ["MULTICAST"];
            let value = Value::Fib { flags: side | device, result: fib::ADDRESS_TYPE };
            decoder.test(
                negated,
                format!("{option} {}", names.join(",")),
                if plain { Condition::Within { value, ranges, negated } } else { Condition::Unknown },
            );
        }
    }
    decoder.print_if(flags & 4 != 0, "--limit-iface-in");
    decoder.print_if(flags & 8 != 0, "--limit-iface-out");
    Some(())
}
