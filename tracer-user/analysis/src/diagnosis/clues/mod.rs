//! Facts that bear on a loss, whether or not a check names its cause.
//!
//! A clue states what was seen or read, and names no cause. So it may be given for a fault that nobody foresaw.

mod answerers;
mod cgroups;
mod ipsec;
mod ipsec_miss;
mod ipvs;
mod links;
mod looping;
mod nat;
mod neighbours;
mod netfilter;
mod other_routes;
mod proxy_arp;
mod replies;
mod routing;
mod sockets;
mod tunnels;
mod vlans;
mod wireguard;

pub(crate) use ipsec::escaped_by_snat;
pub use ipsec::policies as ipsec_policies;
pub(crate) use ipvs::port_reused as ipvs_port_reused;
pub(crate) use links::came_by_a_loose_veth;
pub(crate) use nat::diverted;
pub use nat::missed_snat;
pub(crate) use netfilter::only_bridged;
pub(crate) use other_routes::lookups;
pub use other_routes::{passed_over, passed_over_on_the_way};
pub(crate) use replies::by_another_way;
pub use replies::unanswered_datagram;
pub(crate) use routing::{adverts_ignored, misrouted_to_the_firewall};

use super::{Case, Diagnosis};

type Clue = for<'a> fn(&Case<'a>) -> Option<Diagnosis<'a>>;

const CLUES: &[Clue] = &[
    looping::routing_loop,
    looping::out_of_hops,
    replies::from_another_address,
    replies::by_another_way,
    replies::ping_ignored,
    netfilter::queued,
    netfilter::untracked,
    netfilter::target_failed,
    netfilter::before_ip,
    netfilter::reverse_path,
    netfilter::two_backends,
    netfilter::bridged,
    netfilter::request_unseen,
    cgroups::filtered,
    sockets::full,
    sockets::behind_a_service,
    ipvs::not_sent_on,
    ipvs::forgotten,
    ipvs::draining_backend,
    tunnels::never_wrapped,
    tunnels::not_unwrapped,
    wireguard::no_peer,
    routing::source_refused,
    routing::loopback_source,
    ipsec::in_the_way,
    ipsec::not_decrypted,
    ipsec::escaped_by_snat,
    ipsec_miss::nearest_policy,
    routing::sent_away,
    routing::address_held_twice,
    links::broken,
    links::last_device_down,
    neighbours::silent,
    vlans::mismatch,
    answerers::unexpected,
    neighbours::wrong_mac,
    neighbours::wrong_port,
    proxy_arp::declined,
    links::bridge_refused,
    nat::service_rule_skipped,
    nat::shadowing_dnat,
    nat::missed_dnat,
];

/// Each clue that applies. A clue that explains more than the kernel's drop reason also has a summary: a clause that
/// can follow `Dropped in NAMESPACE:`.
pub fn clues<'a>(case: &Case<'a>) -> impl Iterator<Item = Diagnosis<'a>> {
    CLUES.iter().filter_map(|clue| clue(case))
}

/// Whether an earlier namespace is known to have sent the packet the wrong way.
pub fn went_astray_earlier(case: &Case<'_>) -> bool {
    let by_nat = || nat::unreached_service(case).map(|node| node.namespace);
    routing::misrouted(case).map(|turn| turn.0).or_else(by_nat).is_some_and(|namespace| namespace != case.here())
}

/// A clue whose one fact explains the loss, and so is also its summary.
fn decisive_clue<'a>(fact: String, next: impl IntoIterator<Item = String>) -> Option<Diagnosis<'a>> {
    Some(Diagnosis { summary: fact.clone(), ..clue([fact], next)? })
}

/// A clue with this evidence and these commands. None if there is no evidence.
fn clue<'a>(
    evidence: impl IntoIterator<Item = String>,
    next: impl IntoIterator<Item = String>,
) -> Option<Diagnosis<'a>> {
    let evidence: Vec<String> = evidence.into_iter().collect();
    (!evidence.is_empty()).then(|| Diagnosis { evidence, next: next.into_iter().collect(), ..Diagnosis::default() })
}
