//! What an owner may look at in a route. A route has no comment, so it is known by its device, table and protocol.

use lasthop_model::{Facts, NetnsId, Route};

use super::Claim;
use crate::decoded_rule::routing_rule_priority;
use crate::journey::Trail;

/// A route that a lost packet took.
pub struct Routed<'a> {
    pub route: &'a Route,
    pub namespace: NetnsId,
    pub trail: &'a Trail<'a>,
    pub facts: &'a Facts,
}

impl<'a> Routed<'a> {
    /// Empty for a route that has none, such as a blackhole.
    pub fn device(&self) -> &'a str {
        self.route.device_name.as_deref().unwrap_or_default()
    }

    pub fn device_is(&self, names: &[&str]) -> bool {
        names.contains(&self.device())
    }

    /// Whether its device's name is `start` and then a number.
    pub fn device_is_numbered(&self, start: &str) -> bool {
        self.device().strip_prefix(start).is_some_and(|number| number.parse::<u32>().is_ok())
    }

    /// The priority of the policy rule that chose its table.
    pub fn rule_priority(&self) -> Option<u32> {
        routing_rule_priority(self.route.rule.as_ref()?)
    }
}

/// For an owner that writes no route.
pub(super) fn none(_: &Routed<'_>) -> Option<Claim> {
    None
}

/// Whether a name is `start` and then so many hexadecimal digits.
pub(super) fn is_hashed(name: &str, start: &str, digits: usize) -> bool {
    name.strip_prefix(start)
        .is_some_and(|hash| hash.len() == digits && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
