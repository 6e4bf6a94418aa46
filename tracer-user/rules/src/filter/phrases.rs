//! The parts of the language that stand for other tests: `vlan 7`, `ether host`, `less 64`, `proto 47` and the like.

use anyhow::{Context, Result, bail};
use lasthop_model::{Mac, Protocol};
use tracer_common::filter::property;
use tracer_common::filter::relation::{EQUAL, GREATER, LESS};

use super::arithmetic::{Header, Value};
use super::expression::{Expression, Primitive, Side};
use super::tokens::Tokens;
use super::values;

/// The protocols that have a keyword besides those of [`Primitive`], and whether that stands only for IPv4.
const KEYWORDS: [(&str, (u8, bool)); 7] = [
    ("igmp", (2, true)),
    ("esp", (50, false)),
    ("ah", (51, false)),
    ("pim", (103, false)),
    ("vrrp", (112, true)),
    ("carp", (112, true)),
    ("sctp", (132, false)),
];
/// The other names that may follow `proto`.
const NAMES: [(&str, u8); 8] =
    [("icmp", 1), ("ipencap", 4), ("tcp", 6), ("udp", 17), ("ipv6", 41), ("gre", 47), ("ipv6-icmp", 58), ("ospf", 89)];
/// Protocols whose packets go to a multicast group.
const FOR_GROUPS: [u8; 4] = [2, 89, 103, 112];

fn phrase(text: String, meaning: Expression, for_groups: bool) -> Expression {
    Expression::Phrase { text, meaning: meaning.into(), for_groups }
}

fn test(value: Value, relation: u16, number: u32) -> Expression {
    Expression::Comparison(value.is(relation, number))
}

fn bytes(header: Header, offset: u32, size: u16) -> Value {
    Value::Bytes { header, offset: Value::Number(offset).into(), size }
}

fn number(tokens: &mut Tokens<'_>, after: &str, most: u32) -> Result<u32> {
    let word = tokens.advance().unwrap_or_default();
    let number = values::number(word).filter(|&number| number <= most);
    number.with_context(|| format!("{after} needs a number from 0 to {most}, and not {word:?}"))
}

/// The phrase that comes next, if one does.
pub fn next(tokens: &mut Tokens<'_>) -> Result<Option<Expression>> {
    let versions: [(&[&str], _); 3] =
        [(&["proto"], ("", None)), (&["ip", "proto"], ("ip ", Some(4))), (&["ip6", "proto"], ("ip6 ", Some(6)))];
    let groups: [(&[&str], _); 2] =
        [(&["ip", "multicast"], ("ip", Header::Ip, 16, 224)), (&["ip6", "multicast"], ("ip6", Header::Ip6, 24, 255))];
    let lengths = [("less", LESS | EQUAL), ("greater", GREATER | EQUAL)];
    Ok(Some(if let Some((word, (protocol, only_ipv4))) = tokens.take_one(&KEYWORDS) {
        of_protocol(word.to_owned(), only_ipv4.then_some(4), protocol)
    } else if let Some((before, version)) = tokens.take(&versions) {
        tokens.skip("\\");
        let named = tokens.take_one(&NAMES).map(|row| row.1).or_else(|| tokens.take_one(&KEYWORDS).map(|row| row.1.0));
        let protocol = named.map_or_else(|| number(tokens, "proto", 255).map(|number| number as u8), Ok)?;
        of_protocol(format!("{before}proto {protocol}"), version, protocol)
    } else if let Some((version, header, offset, lowest)) = tokens.take(&groups) {
        phrase(format!("{version} multicast"), test(bytes(header, offset, 1), GREATER | EQUAL, lowest), true)
    } else if let Some((word, relation)) = tokens.take_one(&lengths) {
        let length = number(tokens, word, u32::MAX)?;
        phrase(format!("{word} {length}"), test(Value::Property(property::LENGTH), relation, length), false)
    } else if tokens.skip("vlan") {
        vlan(tokens)?
    } else if tokens.skip("mark") {
        mark(tokens)?
    } else if tokens.skip("ether") || tokens.peek().is_some_and(|word| ["broadcast", "multicast"].contains(&word)) {
        ethernet(tokens)?
    } else {
        return Ok(None);
    }))
}

fn of_protocol(text: String, version: Option<u8>, protocol: u8) -> Expression {
    let number = Expression::Primitive(Primitive::Number(Protocol(protocol)));
    let version = version.map(|version| Expression::Primitive(Primitive::Version(version)));
    phrase(text, version.into_iter().fold(number, Expression::and), FOR_GROUPS.contains(&protocol))
}

fn vlan(tokens: &mut Tokens<'_>) -> Result<Expression> {
    let id = Value::Property(property::VLAN);
    if tokens.peek().and_then(values::number).is_none() {
        return Ok(phrase("vlan".into(), test(id, LESS, property::UNTAGGED), false));
    }
    let wanted = number(tokens, "vlan", property::UNTAGGED - 1)?;
    Ok(phrase(format!("vlan {wanted}"), test(id, EQUAL, wanted), false))
}

/// `mark VALUE[/MASK]` is lasthop's own.
fn mark(tokens: &mut Tokens<'_>) -> Result<Expression> {
    let value = number(tokens, "mark", u32::MAX)?;
    let mask = if tokens.skip("/") { number(tokens, "a mark's mask", u32::MAX)? } else { u32::MAX };
    if value & !mask != 0 {
        bail!("the mark has bits set outside its mask; write \"mark {:#x}/{mask:#x}\"", value & mask);
    }
    let text = if mask == u32::MAX { format!("mark {value:#x}") } else { format!("mark {value:#x}/{mask:#x}") };
    Ok(phrase(text, test(Value::Property(property::MARK).masked(mask), EQUAL, value), false))
}

/// A packet that is at a device, came in by it, or is routed to it.
pub fn device(name: &str, namespace: u32, index: u32) -> Expression {
    let is = |which: u16, number: u32| test(Value::Property(which), EQUAL, number);
    let at = is(property::DEVICE, index).or(is(property::INPUT_DEVICE, index)).or(is(property::ROUTE_DEVICE, index));
    phrase(format!("ifname {name}"), is(property::NAMESPACE, namespace).and(at), false)
}

/// What follows `ether`.
fn ethernet(tokens: &mut Tokens<'_>) -> Result<Expression> {
    const DESTINATION: u32 = 0;
    const SOURCE: u32 = 6;
    let holds = |offset: u32, Mac([a, b, c, d, e, f]): Mac| {
        let start = test(bytes(Header::Ethernet, offset, 4), EQUAL, u32::from_be_bytes([a, b, c, d]));
        start.and(test(bytes(Header::Ethernet, offset + 4, 2), EQUAL, u16::from_be_bytes([e, f]).into()))
    };
    if tokens.skip("broadcast") {
        return Ok(phrase("broadcast".into(), holds(DESTINATION, Mac([0xff; 6])), true));
    } else if tokens.skip("multicast") {
        return Ok(phrase("multicast".into(), test(bytes(Header::Ethernet, 0, 1).masked(1), EQUAL, 1), true));
    } else if tokens.skip("proto") {
        tokens.skip("\\");
        let word = tokens.advance().unwrap_or_default();
        return Ok(Expression::Primitive(match (word, values::number(word)) {
            ("ip", _) | (_, Some(0x0800)) => Primitive::Version(4),
            ("ip6", _) | (_, Some(0x86dd)) => Primitive::Version(6),
            ("arp", _) | (_, Some(0x0806)) => Primitive::Arp,
            _ => bail!("lasthop follows only ip, ip6 and arp, so the filter cannot have ether proto {word:?}"),
        }));
    }
    let side = Side::parse(tokens).unwrap_or(Side::Either);
    tokens.skip("host");
    let word = tokens.advance().unwrap_or_default();
    let mac = values::mac(word)
        .with_context(|| format!("{word:?} is not a MAC; write it like \"ether host 02:00:5e:00:53:01\""))?;
    let meaning = match side {
        Side::Source => holds(SOURCE, mac),
        Side::Destination => holds(DESTINATION, mac),
        Side::Either => holds(SOURCE, mac).or(holds(DESTINATION, mac)),
        Side::Both => holds(SOURCE, mac).and(holds(DESTINATION, mac)),
    };
    Ok(phrase(format!("ether {}host {mac}", side.words()), meaning, mac.0[0] & 1 == 1))
}
