use std::fs;

use lasthop::model::Record;
use lasthop::report::Coverage;

use crate::support::{Recording, cli, every_recording, fixtures, recording, run};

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

#[test]
fn each_key_holds_of_what_happened_and_its_denial_does_not() {
    for (fixture, expectations) in [
        ("forward-policy", "rule=filter/FORWARD place=node-b owner=none answer=none outcome=dropped"),
        ("policy-other-port", "owner=kube-router owner=shop/client-egress owner=NetworkPolicy/shop/client-egress"),
        ("answer-503", "answer=503 answer=5xx answer=failed answer=http rule=none losses=0 via=flannel.1"),
        ("answer-503-repaired", "answer=ok answer=200 place=web"),
    ] {
        let file = fixtures().join(fixture).with_extension("hop");
        for expectation in expectations.split(' ') {
            assert_eq!(cli!("check", file, "--expect", expectation).status, 0, "{fixture} {expectation}");
            assert_eq!(
                cli!("check", file, "--expect", expectation.replace('=', "!=")).status,
                1,
                "{fixture} {expectation}"
            );
        }
    }
    let status = |fixture: &str, expectation: &str| cli!("check", recording(fixture), "--expect", expectation).status;
    assert_eq!(["time<5s", "time<0.001ms", "losses<1", "via!=eth9"].map(|one| status("healthy", one)), [0, 1, 0, 0]);
    assert_eq!(["time<5s", "losses>0", "outcome!=delivered"].map(|one| status("added-drop", one)), [1, 0, 0]);
    // One of its two backends answers.
    let half = fixtures().join("one-backend-of-two.hop");
    assert_eq!(
        ["outcome=delivered", "outcome!=delivered"].map(|one| cli!("check", half, "--expect", one).status),
        [1, 1]
    );
}

#[test]
fn nothing_is_denied_of_a_packet_whose_end_was_not_seen() {
    let status = |fixture: &str, expectation: &str| {
        cli!("check", fixtures().join(fixture).with_extension("hop"), "--expect", expectation).status
    };
    for fixture in ["silent-outside-host", "stuck-in-queue"] {
        assert_eq!(["outcome!=delivered", "outcome!=dropped", "losses=0"].map(|one| status(fixture, one)), [1; 3]);
    }
    assert_eq!(["answer!=fail", "answer!=50x", "answer!=404"].map(|one| status("answer-503", one)), [2, 2, 0]);
}

#[test]
fn what_update_writes_of_a_failed_lookup_holds() {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("a.hop");
    fs::copy(fixtures().join("lookup-misspelt.hop"), &copy).unwrap();
    assert_eq!([cli!("check", "--update", copy).status, cli!("check", copy).status], [0, 0]);
}

#[test]
fn json_and_junit_have_a_result_for_each_recording() {
    let folder = tempfile::tempdir().unwrap();
    let (xml, odd) = (folder.path().join("a.xml"), folder.path().join("<&\">\x1b.hop"));
    fs::copy(recording("added-drop"), &odd).unwrap();
    let ran =
        cli!("check", recording("healthy"), odd, "none.hop", "--expect", "outcome=delivered", "--json", "--junit", xml);
    let document: serde_json::Value = serde_json::from_str(&ran.out).unwrap();
    let holds: Vec<_> = document["results"].as_array().unwrap().iter().map(|one| one["holds"].as_bool()).collect();
    assert_eq!((ran.status, holds), (2, [true, false, false].map(Some).into()));
    assert_eq!(document["results"][1]["expectations"][0]["seen"], "dropped");
    let xml = fs::read_to_string(xml).unwrap();
    assert!(
        xml.contains(r#"tests="3" failures="1" errors="1""#) && xml.contains("&lt;&amp;&quot;&gt;\\x1b.hop"),
        "{xml}"
    );
    assert_eq!(cli!("check", "--junit", odd, recording("healthy"), "--expect", "outcome=delivered").status, 2);
    assert_eq!(fs::read(odd).unwrap(), fs::read(recording("added-drop")).unwrap());
}

#[test]
fn update_writes_what_holds_and_keeps_what_a_person_wrote() {
    let folder = tempfile::tempdir().unwrap();
    let (hop, expect) = (folder.path().join("a.hop"), folder.path().join("a.expect"));
    fs::copy(recording("added-drop"), &hop).unwrap();
    fs::write(&expect, "# why\r\nOutcome = delivered # was fine\r\nvia=cni0\r\nvia=v-web\r\n").unwrap();
    assert_eq!(cli!("check", "--update", hop).status, 0);
    assert_eq!(
        fs::read_to_string(&expect).unwrap(),
        "# why\noutcome=dropped # was fine\nvia=cni0\n# does not hold: via=v-web\n"
    );

    fs::write(&expect, "outcome=nonsense\n").unwrap();
    assert!(cli!("check", "--update", hop).err.contains("line 1"));
    assert_eq!(fs::read_to_string(&expect).unwrap(), "outcome=nonsense\n");

    fs::remove_file(&expect).unwrap();
    for (number, fixture) in every_recording().iter().enumerate().step_by(5) {
        fs::copy(fixture, folder.path().join(format!("{number}.hop"))).unwrap();
    }
    assert_eq!(cli!("check", "--update", folder.path()).status, 0);
    assert_eq!(
        fs::read_to_string(&expect).unwrap(),
        "outcome=dropped\ncause=rule-drop\nplace=node-b\nrule=filter/FORWARD\n"
    );
    let checked = cli!("check", folder.path());
    assert!(checked.status == 0, "{}{}", checked.out, checked.err);
}
