//! tcpdump's grammar.
//!
//! `and` and `or` have equal precedence, and bind from the left. A value without qualifiers takes those of the
//! primitive before it, so `tcp port 80 or 443` means `tcp port 443` too. Qualifiers that were set inside brackets end
//! at the closing bracket.

use anyhow::{Result, anyhow, bail, ensure};
use tracer_common::filter::MAX_TESTS;

use super::expression::{Connective, Expression, Primitive, Side};
use super::values;
use lasthop_model::Protocol;

pub const SHORTEN: &str = "use net or portrange in place of a list";
const MAX_DEPTH: usize = 128;
const KNOWN: &str = "lasthop's filters have host, net, port, portrange, src, dst, tcp, udp, icmp, icmp6, ip, ip6, \
                     and, or, not and brackets";
const KEYWORDS: &str = "host net port portrange src dst tcp udp icmp icmp6 ip ip6 and or not mask";
/// The rest of tcpdump's language.
const UNSUPPORTED: &str = "ether link fddi tr wlan ppp slip arp rarp sctp igmp igrp pim vrrp carp ah esp atalk aarp \
    decnet iso stp ipx netbeui proto protochain gateway broadcast multicast less greater len length inbound outbound \
    ifindex ifname on vlan mpls pppoed pppoes geneve vxlan llc type subtype dir radio [ ] & | = != < > + * % ^";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Host,
    Net,
    Port,
    PortRange,
}

#[derive(Clone, Copy)]
struct Qualifiers {
    /// A [`Primitive::Version`] or [`Primitive::Protocol`].
    protocol: Option<Primitive>,
    side: Side,
    kind: Kind,
}

struct Parser<'a> {
    rest: &'a [&'a str],
    carried: Option<Qualifiers>,
    primitives: usize,
}

/// None if there are no tokens.
pub fn parse(tokens: &[&str]) -> Result<Option<Expression>> {
    if let Some(word) = tokens.iter().find(|token| is_among(UNSUPPORTED, token)) {
        let what = if word.starts_with(char::is_alphabetic) { "" } else { "byte tests and arithmetic, as with " };
        bail!("the filter cannot have {what}{word:?}; {KNOWN}");
    }
    if tokens.is_empty() {
        return Ok(None);
    }
    let mut parser = Parser { rest: tokens, carried: None, primitives: 0 };
    let expression = parser.expression(0)?;
    ensure!(parser.rest.is_empty(), "the filter has a ')' too many; remove it");
    Ok(Some(expression))
}

fn is_among(words: &str, token: &str) -> bool {
    words.split(' ').any(|word| word.eq_ignore_ascii_case(token))
}

impl<'a> Parser<'a> {
    /// Finds the first row whose words are the next tokens, consumes them, and gives that row's value.
    fn take<T: Copy>(&mut self, rows: &[(&[&str], T)]) -> Option<T> {
        let comes = |words: &[&str]| {
            words.len() <= self.rest.len()
                && words.iter().zip(self.rest).all(|(word, next)| word.eq_ignore_ascii_case(next))
        };
        let &(words, value) = rows.iter().find(|row| comes(row.0))?;
        self.rest = &self.rest[words.len()..];
        Some(value)
    }

    fn skip(&mut self, word: &str) -> bool {
        self.take(&[(&[word], ())]).is_some()
    }

    /// Parses up to a `)` or to the end of the filter.
    fn expression(&mut self, depth: usize) -> Result<Expression> {
        let mut left = self.term(depth)?;
        while let Some(connective) = self.take(&[(&["and"], Connective::And), (&["or"], Connective::Or)]) {
            left = Expression::Join(connective, left.into(), self.term(depth)?.into());
        }
        match self.rest.first() {
            None | Some(&")") => Ok(left),
            Some(next) => bail!("the filter needs \"and\" or \"or\" before {next:?}"),
        }
    }

    fn term(&mut self, depth: usize) -> Result<Expression> {
        ensure!(depth <= MAX_DEPTH, "the filter is nested more than {MAX_DEPTH} deep; leave out some brackets");
        if self.skip("not") {
            return Ok(self.term(depth + 1)?.negated());
        }
        if self.skip("(") {
            let outside = self.carried;
            let inner = self.expression(depth + 1)?;
            ensure!(self.skip(")"), "the filter lacks a ')'; add it, and quote the filter for the shell");
            self.carried = outside;
            return Ok(inner);
        }
        let (protocol, side, kind) = (self.protocol(), self.side(), self.kind());
        if side.is_some() || kind.is_some() {
            self.carried =
                Some(Qualifiers { protocol, side: side.unwrap_or(Side::Either), kind: kind.unwrap_or(Kind::Host) });
            if self.rest.first().is_some_and(|next| is_among("( not", next)) {
                return self.term(depth);
            }
        } else if let Some(protocol) = protocol {
            self.carried = None;
            return self.counted(protocol);
        }
        let primitive = self.value()?;
        self.counted(primitive)
    }

    fn counted(&mut self, primitive: Primitive) -> Result<Expression> {
        self.primitives += 1;
        ensure!(self.primitives <= MAX_TESTS, "the filter needs more tests than the limit of {MAX_TESTS}; {SHORTEN}");
        Ok(Expression::Primitive(primitive))
    }

    fn protocol(&mut self) -> Option<Primitive> {
        self.take(&[
            (&["ip"], Primitive::Version(4)),
            (&["ip6"], Primitive::Version(6)),
            (&["tcp"], Primitive::Protocol(Protocol::TCP)),
            (&["udp"], Primitive::Protocol(Protocol::UDP)),
            (&["icmp"], Primitive::Protocol(Protocol::ICMP)),
            (&["icmp6"], Primitive::Protocol(Protocol::ICMPV6)),
        ])
    }

    fn side(&mut self) -> Option<Side> {
        self.take(&[
            (&["src", "or", "dst"], Side::Either),
            (&["dst", "or", "src"], Side::Either),
            (&["src", "and", "dst"], Side::Both),
            (&["dst", "and", "src"], Side::Both),
            (&["src"], Side::Source),
            (&["dst"], Side::Destination),
        ])
    }

    fn kind(&mut self) -> Option<Kind> {
        self.take(&[
            (&["host"], Kind::Host),
            (&["net"], Kind::Net),
            (&["port"], Kind::Port),
            (&["portrange"], Kind::PortRange),
        ])
    }

    fn word(&mut self) -> Result<&'a str> {
        const EXAMPLE: &str = "write it like \"tcp dst port 80 and host 192.0.2.1\"";
        let (&word, rest) = self.rest.split_first().ok_or_else(|| anyhow!("the filter ends too soon; {EXAMPLE}"))?;
        ensure!(
            !is_among(KEYWORDS, word) && !is_among("( ) /", word),
            "the filter cannot have {word:?} there; {EXAMPLE}"
        );
        self.rest = rest;
        Ok(word)
    }

    fn value(&mut self) -> Result<Primitive> {
        let word = self.word()?;
        let Some(Qualifiers { protocol, side, kind }) = self.carried else {
            bail!(values::qualified(word).map_or_else(
                || format!("the filter cannot have {word:?}; {KNOWN}"),
                |remedy| format!("the filter does not say what {word:?} is; write \"{remedy}\""),
            ));
        };
        if matches!(kind, Kind::Host | Kind::Net) {
            let network = if self.skip("/") {
                let length = self.word()?;
                ensure!(kind == Kind::Net, "a prefix length needs net; write {:?}", format!("net {word}/{length}"));
                values::prefix(word, length)?
            } else if self.skip("mask") {
                ensure!(kind == Kind::Net, "a mask needs net; write it like \"net 192.0.2.0 mask 255.255.255.0\"");
                values::masked(word, self.word()?)?
            } else {
                values::address(word, kind == Kind::Net)?
            };
            let primitive = Primitive::Address(side, network);
            return match protocol {
                Some(other) if other != Primitive::Version(network.version) => Err(mismatch(other, primitive)),
                _ => Ok(primitive),
            };
        }
        let (low, high, usual) = values::ports(word, kind == Kind::PortRange)?;
        let ports = |protocol| Primitive::Ports { protocol, side, low, high };
        match protocol {
            None => Ok(ports(usual)),
            Some(Primitive::Protocol(given @ (Protocol::TCP | Protocol::UDP))) => Ok(ports(Some(given))),
            Some(other) => Err(mismatch(other, ports(usual))),
        }
    }
}

fn mismatch(protocol: Primitive, primitive: Primitive) -> anyhow::Error {
    anyhow!("\"{protocol}\" cannot qualify \"{primitive}\"; leave it out, or put \"and\" between them")
}
