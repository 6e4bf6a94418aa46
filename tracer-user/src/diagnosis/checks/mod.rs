//! One check for each cause.

use super::Check;

macro_rules! checks {
    ($($name:ident),* $(,)?) => {
        /// Where several fit, the earlier one explains more.
        pub const CHECKS: &[Check] = &[$($name::CHECK),*];
    };
}

mod ipvs_no_backend;
mod neighbour_unreachable;
mod no_endpoints;
mod no_listener;
mod policy_drop;
mod rule_drop;
mod stale_dnat;

checks![no_endpoints, ipvs_no_backend, policy_drop, rule_drop, stale_dnat, neighbour_unreachable, no_listener];
