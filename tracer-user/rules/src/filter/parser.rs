//! tcpdump's grammar.
//!
//! `and` and `or` have equal precedence, and bind from the left. A value without qualifiers takes those of the
//! primitive before it, so `tcp port 80 or 443` means `tcp port 443` too. Qualifiers that were set inside brackets end
//! at the closing bracket.

use std::net::IpAddr;

use anyhow::{Result, anyhow, bail, ensure};
use tracer_common::filter::MAX_TESTS;

use super::expression::{Connective, Expression, Network, Primitive, Side};
use super::tokens::Tokens;
use super::{arithmetic, phrases, values};
use lasthop_model::Protocol;

pub const SHORTEN: &str = "use net or portrange in place of a list";
const MAX_DEPTH: usize = 128;
const KNOWN: &str = "lasthop's filters have host, net, port, portrange, src, dst, tcp, udp, icmp, icmp6, ip, ip6, arp, \
                     proto, vlan, ether, broadcast, multicast, less, greater, mark, byte tests, and, or, not and brackets";
const KEYWORDS: &str = "host net port portrange src dst tcp udp icmp icmp6 ip ip6 arp and or not mask proto vlan ether \
    broadcast multicast less greater len mark";
/// The rest of tcpdump's language.
const UNSUPPORTED: &str = "fddi tr wlan ppp slip rarp igrp atalk aarp decnet iso stp ipx netbeui protochain gateway \
    inbound outbound ifindex ifname on mpls pppoed pppoes geneve vxlan llc type subtype dir radio";

/// Gives a host name's addresses.
pub type Lookup<'a> = &'a dyn Fn(&str) -> Result<Vec<IpAddr>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Host,
    Net,
    Port,
    PortRange,
}

#[derive(Clone, Copy)]
struct Qualifiers {
    /// A [`Primitive::Version`], [`Primitive::Arp`] or [`Primitive::Protocol`].
    protocol: Option<Primitive>,
    side: Side,
    kind: Kind,
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    look_up: Option<Lookup<'a>>,
    carried: Option<Qualifiers>,
    terms: usize,
}

/// None if there are no tokens.
pub fn parse(tokens: &[&str], look_up: Option<Lookup<'_>>) -> Result<Option<Expression>> {
    if let Some(word) = tokens.iter().find(|token| is_among(UNSUPPORTED, token)) {
        bail!("the filter cannot have {word:?}; {KNOWN}");
    }
    if tokens.is_empty() {
        return Ok(None);
    }
    let mut parser = Parser { tokens: Tokens(tokens), look_up, carried: None, terms: 0 };
    let expression = parser.expression(0)?;
    ensure!(parser.tokens.peek().is_none(), "the filter has a ')' too many; remove it");
    Ok(Some(expression))
}

fn is_among(words: &str, token: &str) -> bool {
    words.split(' ').any(|word| word.eq_ignore_ascii_case(token))
}

impl<'a> Parser<'a> {
    /// Parses up to a `)` or to the end of the filter.
    fn expression(&mut self, depth: usize) -> Result<Expression> {
        let mut left = self.term(depth)?;
        while let Some((_, connective)) = self.tokens.take_one(&[("and", Connective::And), ("or", Connective::Or)]) {
            left = Expression::Join(connective, left.into(), self.term(depth)?.into());
        }
        match self.tokens.peek() {
            None | Some(")") => Ok(left),
            Some(next) => bail!("the filter needs \"and\" or \"or\" before {next:?}"),
        }
    }

    fn term(&mut self, depth: usize) -> Result<Expression> {
        ensure!(depth <= MAX_DEPTH, "the filter is nested more than {MAX_DEPTH} deep; leave out some brackets");
        if self.tokens.skip("not") {
            return Ok(self.term(depth + 1)?.negated());
        }
        if arithmetic::is_next(&self.tokens) {
            self.begin_term(None)?;
            return arithmetic::comparison(&mut self.tokens).map(Expression::Comparison);
        }
        if self.tokens.skip("(") {
            let outside = self.carried;
            let inner = self.expression(depth + 1)?;
            ensure!(self.tokens.skip(")"), "the filter lacks a ')'; add it, and quote the filter for the shell");
            self.carried = outside;
            return Ok(inner);
        }
        if let Some(phrase) = phrases::next(&mut self.tokens)? {
            return self.begin_term(None).map(|()| phrase);
        }
        match (self.protocol(), Side::parse(&mut self.tokens), self.kind()) {
            (Some(protocol), None, None) => return self.begin_term(None).map(|()| Expression::Primitive(protocol)),
            (None, None, None) => {}
            (protocol, side, kind) => {
                let (side, kind) = (side.unwrap_or(Side::Either), kind.unwrap_or(Kind::Host));
                self.carried = Some(Qualifiers { protocol, side, kind });
                if self.tokens.peek().is_some_and(|next| is_among("( not", next)) {
                    return self.term(depth);
                }
            }
        }
        self.begin_term(self.carried)?;
        self.value()
    }

    /// Counts a term, which leaves these qualifiers to the next.
    fn begin_term(&mut self, carried: Option<Qualifiers>) -> Result<()> {
        (self.terms, self.carried) = (self.terms + 1, carried);
        ensure!(self.terms <= MAX_TESTS, "the filter needs more tests than the limit of {MAX_TESTS}; {SHORTEN}");
        Ok(())
    }

    fn protocol(&mut self) -> Option<Primitive> {
        self.tokens.take(&[
            (&["ip"], Primitive::Version(4)),
            (&["ip6"], Primitive::Version(6)),
            (&["arp"], Primitive::Arp),
            (&["tcp"], Primitive::Protocol(Protocol::TCP)),
            (&["udp"], Primitive::Protocol(Protocol::UDP)),
            (&["icmp"], Primitive::Protocol(Protocol::ICMP)),
            (&["icmp6"], Primitive::Protocol(Protocol::ICMPV6)),
        ])
    }

    fn kind(&mut self) -> Option<Kind> {
        self.tokens.take(&[
            (&["host"], Kind::Host),
            (&["net"], Kind::Net),
            (&["port"], Kind::Port),
            (&["portrange"], Kind::PortRange),
        ])
    }

    fn word(&mut self) -> Result<&'a str> {
        const EXAMPLE: &str = "write it like \"tcp dst port 80 and host 192.0.2.1\"";
        let word = self.tokens.advance().ok_or_else(|| anyhow!("the filter ends too soon; {EXAMPLE}"))?;
        ensure!(
            !is_among(KEYWORDS, word) && !is_among("( ) /", word),
            "the filter cannot have {word:?} there; {EXAMPLE}"
        );
        Ok(word)
    }

    fn value(&mut self) -> Result<Expression> {
        let word = self.word()?;
        let Some(Qualifiers { protocol, side, kind }) = self.carried else {
            bail!(values::qualified(word).map_or_else(
                || format!("the filter cannot have {word:?}; {KNOWN}"),
                |remedy| format!("the filter does not say what {word:?} is; write \"{remedy}\""),
            ));
        };
        if matches!(kind, Kind::Host | Kind::Net) {
            return addresses(protocol, side, self.networks(word, kind)?);
        }
        let (low, high, usual) = values::ports(word, kind == Kind::PortRange)?;
        let ports = |protocol| Primitive::Ports { protocol, side, low, high };
        match protocol {
            None => Ok(ports(usual)),
            Some(Primitive::Protocol(given @ (Protocol::TCP | Protocol::UDP))) => Ok(ports(Some(given))),
            Some(other) => Err(mismatch(other, ports(usual))),
        }
        .map(Expression::Primitive)
    }

    /// What the value of `host` or `net` stands for, which begins with `word`.
    fn networks(&mut self, word: &str, kind: Kind) -> Result<Vec<Network>> {
        if let Some(look_up) = self.look_up.filter(|_| kind == Kind::Host && values::is_host_name(word)) {
            let found = look_up(word)?;
            ensure!(found.len() <= MAX_TESTS, "{word} has {} addresses, which is too many; {SHORTEN}", found.len());
            return Ok(found.into_iter().map(Network::from).collect());
        }
        Ok(vec![if self.tokens.skip("/") {
            let length = self.word()?;
            ensure!(kind == Kind::Net, "a prefix length needs net; write {:?}", format!("net {word}/{length}"));
            values::prefix(word, length)?
        } else if self.tokens.skip("mask") {
            ensure!(kind == Kind::Net, "a mask needs net; write it like \"net 192.0.2.0 mask 255.255.255.0\"");
            values::masked(word, self.word()?)?
        } else {
            values::address(word, kind == Kind::Net)?
        }])
    }
}

/// A test for any of these networks that `protocol` can have.
fn addresses(protocol: Option<Primitive>, side: Side, networks: Vec<Network>) -> Result<Expression> {
    let first = *networks.first().ok_or_else(|| anyhow!("a host in the filter has no address"))?;
    let fits = |network: &Network| match protocol {
        Some(Primitive::Arp) => network.version == 4,
        _ => protocol.is_none_or(|protocol| protocol == Primitive::Version(network.version)),
    };
    let tests =
        networks.into_iter().filter(fits).map(|network| Expression::Primitive(Primitive::Address(side, network)));
    match (protocol, tests.reduce(Expression::or)) {
        // An IPv4 address alone would match in ARP as well.
        (Some(only @ (Primitive::Arp | Primitive::Version(4))), Some(any)) => Ok(Expression::Primitive(only).and(any)),
        (_, Some(any)) => Ok(any),
        (_, None) => Err(mismatch(protocol.unwrap_or(Primitive::Arp), Primitive::Address(side, first))),
    }
}

fn mismatch(protocol: Primitive, primitive: Primitive) -> anyhow::Error {
    anyhow!("\"{protocol}\" cannot qualify \"{primitive}\"; leave it out, or put \"and\" between them")
}
