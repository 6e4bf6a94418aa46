//! One check for each cause.

use super::Check;

macro_rules! checks {
    ($($name:ident),* $(,)?) => {
        /// Where several fit, the earlier one explains more.
        pub const CHECKS: &[Check] = &[$($name::CHECK),*];
    };
}

mod accept_queue_full;
mod bad_checksum;
mod bridge_nat_bypassed;
mod conntrack_full;
mod conntrack_invalid;
mod conntrack_race;
mod conntrack_stale;
mod forwarding_off;
mod hairpin_off;
mod ipvs_no_backend;
mod ipvs_stale_connection;
mod mtu;
mod neighbour_unreachable;
mod no_endpoints;
mod no_listener;
mod no_local_endpoints;
mod no_route;
mod no_service_rule;
mod not_a_service_port;
mod overlay_route_missing;
mod ovs_drop;
mod policy_drop;
mod qdisc_drop;
mod rp_filter;
mod rule_drop;
mod snat_exhausted;
mod stale_dnat;
mod tc_drop;
mod tunnel_mismatch;
mod tunnel_no_peer;
mod xdp_drop;

pub use neighbour_unreachable::silent_neighbour;
pub use no_route::dead_end;
pub use stale_dnat::add_shadowed;

/// Whether the evidence for this cause shows the rule that most nearly accepted the packet.
pub fn shows_near_miss(cause: &str) -> bool {
    [policy_drop::CHECK.id, rule_drop::CHECK.id].contains(&cause)
}

/// Whether this cause lies in a tunnel's settings, which whoever routes into the tunnel has made.
pub fn is_about_a_tunnel(cause: &str) -> bool {
    [tunnel_no_peer::CHECK.id, tunnel_mismatch::CHECK.id].contains(&cause)
}

/// Whether the check for this cause rests on what the packet did not pass, or on the flow's other packets.
pub fn needs_the_whole_way(cause: &str) -> bool {
    [
        bridge_nat_bypassed::CHECK.id,
        conntrack_race::CHECK.id,
        conntrack_stale::CHECK.id,
        ipvs_stale_connection::CHECK.id,
        no_service_rule::CHECK.id,
        not_a_service_port::CHECK.id,
        overlay_route_missing::CHECK.id,
        snat_exhausted::CHECK.id,
    ]
    .contains(&cause)
}

/// Whether a wrong route can be behind this cause.
pub fn may_be_about_a_route(cause: &str) -> bool {
    [no_route::CHECK.id, neighbour_unreachable::CHECK.id].contains(&cause)
}

checks![
    ipvs_stale_connection,
    conntrack_invalid,
    no_endpoints,
    no_local_endpoints,
    ipvs_no_backend,
    no_service_rule,
    not_a_service_port,
    overlay_route_missing,
    policy_drop,
    rule_drop,
    conntrack_full,
    conntrack_race,
    snat_exhausted,
    conntrack_stale,
    stale_dnat,
    neighbour_unreachable,
    bridge_nat_bypassed,
    no_listener,
    accept_queue_full,
    forwarding_off,
    rp_filter,
    no_route,
    hairpin_off,
    tunnel_no_peer,
    tunnel_mismatch,
    mtu,
    xdp_drop,
    tc_drop,
    qdisc_drop,
    ovs_drop,
    bad_checksum,
];
