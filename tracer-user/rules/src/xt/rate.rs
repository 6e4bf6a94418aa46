//! Matches that count packets and connections, or match at random.

use std::fmt;

use super::Decoder;
use super::words::bit_names;
use crate::{address_from, prefix_length};

/// A rate in the unit that iptables chooses for it. Its `Display` is such as `3/min`.
struct Rate {
    count: u64,
    unit: &'static str,
    /// The unit's length.
    seconds: u64,
}

impl Rate {
    /// From the time between packets, in ticks of which a second has `scale`.
    fn new(period: u64, scale: u64) -> Self {
        const UNITS: [(&str, u64); 4] = [("day", 86_400), ("hour", 3600), ("min", 60), ("sec", 1)];
        let (period, units) = (period.max(1), UNITS.map(|unit| (unit.0, unit.1 * scale)));
        // The shortest unit that still holds the rate without much rounding.
        let fitting = units[1..].iter().take_while(|unit| period <= unit.1 && unit.1 / period >= unit.1 % period);
        let &(unit, ticks) = fitting.last().unwrap_or(&units[0]);
        Self { count: ticks / period, unit, seconds: ticks / scale }
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.count, self.unit)
    }
}

/// The options of `-m limit`, from the time between packets in units of 100 µs.
pub fn limit_rate(period: u32, burst: u32) -> String {
    let burst = if burst == 5 { String::new() } else { format!(" --limit-burst {burst}") };
    format!("--limit {}{burst}", Rate::new(period.into(), 10_000))
}

pub(super) fn limit(decoder: &mut Decoder<'_>) -> Option<()> {
    decoder.undecidable(false, limit_rate(decoder.u32(0)?, decoder.u32(4)?));
    Some(())
}

pub(super) fn hashlimit(decoder: &mut Decoder<'_>) -> Option<()> {
    const BYTES: u32 = 32;
    let (period, burst) = (u64::from_ne_bytes(decoder.array(256)?), u64::from_ne_bytes(decoder.array(264)?));
    let mode = decoder.u32(272).filter(|mode| mode & BYTES == 0)?;
    let rate = Rate::new(period, 1_000_000);
    decoder.undecidable(false, format!("--hashlimit-{} {rate}", if mode & 16 != 0 { "above" } else { "upto" }));
    decoder.print(format!("--hashlimit-burst {burst}"));
    let keys = bit_names(mode, &[(4, "srcip"), (8, "srcport"), (1, "dstip"), (2, "dstport")]);
    decoder.print_if(!keys.is_empty(), format!("--hashlimit-mode {keys}"));
    decoder.print(format!("--hashlimit-name {}", decoder.text(0, 255)?));
    let expiry = rate.seconds as u32 * 1000;
    for (offset, option, usual) in
        [(276, "size", 0), (280, "max", 0), (284, "gcinterval", 1000), (288, "expire", expiry)]
    {
        let value = decoder.u32(offset)?;
        decoder.print_if(value != usual, format!("--hashlimit-htable-{option} {value}"));
    }
    for (offset, option) in [(296, "srcmask"), (297, "dstmask")] {
        let bits = decoder.u8(offset)?;
        decoder.print_if(bits != if decoder.ipv6 { 128 } else { 32 }, format!("--hashlimit-{option} {bits}"));
    }
    decoder.undecoded_if(mode > 63);
    Some(())
}

pub(super) fn connlimit(decoder: &mut Decoder<'_>) -> Option<()> {
    let (limit, flags) = (decoder.u32(16)?, decoder.u32(20)?);
    decoder.undecidable(false, format!("--connlimit-{} {limit}", if flags & 1 != 0 { "upto" } else { "above" }));
    decoder.print(format!("--connlimit-mask {}", prefix_length(decoder.address(0)?)?));
    decoder.print(if flags & 2 != 0 { "--connlimit-daddr" } else { "--connlimit-saddr" });
    Some(())
}

pub(super) fn recent(decoder: &mut Decoder<'_>) -> Option<()> {
    let (seconds, hits) = (decoder.u32(0)?, decoder.u32(4)?);
    let [flags, negated] = decoder.array(8)?;
    let verb = bit_names(flags.into(), &[(2, "--set"), (1, "--rcheck"), (4, "--update"), (8, "--remove")]);
    if flags & 2 != 0 && negated == 0 {
        decoder.print(verb);
    } else {
        decoder.undecidable(negated != 0, verb);
    }
    decoder.print_if(seconds != 0, format!("--seconds {seconds}"));
    decoder.print_if(flags & 32 != 0, "--reap");
    decoder.print_if(hits != 0, format!("--hitcount {hits}"));
    decoder.print_if(flags & 16 != 0, "--rttl");
    decoder.print(format!("--name {}", decoder.text(10, 200)?));
    if decoder.revision == 1 {
        decoder.print(format!("--mask {}", address_from(decoder.address(212)?)?));
    }
    decoder.print(if decoder.u8(210)? == 0 { "--rsource" } else { "--rdest" });
    Some(())
}

pub(super) fn nfacct(decoder: &mut Decoder<'_>) -> Option<()> {
    // iptables-save puts two spaces here.
    decoder.print(format!("--nfacct-name  {}", super::quoted(&decoder.text(0, 32)?)));
    Some(())
}

pub(super) fn statistic(decoder: &mut Decoder<'_>) -> Option<()> {
    let (negated, number) = (decoder.u16(2)? & 1 != 0, decoder.u32(4)?);
    if decoder.u16(0)? == 0 {
        decoder.print("--mode random");
        decoder.undecidable(negated, format!("--probability {:.11}", f64::from(number) / f64::from(1u32 << 31)));
    } else {
        decoder.print("--mode nth");
        decoder.undecidable(negated, format!("--every {} --packet {}", u64::from(number) + 1, decoder.u32(8)?));
    }
    Some(())
}
