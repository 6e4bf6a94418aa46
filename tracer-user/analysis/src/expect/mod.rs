//! Expectations about a report, such as `outcome=delivered`, and whether they hold.

mod checked;
mod judge;
mod parse;
mod shown;
mod targets;
mod update;

use std::fmt;

pub use checked::{Checked, Mark};
pub use judge::{Checker, Finding, judge};
pub use parse::{MAX_FILE, parse_file};
pub use targets::{Listed, MAX_TARGETS, MAX_TARGETS_FILE, parse_targets};
pub use update::{lines_to_check, updated};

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
    /// The deciding rule's `TABLE/CHAIN`, or `none`.
    Rule(String),
    /// The namespace or the device at which the packet ended.
    Place(String),
    /// A program, an object that it wrote the deciding rule for, or `none`.
    Owner(String),
    /// `ok`, `failed`, `none`, a kind of answer, or its code, such as `200`, `2xx` or `NXDOMAIN`.
    Answer(String),
    /// How many packets were lost in all.
    Losses(Relation, u64),
    /// How many microseconds each request took.
    Time(Relation, u64),
    Not(Box<Expectation>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Less,
    AtMost,
    Equal,
    AtLeast,
    More,
}

impl Relation {
    fn holds(self, seen: u64, expected: u64) -> bool {
        match self {
            Self::Less => seen < expected,
            Self::AtMost => seen <= expected,
            Self::Equal => seen == expected,
            Self::AtLeast => seen >= expected,
            Self::More => seen > expected,
        }
    }

    fn symbol(self) -> &'static str {
        match self {
            Self::Less => "<",
            Self::AtMost => "<=",
            Self::Equal => "=",
            Self::AtLeast => ">=",
            Self::More => ">",
        }
    }
}

impl Expectation {
    /// What it affirms, or with `!=` denies.
    fn subject(&self) -> &Self {
        if let Self::Not(denied) = self { denied } else { self }
    }

    /// Whether it can be judged only of flows that have their hops.
    pub fn needs_hops(&self) -> bool {
        matches!(self.subject(), Self::Via(_) | Self::Losses(..))
    }
}

impl fmt::Display for Expectation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Outcome(outcome) => write!(out, "outcome={outcome}"),
            Self::Cause(cause) => write!(out, "cause={}", cause.unwrap_or("none")),
            Self::Via(name) => write!(out, "via={name}"),
            Self::Backend(backend) => write!(out, "backend={backend}"),
            Self::Rule(rule) => write!(out, "rule={rule}"),
            Self::Place(place) => write!(out, "place={place}"),
            Self::Owner(owner) => write!(out, "owner={owner}"),
            Self::Answer(answer) => write!(out, "answer={answer}"),
            Self::Losses(relation, count) => write!(out, "losses{}{count}", relation.symbol()),
            Self::Time(relation, micros) => write!(out, "time{}{}ms", relation.symbol(), *micros as f64 / 1e3),
            Self::Not(denied) => out.write_str(&denied.to_string().replacen('=', "!=", 1)),
        }
    }
}
