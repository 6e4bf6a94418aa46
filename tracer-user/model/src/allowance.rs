//! What a policy's rules would have let pass.

use serde::{Deserialize, Serialize};

use super::{Protocol, RuleMatch};

/// A rule that would have kept a packet from being dropped, had it matched.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowance {
    pub rule: RuleMatch,
    pub unmet: Vec<Unmet>,
}

/// A condition of a rule that a packet did not meet, or is not known to have met.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unmet {
    pub wanted: Wanted,
    /// With the packet's value, if it can be put in words: `source 192.0.2.7 is not in set friends`.
    pub failed: Option<String>,
}

/// What a condition asks for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Wanted {
    /// Another source address.
    Source,
    /// Another destination address.
    Destination,
    /// A destination port in one of these inclusive ranges.
    Ports(Vec<(u16, u16)>),
    Protocol(Protocol),
    Other,
}
