//! Matches on a packet's sizes, options and payload.

use super::Decoder;
use super::header::within;
use super::words::{quoted, range};
use crate::{Condition, Operator, Value, address_from};

pub(super) fn iprange(decoder: &mut Decoder<'_>) -> Option<()> {
    let flags = decoder.u8(64)?;
    for (bit, option, offset) in [(1, "--src-range", 0), (2, "--dst-range", 32)] {
        if flags & bit != 0 {
            let (first, last, negated) =
                (decoder.address(offset)?, decoder.address(offset + 16)?, flags & bit << 4 != 0);
            let (value, ranges) = (Value::address(decoder.ipv6, bit == 1), vec![(first.to_vec(), last.to_vec())]);
            let option = format!("{option} {}-{}", address_from(first)?, address_from(last)?);
            decoder.test(negated, option, Condition::Within { value, ranges, negated });
        }
    }
    Some(())
}

pub(super) fn length(decoder: &mut Decoder<'_>) -> Option<()> {
    let (first, last, negated) = (decoder.u16(0)?, decoder.u16(2)?, decoder.u8(4)? != 0);
    // The match counts the IPv6 header, which that header's own length field leaves out.
    let (field, left_out) = if decoder.ipv6 { (Value::network(4, 2), 40) } else { (Value::network(2, 2), 0) };
    let lengths = last.checked_sub(left_out).map(|last| (first.saturating_sub(left_out), last));
    let condition = within(field, lengths.as_slice(), negated);
    decoder.test(negated, format!("--length {}", range(first, ':', last)), condition);
    Some(())
}

pub(super) fn hop_limit(decoder: &mut Decoder<'_>) -> Option<()> {
    let [mode, hops] = decoder.array(0)?;
    let modes =
        [("eq", Operator::Equal), ("eq", Operator::NotEqual), ("lt", Operator::Less), ("gt", Operator::Greater)];
    let (word, operator) = *modes.get(usize::from(mode))?;
    let value = Value::network(if decoder.ipv6 { 7 } else { 8 }, 1);
    let option = format!("--{}-{word} {hops}", decoder.out.name);
    decoder.test(mode == 1, option, Condition::Compare { value, operator, data: vec![hops] });
    Some(())
}

fn service_class(decoder: &Decoder<'_>, mask: u8, value: u8, negated: bool) -> Condition {
    if !decoder.ipv6 {
        return Value::network(1, 1).masked(&[mask]).equals(&[value], negated);
    }
    // IPv6's traffic class follows the four bits of the version.
    let shifted = |byte: u8| (u16::from(byte) << 4).to_be_bytes();
    Value::network(0, 2).masked(&shifted(mask)).equals(&shifted(value), negated)
}

pub(super) fn dscp(decoder: &mut Decoder<'_>) -> Option<()> {
    let [class, negated] = decoder.array(0)?;
    decoder.test(negated != 0, format!("--dscp {class:#04x}"), service_class(decoder, 0xfc, class << 2, negated != 0));
    Some(())
}

pub(super) fn tos(decoder: &mut Decoder<'_>) -> Option<()> {
    let [mask, value, negated] = decoder.array(0)?;
    let condition = service_class(decoder, mask, value, negated != 0);
    decoder.test(negated != 0, format!("--tos {value:#04x}/{mask:#04x}"), condition);
    Some(())
}

pub(super) fn tcpmss(decoder: &mut Decoder<'_>) -> Option<()> {
    decoder.undecidable(decoder.u8(4)? != 0, format!("--mss {}", range(decoder.u16(0)?, ':', decoder.u16(2)?)));
    Some(())
}

/// IPv6's routing header, by its type.
pub(super) fn rt(decoder: &mut Decoder<'_>) -> Option<()> {
    let [used, inverted] = decoder.array(16)?;
    let kind = format!("--rt-type {}", decoder.u32(0)?);
    decoder.undecidable_options(used, inverted, &[(1, &kind)]);
    decoder.undecoded_if(used & !1 != 0);
    decoder.may_fail();
    Some(())
}

pub(super) fn string(decoder: &mut Decoder<'_>) -> Option<()> {
    let (from, to, flags) = (decoder.u16(0)?, decoder.u16(2)?, decoder.u8(149)?);
    let pattern = decoder.bytes(20, usize::from(decoder.u8(148)?).min(128))?;
    let option = if pattern.iter().all(|byte| (b' '..=b'~').contains(byte)) && pattern.last() != Some(&b'\\') {
        format!("--string \"{}\"", String::from_utf8_lossy(pattern).replace('\\', "\\\\").replace('"', "\\\""))
    } else {
        format!("--hex-string \"|{}|\"", pattern.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
    };
    decoder.undecidable(flags & 1 != 0, option);
    decoder.print(format!("--algo {}", decoder.text(4, 16)?));
    decoder.print_if(from != 0, format!("--from {from}"));
    decoder.print_if(to != 0 && to != u16::MAX, format!("--to {to}"));
    decoder.print_if(flags & 2 != 0, "--icase");
    Some(())
}

/// Up to eleven tests, each of up to eleven steps to a place and eleven ranges for what is there.
pub(super) fn u32(decoder: &mut Decoder<'_>) -> Option<()> {
    const TEST: usize = 180;
    let mut tests = Vec::new();
    for start in (0..usize::from(decoder.u8(11 * TEST)?)).map(|index| index * TEST) {
        let mut place = String::new();
        for step in (0..usize::from(decoder.u8(start + 176)?)).map(|index| start + 8 * index) {
            let operator =
                if step == start { "" } else { ["&", "<<", ">>", "@"].get(usize::from(decoder.u8(step + 4)?))? };
            place += &format!("{operator}{:#x}", decoder.u32(step)?);
        }
        let values = (0..usize::from(decoder.u8(start + 177)?)).map(|index| {
            let bound = |offset| decoder.u32(start + 88 + 8 * index + offset).map(|bound| format!("{bound:#x}"));
            Some(range(bound(0)?, ':', bound(4)?))
        });
        tests.push(format!("{place}={}", values.collect::<Option<Vec<_>>>()?.join(",")));
    }
    decoder.undecidable(decoder.u8(11 * TEST + 1)? != 0, format!("--u32 \"{}\"", tests.join("&&")));
    Some(())
}

pub(super) fn bpf(decoder: &mut Decoder<'_>) -> Option<()> {
    let (count, program) = if decoder.revision == 0 { (0, 4) } else { (2, 8) };
    if decoder.revision == 1 && decoder.u16(0)? != 0 {
        decoder.undecidable(false, format!("--object-pinned {}", decoder.text(program, 512)?));
        return Some(());
    }
    let count = decoder.u16(count)?;
    let mut text = count.to_string();
    for at in (0..usize::from(count)).map(|index| program + 8 * index) {
        text +=
            &format!(",{} {} {} {}", decoder.u16(at)?, decoder.u8(at + 2)?, decoder.u8(at + 3)?, decoder.u32(at + 4)?);
    }
    decoder.undecidable(false, format!("--bytecode \"{text}\""));
    Some(())
}

pub(super) fn helper(decoder: &mut Decoder<'_>) -> Option<()> {
    decoder.undecidable(decoder.u32(0)? != 0, format!("--helper {}", quoted(&decoder.text(4, 30)?)));
    Some(())
}
