use std::fs;

use lasthop::model::Record;
use lasthop::report::Coverage;

use crate::support::{Recording, cli, fixtures, recording, run};

#[test]
fn every_fixture_meets_its_expectations() {
    let checked = cli!("check", fixtures());
    assert!(checked.status == 0, "{}{}", checked.out, checked.err);
}

#[test]
fn a_miss_says_what_was_expected_and_seen() {
    let healthy = recording("healthy");
    let holding = "outcome=delivered,cause=none,via=flannel.1,via=node-b,via=KUBE-SERVICES,backend=10.42.2.10";
    assert_eq!(cli!("check", healthy, "--expect", holding).status, 0);
    let missed = cli!("check", healthy, "--expect", "outcome=dropped", "backend=10.42.2.10:80");
    assert_eq!(missed.status, 1);
    assert!(missed.out.contains("expected outcome=dropped, saw delivered"));
    assert!(missed.out.contains("expected backend=10.42.2.10:80, saw 10.42.2.10:8080"));
}

#[test]
fn a_device_that_was_only_routed_to_was_not_passed() {
    assert_eq!(cli!("check", recording("added-drop"), "--expect", "via=v-web").status, 1);
}

#[test]
fn delivered_means_every_flow() {
    assert_eq!(cli!("check", recording("watch"), "--expect", "outcome=delivered").status, 1);
}

#[test]
fn nothing_holds_of_an_incomplete_recording() {
    let bytes = fs::read(recording("healthy")).unwrap();
    assert_eq!(run(&[&"check", &"-", &"--expect", &"via=cni0"], &bytes[..bytes.len() - 1]).status, 1);
}

#[test]
fn nothing_is_asserted_or_called_equal_if_flows_were_shed_or_events_lost() {
    let folder = tempfile::tempdir().unwrap();
    let (whole, gappy) = (recording("healthy"), folder.path().join("gappy.hop"));
    for (gap, reason) in [(Record::Blind(Coverage::shed_note(7)), "shed 7 flows"), (Record::Lost(1), "lost 1 event")] {
        let mut with_gap = Recording::read(&whole);
        with_gap.records.insert(with_gap.records.len() - 1, gap);
        with_gap.write(&gappy);
        let checked = cli!("check", gappy, "--expect", "outcome=delivered");
        for ran in [checked, cli!("diff", whole, gappy), cli!("diff", gappy, whole)] {
            assert!(ran.status == 1 && ran.out.contains(reason) && ran.out.contains("what was not seen"), "{ran:?}");
        }
    }
}

#[test]
fn a_folder_passes_only_if_every_pair_is_there_and_holds() {
    let folder = tempfile::tempdir().unwrap();
    let (path, check) = (|name: &str| folder.path().join(name), || cli!("check", folder.path()));
    assert_eq!(check().status, 2);
    fs::copy(recording("added-drop"), path("v1.2.hop")).unwrap();
    assert!(check().err.contains("v1.2.expect"));
    fs::write(path("v1.2.expect"), "\u{feff}Outcome=Dropped\r\n\r\ncause=rule-drop\r\n").unwrap();
    assert_eq!(check().status, 0);
    fs::write(path("gone.expect"), "outcome=delivered").unwrap();
    assert!(check().status == 2 && check().err.contains("gone.hop does not exist"));
    fs::copy(recording("no-listener"), path("gone.hop")).unwrap();
    assert!(check().status == 1 && check().out.contains("1 passed, 1 failed"));
}
