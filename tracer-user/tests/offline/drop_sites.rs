//! The table of drop sites, against the drops that real kernels reported.

use std::collections::BTreeMap;

use lasthop_model::{Discard, DropSite};

use crate::support::{Recording, every_recording};

/// Where the packet is dropped, for each cause that has one such place.
const SITES: [(&str, DropSite); 14] = [
    ("bad-checksum", DropSite::BadChecksum),
    ("conntrack-full", DropSite::Netfilter),
    ("conntrack-race", DropSite::NfReinject),
    ("forwarding-off", DropSite::NotForwarding),
    ("mtu", DropSite::TooBig),
    ("neighbour-unreachable", DropSite::NeighbourFailed),
    ("no-listener", DropSite::NoSocket),
    ("no-route", DropSite::RejectRoute),
    ("ovs-drop", DropSite::OpenVswitch),
    ("policy-drop", DropSite::Netfilter),
    ("qdisc-drop", DropSite::Qdisc),
    ("rule-drop", DropSite::Netfilter),
    ("stale-dnat", DropSite::NeighbourFailed),
    ("xdp-drop", DropSite::Xdp),
];

#[test]
fn the_drop_in_each_verdict_is_at_a_site_that_fits_its_cause() {
    let mut seen = BTreeMap::new();
    for path in every_recording() {
        for verdict in Recording::read(&path).report().flows.into_iter().map(|flow| flow.verdict) {
            let discard = Discard { reason: verdict.place.reason, function: verdict.place.function };
            if discard == Discard::default() {
                continue;
            }
            let sites: Vec<DropSite> = DropSite::ALL.iter().copied().filter(|site| discard.is_at(*site)).collect();
            assert!(!sites.is_empty(), "{}: the table lacks {discard:?}", path.display());
            if let Some((cause, site)) = SITES.iter().find(|row| verdict.cause.as_deref() == Some(row.0)) {
                // IPVS routes a packet and tests its size by itself.
                if ["mtu", "no-route"].contains(cause) && sites == [DropSite::IpvsTransmit] {
                    continue;
                }
                assert!(sites.contains(site), "{}: {discard:?} is at {sites:?}", path.display());
                seen.insert(cause, site);
            }
        }
    }
    assert_eq!(seen.len(), SITES.len(), "only these have a recorded drop: {seen:?}");
}
