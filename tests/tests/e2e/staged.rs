//! The tests that each scenario gives.

use std::env;
use std::path::PathBuf;

use tests::lab::Disguise;
use tests::scenario::Scenario;
use tests::scenarios;

use crate::harness::{REPEATED, Test};

/// The scenarios whose cause `top` cannot name. `docs/top.md` gives the reasons.
const NOT_FOR_TOP: &[&str] = &[
    "no-service-rule",
    "ipvs-never-synced",
    "ping-cluster-ip",
    "adverts-ignored",
    "no-default-route",
    "main-rule-lost",
    "conntrack-stale",
    "conntrack-race",
    "service-host-in-a-script",
];

pub fn all() -> Vec<Test> {
    let fixtures = env::var_os("LASTHOP_FIXTURES").map(PathBuf::from);
    let first_seed: u64 = env::var("LASTHOP_SEED").map_or(0, |seed| seed.parse().expect("LASTHOP_SEED is a number"));
    let mut tests = Vec::new();
    for (seed, scenario) in (first_seed..).zip(scenarios::all()) {
        let Scenario { name, guest_only, .. } = scenario;
        // A guest is slow, so what does not depend on the kernel is done there only if it cannot be done natively.
        let once = |test: Test| if guest_only { test.guest_only() } else { test.native_only() };

        let real = scenario.clone();
        tests.push(once(Test::new(format!("real::{name}"), move || real.prove())));

        let (traced, folder) = (scenario.clone(), fixtures.clone());
        let test = Test::new(format!("scenario::{name}"), move || traced.test(Disguise::default(), folder.as_deref()));
        let is_left_out = !scenario.repeated_in_ci_guest && env::var_os(REPEATED).is_some();
        tests.push(if guest_only || is_left_out { once(test) } else { test });

        if let Some(routed) = scenario.routed().filter(|_| !guest_only) {
            let test = move || routed.test(Disguise::default(), None);
            tests.push(Test::new(format!("routed::{name}"), test).native_only());
        }

        if let Some(cause) = scenario.cause().filter(|_| !NOT_FOR_TOP.contains(&name)) {
            let counted = scenario.clone();
            let test =
                Test::new(format!("tripwire::{name}"), move || counted.test_top(Disguise::from_seed(seed), cause));
            // CI's guests run only those that it names.
            tests.push(if guest_only && env::var_os(REPEATED).is_none() { test.guest_only() } else { test });
        }

        if !guest_only && scenario.twin().is_some() {
            let disguised = move || scenario.test(Disguise::from_seed(seed), None);
            tests.push(Test::new(format!("disguised::{name}"), disguised).native_only());
        }
    }
    tests
}
