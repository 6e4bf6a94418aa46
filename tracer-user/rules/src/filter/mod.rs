//! `watch`'s filter: the everyday part of tcpdump's language.
//!
//! A filter is parsed once. It can then be tried on a packet's headers, or compiled for the probes. It displays in a
//! full form, with no qualifier left out, that both lasthop and tcpdump read back to the same meaning.

mod expression;
mod parser;
mod program;
mod tokens;
mod values;

use std::fmt;

use anyhow::{Result, ensure};
use expression::Expression;
use tracer_common::filter::{MAX_TESTS, Test};

use lasthop_model::Ip;

const MAX_LENGTH: usize = 8192;

/// A parsed filter. The default filter matches every packet.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter(Option<Expression>);

impl Filter {
    /// The words are joined first, so it does not matter how the filter was quoted.
    pub fn parse(words: &[String]) -> Result<Self> {
        let text = words.join(" ");
        ensure!(text.len() <= MAX_LENGTH, "the filter is longer than {MAX_LENGTH} bytes; {}", parser::SHORTEN);
        let filter = Self(parser::parse(&tokens::split(&text))?);
        let tests = filter.0.as_ref().map_or(0, program::length);
        ensure!(
            tests <= MAX_TESTS,
            "the filter needs {tests} tests, and the limit is {MAX_TESTS}; {}",
            parser::SHORTEN
        );
        Ok(filter)
    }

    /// Whether the filter's text was empty. Such a filter matches every packet.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn matches(&self, ip: &Ip) -> bool {
        self.0.as_ref().is_none_or(|expression| expression.matches(ip))
    }

    /// The filter compiled for the probes. It has at most [`MAX_TESTS`] tests.
    pub fn program(&self) -> Vec<Test> {
        self.0.as_ref().map(program::compile).unwrap_or_default()
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_ref().map_or(Ok(()), |expression| expression.fmt(out))
    }
}

#[cfg(test)]
mod tests;
