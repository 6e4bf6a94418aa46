//! Expectations about a report, such as `outcome=delivered`, and whether they hold.

mod judge;
mod parse;

use std::fmt;

pub use judge::{Checker, Finding, judge};
pub use parse::{MAX_FILE, parse_file};

use crate::report::Outcome;
use lasthop_model::Endpoint;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expectation {
    Outcome(Outcome),
    /// None expects that no cause is named.
    Cause(Option<&'static str>),
    /// A device, chain or namespace.
    Via(String),
    /// Without a port, any port will do.
    Backend(Endpoint),
}

impl fmt::Display for Expectation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Outcome(outcome) => write!(out, "outcome={outcome}"),
            Self::Cause(cause) => write!(out, "cause={}", cause.unwrap_or("none")),
            Self::Via(name) => write!(out, "via={name}"),
            Self::Backend(backend) => write!(out, "backend={backend}"),
        }
    }
}
