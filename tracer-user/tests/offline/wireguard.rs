//! WireGuard's recorded drop, with other peers than it had.

use lasthop::report::Verdict;
use lasthop_model::{Answer, WireGuardPeer};

use crate::support::verdict_with;

fn with_peer(allowed: &str, endpoint: Option<&str>, alone: bool) -> Verdict {
    let endpoint = endpoint.map(|endpoint| endpoint.parse().unwrap());
    let peer = WireGuardPeer { endpoint, allowed: allowed.parse().unwrap(), alone };
    verdict_with("wireguard-not-allowed", |_, answer| {
        if let Some(Answer::WireGuardPeerFor(recorded)) = answer {
            *recorded = Some(peer.clone());
        }
    })
}

#[test]
fn a_peer_for_a_distant_network_is_named_only_if_there_is_no_other() {
    let is_named = |allowed, alone| {
        with_peer(allowed, Some("192.0.2.2:51820"), alone).evidence.iter().any(|line| line.starts_with("nearest peer"))
    };
    assert!(is_named("10.42.3.0/24", false));
    assert!(is_named("172.16.0.0/24", true));
    assert!(!is_named("172.16.0.0/24", false));
}

#[test]
fn a_peer_that_has_the_address_is_blamed_only_if_it_lacks_an_endpoint() {
    assert!(with_peer("10.42.2.0/24", None, true).summary.ends_with("have 10.42.2.0/24 has no endpoint yet"));
    let mended_since = with_peer("10.42.2.0/24", Some("192.0.2.2:51820"), true);
    assert!(mended_since.summary.contains("the SYN got no further"), "{}", mended_since.summary);
}
