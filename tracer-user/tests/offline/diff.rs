use std::sync::{Arc, LazyLock};

use lasthop::diff::{Options, compare};
use lasthop::report::{Flow, Outcome, Report, Step};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::support::{Recording, cli, every_recording, recording};

static REPORTS: LazyLock<Vec<Report>> =
    LazyLock::new(|| every_recording().iter().map(|path| Recording::read(path).report()).collect());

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
fn every_recording_equals_itself_unless_it_has_gaps() {
    for (path, report) in every_recording().iter().zip(&*REPORTS) {
        let whole = !report.flows.is_empty() && !report.coverage.has_gaps();
        let ran = cli!("diff", "--strict", path, path);
        let headline = if whole { "✓ Same path" } else { "? The paths cannot be compared" };
        assert!(ran.out.starts_with(headline) && ran.status == i32::from(!whole), "{}: {ran:?}", path.display());

        let mut cut = report.clone();
        cut.coverage.incomplete = true;
        assert!(!compare(&cut, &cut, Options::default()).is_equal());
    }
}

/// One report of flows from any of the recordings. Most go to one Service, by very different paths.
fn mixture(picks: &[Index]) -> Report {
    let all: Vec<&Flow> = REPORTS.iter().flat_map(|report| &report.flows).collect();
    let flows = picks.iter().map(|pick| (*pick.get(&all)).clone()).collect();
    Report { flows, coverage: Default::default(), ..REPORTS[0].clone() }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 16,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_flows_equal_themselves_in_any_order(picks in prop::collection::vec(any::<Index>(), 1..300), strict: bool) {
        let good = mixture(&picks);
        let reversed = Report { flows: good.flows.iter().rev().cloned().collect(), ..good.clone() };
        prop_assert!(compare(&good, &good, Options { strict }).is_equal(), "in the same order");
        prop_assert!(compare(&good, &reversed, Options { strict }).is_equal(), "in reverse");
    }

    #[test]
    fn one_changed_rule_among_many_flows_is_found(
        picks in prop::collection::vec(any::<Index>(), 20..100),
        (flow, hop) in any::<(Index, Index)>(),
    ) {
        let good = mixture(&picks);
        let rules = |flow: &Flow| -> Vec<usize> {
            let hops = flow.packets.first().map_or(&[][..], |packet| &packet.hops);
            let in_filter = |step: &Step| matches!(step, Step::Rule { rule } if !rule.rule.policy && rule.rule.table == "filter");
            (0..hops.len()).filter(|&hop| in_filter(&hops[hop].step)).collect()
        };
        let with_rules: Vec<usize> = (0..good.flows.len()).filter(|&flow| !rules(&good.flows[flow]).is_empty()).collect();
        let (mut bad, flow) = (good.clone(), *flow.get(&with_rules));
        let hop = *hop.get(&rules(&good.flows[flow]));
        if let Step::Rule { rule } = &mut bad.flows[flow].packets[0].hops[hop].step {
            Arc::make_mut(rule).rule.text.push_str(" changed");
        }
        let comparison = compare(&good, &bad, Options { strict: true });
        let differing: Vec<usize> = (0..comparison.pairs.len()).filter(|&pair| !comparison.pairs[pair].is_equal()).collect();
        prop_assert_eq!(differing, [flow]);
    }
}

#[test]
fn json_says_where_the_paths_part() {
    let document = |bad: &str| {
        let ran = cli!("diff", "-o", "json", recording("healthy"), recording(bad));
        (ran.status, serde_json::from_str::<serde_json::Value>(&ran.out).unwrap())
    };
    let (status, same) = document("healthy-again");
    assert!(status == 0 && same["equal"] == true && same["differences"] == serde_json::json!([]), "{same}");
    let (status, other) = document("added-drop");
    let difference = &other["differences"][0];
    assert!(status == 1 && other["equal"] == false && difference["bad"]["verdict"]["cause"] == "rule-drop", "{other}");
    assert_eq!(difference["parting"]["bad_rule"]["chain"], "FORWARD");
}
