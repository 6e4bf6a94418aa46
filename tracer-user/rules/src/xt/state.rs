//! Matches on a packet's metadata: marks, conntrack and sets.

use super::Decoder;
use super::words::{bit_names, host_or_network, quoted, range};
use crate::{Condition, Value, ct, meta};
use lasthop_model::Conntrack;

pub fn marked(mark: u32, mask: u32) -> String {
    if mask == u32::MAX { format!("{mark:#x}") } else { format!("{mark:#x}/{mask:#x}") }
}

pub(super) fn comment(decoder: &mut Decoder<'_>) -> Option<()> {
    let comment = decoder.text(0, 256)?;
    decoder.print(format!("--comment {}", quoted(&comment)));
    decoder.out.comment = Some(comment);
    Some(())
}

fn mark_of(decoder: &mut Decoder<'_>, value: Value) -> Option<()> {
    let (mark, mask, negated) = (decoder.u32(0)?, decoder.u32(4)?, decoder.u8(8)? != 0);
    let condition = value.masked(&mask.to_ne_bytes()).equals(&mark.to_ne_bytes(), negated);
    decoder.test(negated, format!("--mark {}", marked(mark, mask)), condition);
    Some(())
}

pub(super) fn mark(decoder: &mut Decoder<'_>) -> Option<()> {
    mark_of(decoder, Value::Meta(meta::MARK))
}

pub(super) fn connmark(decoder: &mut Decoder<'_>) -> Option<()> {
    mark_of(decoder, Value::conntrack(ct::MARK))
}

fn any_bit(key: u32, bits: u32, negated: bool) -> Condition {
    Value::conntrack(key).masked(&bits.to_ne_bytes()).equals(&[0; 4], !negated)
}

fn conntrack_state(decoder: &mut Decoder<'_>, option: &str, bits: u32, negated: bool) {
    const NAMES: [(u32, &str); 7] = [
        (1, "INVALID"),
        (8, "NEW"),
        (4, "RELATED"),
        (2, "ESTABLISHED"),
        (256, "UNTRACKED"),
        (64, "SNAT"),
        (128, "DNAT"),
    ];
    let bit = |theirs: u32, ours: u32| if bits & theirs != 0 { ours } else { 0 };
    let states = bits & 15 | bit(256, ct::UNTRACKED);
    let condition = match (states, bit(64, Conntrack::SRC_NAT) | bit(128, Conntrack::DST_NAT)) {
        (_, 0) => any_bit(ct::STATE, states, negated),
        (_, status) => {
            Condition::Any { of: vec![any_bit(ct::STATE, states, false), any_bit(ct::STATUS, status, false)], negated }
        }
    };
    decoder.test(negated, format!("{option} {}", bit_names(bits, &NAMES)), condition);
}

pub(super) fn state(decoder: &mut Decoder<'_>) -> Option<()> {
    // This older match has its own bit for untracked packets.
    let bits = decoder.u32(0)?;
    conntrack_state(decoder, "--state", bits & 15 | (bits & ct::UNTRACKED) << 2, false);
    Some(())
}

pub(super) fn conntrack(decoder: &mut Decoder<'_>) -> Option<()> {
    const SIDES: [&str; 4] = ["origsrc", "origdst", "replsrc", "repldst"];
    let (used, inverted) = (decoder.u16(146)?, decoder.u16(148)?);
    let option = |bit: usize| (used >> bit & 1 != 0).then_some(inverted >> bit & 1 != 0);
    let (states, status) = match decoder.revision {
        1 => (decoder.u8(150)?.into(), decoder.u8(151)?.into()),
        _ => (decoder.u16(150)?.into(), decoder.u16(152)?.into()),
    };
    let alias = option(13).is_some();
    if alias {
        "state".clone_into(&mut decoder.out.name);
    }
    if let Some(negated) = option(0) {
        conntrack_state(decoder, if alias { "--state" } else { "--ctstate" }, states, negated);
    }
    if let Some(negated) = option(1) {
        decoder.undecidable(negated, format!("--ctproto {}", decoder.u16(136)?));
    }
    for (index, side) in SIDES.iter().enumerate() {
        if let Some(negated) = option(2 + index) {
            let network = host_or_network(decoder.address(32 * index)?, decoder.address(32 * index + 16)?)?;
            decoder.undecidable(negated, format!("--ct{side} {network}"));
        }
    }
    for (index, side) in SIDES.iter().enumerate() {
        if let Some(negated) = option(8 + index) {
            let ports = match decoder.revision {
                3 => range(decoder.u16(138 + 2 * index)?, ':', decoder.u16(154 + 2 * index)?),
                _ => decoder.be16(138 + 2 * index)?.to_string(),
            };
            decoder.undecidable(negated, format!("--ct{side}port {ports}"));
        }
    }
    if let Some(negated) = option(6) {
        let names = bit_names(status, &[(1, "EXPECTED"), (2, "SEEN_REPLY"), (4, "ASSURED"), (8, "CONFIRMED")]);
        let names = if status == 0 { "NONE" } else { &names };
        // A packet with no entry fails this whether it is negated or not.
        decoder.out.conditions.push(any_bit(ct::STATE, ct::INVALID | ct::UNTRACKED, true));
        decoder.test(negated, format!("--ctstatus {names}"), any_bit(ct::STATUS, status, negated));
    }
    if let Some(negated) = option(7) {
        decoder.undecidable(negated, format!("--ctexpire {}", range(decoder.u32(128)?, ':', decoder.u32(132)?)));
    }
    if let Some(reply) = option(12) {
        let condition = Value::conntrack(ct::DIRECTION).equals(&[reply.into()], false);
        decoder.test(false, if reply { "--ctdir REPLY" } else { "--ctdir ORIGINAL" }, condition);
    }
    Some(())
}

pub(super) fn set(decoder: &mut Decoder<'_>) -> Option<()> {
    let flags = decoder.u8(3)?;
    let (name, sources, text) = decoder.ipset(0)?;
    let negated = flags & 1 != 0;
    let more = if decoder.revision >= 3 { decoder.u32(40)? } else { u32::from(flags & 0x80) };
    let condition = if more & 0x80 == 0 { Condition::IpSet { name, sources, negated } } else { Condition::Unknown };
    decoder.test(negated, format!("--match-set {text}"), condition);
    decoder.print_if(more & 0x80 != 0, "--return-nomatch");
    decoder.print_if(more & 0x08 != 0, "! --update-counters");
    decoder.print_if(more & 0x10 != 0, "! --update-subcounters");
    if decoder.revision >= 3 {
        let operator = if decoder.revision == 3 { 8 } else { 16 };
        decoder.undecoded_if(decoder.u8(operator)? != 0 || decoder.u8(operator + 16)? != 0);
    }
    Some(())
}
