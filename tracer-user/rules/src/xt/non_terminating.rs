//! Targets that log or adjust a packet, after which it goes on to the next rule.

use super::Decoder;
use super::words::quoted;
use crate::{Effect, Log, Value, meta};

pub(super) fn log(decoder: &mut Decoder<'_>) -> Option<Effect> {
    let ([level, flags], prefix) = (decoder.array(0)?, decoder.text(2, 30)?);
    decoder.print_if(!prefix.is_empty(), format!("--log-prefix {}", quoted(&prefix)));
    decoder.print_if(level != 4, format!("--log-level {level}"));
    let names = [
        (1, "--log-tcp-sequence"),
        (2, "--log-tcp-options"),
        (4, "--log-ip-options"),
        (8, "--log-uid"),
        (32, "--log-macdecode"),
    ];
    decoder.flags(flags.into(), &names);
    Some(Effect::Continue)
}

pub fn nflog_options(log: &Log) -> Vec<String> {
    nflog_options_with(log, "--nflog-size")
}

fn nflog_options_with(log: &Log, length_option: &str) -> Vec<String> {
    let options = [
        log.prefix.as_ref().filter(|text| !text.is_empty()).map(|text| format!("--nflog-prefix {}", quoted(text))),
        log.group.filter(|&group| group != 0).map(|group| format!("--nflog-group {group}")),
        (log.snap_length != 0).then(|| format!("{length_option} {}", log.snap_length)),
        (log.threshold != 0).then(|| format!("--nflog-threshold {}", log.threshold)),
    ];
    options.into_iter().flatten().collect()
}

pub(super) fn nflog(decoder: &mut Decoder<'_>) -> Option<Effect> {
    let (group, prefix) = (decoder.u16(4), decoder.text(12, 64));
    let log = Log { prefix, group, snap_length: decoder.u32(0)?, threshold: decoder.u16(6)?, level: None, flags: 0 };
    // Without this flag the length is the older option, which the kernel ignores.
    let length_option = if decoder.u16(8)? & 1 == 0 { "--nflog-range" } else { "--nflog-size" };
    decoder.out.options = nflog_options_with(&log, length_option);
    Some(Effect::Continue)
}

pub(super) fn connmark(decoder: &mut Decoder<'_>) -> Option<Effect> {
    let (mark, entry_mask, packet_mask) = (decoder.u32(0)?, decoder.u32(4)?, decoder.u32(8)?);
    let mode = decoder.u8(if decoder.revision == 1 { 12 } else { 14 })?;
    let masks = format!("--nfmask {packet_mask:#x} --ctmask {entry_mask:#x}");
    decoder.print(match mode {
        0 => format!("--set-xmark {mark:#x}/{entry_mask:#x}"),
        1 => format!("--save-mark {masks}"),
        _ => format!("--restore-mark {masks}"),
    });
    decoder.out.partial = decoder.revision == 2 && decoder.u8(13)? != 0;
    Some(if mode == 2 { Effect::Mark(Value::Unknown("ct mark".to_owned())) } else { Effect::Continue })
}

pub(super) fn ct(decoder: &mut Decoder<'_>) -> Option<Effect> {
    const NOTRACK_ALIAS: u16 = 2;
    let (flags, zone, helper) = (decoder.u16(0)?, decoder.u16(2)?, decoder.text(12, 16)?);
    if flags & NOTRACK_ALIAS != 0 {
        "NOTRACK".clone_into(&mut decoder.out.name);
        return Some(Effect::Continue);
    }
    let timeout = if decoder.revision == 0 { String::new() } else { decoder.text(28, 32)? };
    decoder.print_if(flags & 1 != 0, "--notrack");
    decoder.print_if(!helper.is_empty(), format!("--helper {helper}"));
    decoder.print_if(!timeout.is_empty(), format!("--timeout {timeout}"));
    let option = ["--zone", "--zone-orig", "--zone-reply", "--zone"][usize::from(flags >> 2 & 3)];
    let by_mark = flags & 16 != 0;
    decoder.print_if(
        by_mark || zone != 0,
        format!("{option} {}", if by_mark { "mark".to_owned() } else { zone.to_string() }),
    );
    decoder.out.partial = decoder.u32(4)? != 0 || decoder.u32(8)? != 0;
    Some(Effect::Continue)
}

pub(super) fn checksum(decoder: &mut Decoder<'_>) -> Option<Effect> {
    decoder.print_if(decoder.u8(0)? & 1 != 0, "--checksum-fill");
    Some(Effect::Continue)
}

pub(super) fn tcpmss(decoder: &mut Decoder<'_>) -> Option<Effect> {
    let size = decoder.u16(0)?;
    decoder.print(if size == u16::MAX { "--clamp-mss-to-pmtu".to_owned() } else { format!("--set-mss {size}") });
    Some(Effect::Continue)
}

pub(super) fn classify(decoder: &mut Decoder<'_>) -> Option<Effect> {
    let class = decoder.u32(0)?;
    decoder.print(format!("--set-class {:04x}:{:04x}", class >> 16, class & 0xffff));
    Some(Effect::Continue)
}

pub(super) fn dscp(decoder: &mut Decoder<'_>) -> Option<Effect> {
    decoder.print(format!("--set-dscp {:#04x}", decoder.u8(0)?));
    Some(Effect::Alter(Value::network(1, 1)))
}

pub(super) fn tos(decoder: &mut Decoder<'_>) -> Option<Effect> {
    decoder.print(format!("--set-tos {:#04x}/{:#04x}", decoder.u8(0)?, decoder.u8(1)?));
    Some(Effect::Alter(Value::network(1, 1)))
}

pub(super) fn hop_limit(decoder: &mut Decoder<'_>) -> Option<Effect> {
    let [mode, hops] = decoder.array(0)?;
    let verb = ["set", "inc", "dec"].get(usize::from(mode))?;
    decoder.print(format!("--{}-{verb} {hops}", decoder.out.name.to_lowercase()));
    Some(Effect::Alter(Value::network(if decoder.ipv6 { 7 } else { 8 }, 1)))
}

pub(super) fn set(decoder: &mut Decoder<'_>) -> Option<Effect> {
    const NO_SET: u16 = u16::MAX;
    let (flags, timeout) = match decoder.revision {
        1 => (0, u32::MAX),
        2 => (decoder.u32(8)?, decoder.u32(12)?),
        _ => (decoder.u32(12)?, decoder.u32(16)?),
    };
    let mapping = decoder.revision == 3 && decoder.u16(8)? != NO_SET;
    if decoder.u16(0)? != NO_SET {
        let set = decoder.ipset(0)?.2;
        decoder.print(format!("--add-set {set}"));
    }
    decoder.print_if(flags & 1 != 0, "--exist");
    decoder.print_if(timeout != u32::MAX, format!("--timeout {timeout}"));
    if decoder.u16(4)? != NO_SET {
        let set = decoder.ipset(4)?.2;
        decoder.print(format!("--del-set {set}"));
    }
    decoder.out.partial = mapping;
    Some(if mapping { Effect::Alter(Value::Meta(meta::MARK)) } else { Effect::Continue })
}
