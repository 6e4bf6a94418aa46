use lasthop::diff::{Options, compare};
use lasthop::report::{Outcome, Report};

use crate::support::{Recording, cli, every_recording, recording};

#[test]
fn two_healthy_runs_are_equal_though_a_rule_has_moved() {
    assert_eq!(cli!("diff", "--strict", recording("healthy"), recording("healthy-again")).status, 0);
}

#[test]
fn an_added_drop_rule_is_named() {
    let found = cli!("diff", recording("healthy"), recording("added-drop"));
    assert_eq!(found.status, 1);
    assert!(found.out.lines().next().unwrap().contains("in node-b: the bad one meets filter FORWARD #1"));
    assert!(found.out.contains("added today \\x1b"));
}

#[test]
fn another_backend_counts_only_if_strict_or_if_it_fares_worse() {
    let both = Recording::read(&recording("two-backends")).report();
    let only = |backend: &str| {
        let flow = both.flows.iter().find(|flow| flow.backend.as_deref() == Some(backend));
        Report { flows: vec![flow.unwrap().clone()], ..both.clone() }
    };
    let (near, mut far) = (only("10.42.1.11:8080"), only("10.42.2.10:8080"));
    assert!(compare(&near, &far, Options::default()).is_equal());
    assert!(!compare(&near, &far, Options { strict: true }).is_equal());

    // The same backend's run is the one to compare with, if there is one.
    let mut detour = far.clone();
    detour.flows[0].packets[0].hops.last_mut().unwrap().namespace = "elsewhere".into();
    assert!(!compare(&both, &detour, Options::default()).is_equal());

    far.flows[0].verdict.outcome = Outcome::Dropped;
    assert!(!compare(&near, &far, Options::default()).is_equal());
}

#[test]
fn a_recording_equals_itself_unless_it_is_cut() {
    for path in every_recording() {
        let mut report = Recording::read(&path).report();
        assert_eq!(compare(&report, &report, Options { strict: true }).is_equal(), !report.flows.is_empty());
        report.coverage.incomplete = true;
        assert!(!compare(&report, &report, Options::default()).is_equal());
    }
}
