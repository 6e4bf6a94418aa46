//! The filter of `watch` and `top`: the everyday part of tcpdump's language, with marks and devices besides.
//!
//! A filter is parsed once, and compiled for the probes. It displays in a full form, with no qualifier left out and no
//! name, that both lasthop and tcpdump read back to the same meaning unless it has a mark or a device.

mod arithmetic;
mod ends;
mod expression;
mod parser;
mod phrases;
mod program;
mod tokens;
mod values;

use std::fmt;

use anyhow::{Result, ensure};
use lasthop_model::{IfIndex, Ip, NetnsId};
use tracer_common::filter::{MAX_TESTS, Test};
use tracer_common::matching;

use self::arithmetic::Header;
use self::expression::{Expression, Primitive};
pub use self::parser::Lookup;

const MAX_LENGTH: usize = 8192;

/// A parsed filter. The default filter matches every packet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    expression: Option<Expression>,
    program: Vec<Test>,
}

impl Filter {
    /// The words are joined first, so it does not matter how the filter was quoted. A host's name is refused.
    pub fn parse(words: &[String]) -> Result<Self> {
        Self::parse_with(words, None)
    }

    /// As [`Self::parse`]. With `look_up`, a host may be given by its name.
    pub fn parse_with(words: &[String], look_up: Option<Lookup<'_>>) -> Result<Self> {
        let text = words.join(" ");
        ensure!(text.len() <= MAX_LENGTH, "the filter is longer than {MAX_LENGTH} bytes; {}", parser::SHORTEN);
        Self::new(parser::parse(&tokens::split(&text), look_up)?)
    }

    fn new(expression: Option<Expression>) -> Result<Self> {
        let tests = expression.as_ref().map_or(0, program::length);
        ensure!(
            tests <= MAX_TESTS,
            "the filter needs {tests} tests, and the limit is {MAX_TESTS}; {}",
            parser::SHORTEN
        );
        Ok(Self { program: expression.as_ref().map(program::compile).unwrap_or_default(), expression })
    }

    /// Takes the packets that are at any of these devices of one namespace, came in by one, or are routed to one.
    pub fn on_devices(namespace: NetnsId, devices: &[(&str, IfIndex)]) -> Result<Self> {
        let each = devices.iter().map(|(name, index)| phrases::device(name, namespace.0, index.0));
        Self::new(each.reduce(Expression::or))
    }

    /// Takes the packets that both take.
    pub fn and(self, other: Self) -> Result<Self> {
        Self::new(self.expression.into_iter().chain(other.expression).reduce(Expression::and))
    }

    /// Whether the filter's text was empty. Such a filter matches every packet.
    pub fn is_empty(&self) -> bool {
        self.expression.is_none()
    }

    /// Whether a packet with this header matches. It counts as matching if that depends on more than its addresses,
    /// its protocol and its ports.
    pub fn matches(&self, ip: &Ip) -> bool {
        self.is_empty() || matching::matches(&self.program, &ends::Ends(ip))
    }

    /// Whether it asks for ARP by name. If not, ARP opens no flow, although its addresses may match.
    pub fn asks_for_arp(&self) -> bool {
        self.asks_for(|part| match part {
            Expression::Comparison(comparison) => {
                let mut headers = Vec::new();
                comparison.left.add_headers(&mut headers);
                headers.contains(&Header::Arp)
            }
            part => *part == Expression::Primitive(Primitive::Arp),
        })
    }

    /// Whether it asks for multicasts or broadcasts, by a keyword, a protocol or an address.
    pub fn asks_for_groups(&self) -> bool {
        self.asks_for_arp()
            || self.asks_for(|part| match part {
                Expression::Primitive(Primitive::Address(_, network)) => network.is_of_groups(),
                part => matches!(part, Expression::Phrase { for_groups: true, .. }),
            })
    }

    fn asks_for(&self, test: impl Fn(&Expression) -> bool) -> bool {
        self.expression.as_ref().is_some_and(|expression| expression.has(true, &test))
    }

    /// The filter compiled for the probes. It has at most [`MAX_TESTS`] tests.
    pub fn program(&self) -> Vec<Test> {
        self.program.clone()
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.expression.as_ref().map_or(Ok(()), |expression| expression.fmt(out))
    }
}

#[cfg(test)]
mod tests;
