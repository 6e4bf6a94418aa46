//! Owners, on the rules that kube-proxy and the portmap plugin wrote.

use lasthop_analysis::journey::Journey;
use lasthop_analysis::owners::{self, Ownership, Role, portmap};
use lasthop_model::{Facts, Lack, Record, Sighting};

use crate::support::{Recording, fixtures};

/// The owner of the rule that a fixture's verdict blames.
fn owner_of_deciding_rule(fixture: &str) -> Option<Ownership> {
    let recording = Recording::read(&fixtures().join(fixture).with_extension("hop"));
    let deciding = recording.report().leading_flow().unwrap().verdict.deciding_rule.clone().unwrap().matched;
    let sighting = |record| if let Record::Sighting(sighting) = record { Some(sighting) } else { None };
    let sightings: Vec<Sighting> = recording.records.into_iter().filter_map(sighting).collect();
    let journey = Journey::new(&sightings);
    let mut all = journey.trails.iter().flat_map(|trail| trail.sightings.iter().map(move |one| (trail, *one)));
    let (trail, sighting) = all.find(|(_, one)| one.rule() == Some(&deciding)).unwrap();
    owners::of(trail, sighting, &Facts::default())
}

#[test]
fn portmap_names_the_container_from_the_jump_to_its_chain() {
    let ownership = owner_of_deciding_rule("stale-hostport").unwrap();
    let id = "cba06b5736faf67e54b07b561eae94395e774c517a7d910a54369e1263ccfbd4";
    assert_eq!(ownership.to_string(), format!("portmap wrote the rule for container {id}"));
    let fix = ownership.claim.fix.unwrap();
    assert_eq!((fix.advice, fix.commands), (portmap::STALE_RULE_FIX, vec![format!("crictl inspectp {id}")]));
}

#[test]
fn kube_proxy_names_the_service_in_each_mode() {
    for (fixture, role, service) in [
        ("no-endpoints", Role::NoEndpoints(Lack::Endpoints), Some("shop/empty")),
        ("nftables-no-endpoints", Role::NoEndpoints(Lack::Endpoints), Some("shop/empty")),
        ("nftables-map-drop", Role::NoEndpoints(Lack::LocalEndpoints), Some("shop/edge")),
        ("stale-endpoint", Role::Endpoint, Some("shop/web")),
        ("nftables-unknown-service", Role::UnknownServicePort, None),
        ("ipvs-wrong-port", Role::UnknownServicePort, None),
        ("conntrack-invalid", Role::Other, None),
    ] {
        let Ownership { program, claim } = owner_of_deciding_rule(fixture).unwrap();
        let named = claim.objects.first().map(|object| &*object.name);
        assert_eq!((program, claim.role, named), ("kube-proxy", role, service), "{fixture}");
        assert_eq!(claim.fix.is_some(), service.is_some(), "{fixture}");
    }
}

#[test]
fn another_programs_rule_has_no_owner() {
    assert_eq!(owner_of_deciding_rule("untracked-reply-dropped"), None);
}
