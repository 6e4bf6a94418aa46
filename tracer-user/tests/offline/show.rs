use std::fs::{self, File};
use std::io::Write;
use std::process::{Command, Stdio};

use lasthop::model::Record;
use lasthop::recording::{Ending, Reader};
use lasthop::report::{Outcome, Report};
use lasthop::view::{fold, safe};

use crate::support::{Recording, cli, every_recording, recording, run};

#[test]
fn a_recording_of_format_1_opens_whole() {
    let mut reader = Reader::new(File::open(recording("format-1")).unwrap()).unwrap();
    let records: Vec<Record> = reader.by_ref().map(Result::unwrap).collect();
    assert_eq!(reader.ending(), Ending::Whole);
    let count = |kind: fn(&Record) -> bool| records.iter().filter(|record| kind(record)).count();
    // A record that is no longer understood is skipped, so only its number shows it.
    let (sightings, facts) = (count(|r| matches!(r, Record::Sighting(_))), count(|r| matches!(r, Record::Fact(_))));
    assert_eq!((records.len(), sightings, facts), (625, 604, 16));
    let report = Recording::read(&recording("format-1")).report();
    assert_eq!((report.flows[0].verdict.outcome, report.coverage.lost_events), (Outcome::Delivered, 0));
}

#[test]
fn a_path_folds_to_the_hops_that_decide_it() {
    let flow = &Recording::read(&recording("added-drop")).report().flows[0];
    let lines = fold::folded(flow, flow.shown_packet().unwrap());
    let sign = |line: &fold::Line| line.sign.map_or("", |sign| sign.symbol());
    let lines: Vec<String> =
        lines.iter().map(|line| format!("{}: {}{}", line.namespace, line.text, sign(line))).collect();
    let expected = [
        "client: sent by lasthop, out by eth0",
        "node-a: v-client → cni0",
        "node-a: nat PREROUTING → KUBE-SERVICES #2 → KUBE-SVC-67NZLRHBNDSAWJRO #2 → KUBE-SEP-N762EGPLIJ6QCXPK #2",
        "node-a: DNAT 10.43.0.80:80 → 10.42.2.10:8080",
        "node-a: route 10.42.2.0/24 via 10.42.2.0 dev flannel.1",
        "node-a: vxlan 1, 192.0.2.1 → 192.0.2.2:8472, out by eth0",
        "fabric: to-node-a → to-node-b",
        "node-b: eth0 → vxlan → flannel.1",
        "node-b: route 10.42.2.0/24 dev cni0",
        "node-b: filter FORWARD #1, DROP✗",
    ];
    assert_eq!(lines, expected);
}

#[test]
fn every_shown_path_marks_its_end_once() {
    for path in every_recording() {
        for flow in &Recording::read(&path).report().flows {
            let marks = |packet| fold::folded(flow, packet).iter().filter(|line| line.sign.is_some()).count();
            assert!(flow.shown_packet().is_none_or(|packet| marks(packet) == 1), "{}", path.display());
        }
    }
}

#[test]
fn gzip_standard_input_and_any_name_give_the_same() {
    let (plain, bytes) = (cli!("show", recording("added-drop")), fs::read(recording("added-drop")).unwrap());
    assert_eq!((plain.status, plain.err.as_str()), (1, ""));
    assert_eq!(run(&[&"show", &"-"], &bytes), plain);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("attachment (1).json");
    let mut gzip = flate2::write::GzEncoder::new(File::create(&path).unwrap(), Default::default());
    gzip.write_all(&bytes).and_then(|()| gzip.try_finish()).unwrap();
    assert_eq!(cli!("show", path), plain);
}

#[test]
fn escape_codes_in_a_comment_stay_text() {
    for flag in ["-v", "--json"] {
        let out = cli!("show", flag, recording("added-drop")).out;
        assert!(out.contains("added today") && !out.replace('\n', "").contains(safe::is_unsafe), "{flag}");
    }
}

#[test]
fn a_cut_recording_gives_no_verdict_from_the_missing_part() {
    let bytes = fs::read(recording("format-1")).unwrap();
    let cut = run(&[&"show", &"--json", &"-"], &bytes[..bytes.len() / 2]);
    let report: Report = serde_json::from_str(&cut.out).unwrap();
    assert_eq!((cut.status, report.flows[0].verdict.outcome, report.coverage.incomplete), (3, Outcome::Unknown, true));
    assert!(cut.err.contains("cut short"));
}

#[test]
fn a_report_is_refused_as_a_recording() {
    let refused = run(&[&"show", &"-"], cli!("show", "--json", recording("udp")).out.as_bytes());
    assert_eq!((refused.status, refused.out.as_str()), (2, ""));
    assert!(refused.err.contains("it is JSON"));
}

#[test]
fn a_watch_is_one_document_a_line() {
    let shown = cli!("show", "--json", recording("watch"));
    let reports = shown.out.lines().map(|line| serde_json::from_str::<Report>(line).unwrap());
    let mut outcomes: Vec<String> = reports.map(|report| report.flows[0].verdict.outcome.to_string()).collect();
    outcomes.sort();
    assert_eq!((shown.status, outcomes.join(" ").as_str()), (1, "delivered delivered rejected"));
}

#[test]
fn equal_flows_are_counted() {
    assert!(cli!("show", recording("two-backends")).out.contains("6 × tcp 10.43.0.82:80 → 10.42.1.11:8080"));
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut show = Command::new(env!("CARGO_BIN_EXE_lasthop"));
    let ended = show.arg("show").arg(recording("healthy")).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((ended.status.code(), ended.stderr), (Some(0), Vec::new()));
}

#[test]
fn a_summary_is_the_json_without_its_hops() {
    for name in ["healthy", "watch"] {
        let documents = |flag: &str| -> Vec<serde_json::Value> {
            let out = cli!("show", flag, recording(name)).out;
            serde_json::Deserializer::from_str(&out).into_iter().map(Result::unwrap).collect()
        };
        let mut whole = documents("--json");
        let flows = whole.iter_mut().flat_map(|document| document["flows"].as_array_mut().unwrap());
        let packets = flows.flat_map(|flow| flow["packets"].as_array_mut().unwrap());
        packets.for_each(|packet| packet["hops"].as_array_mut().unwrap().clear());
        assert_eq!(documents("--summary"), whole, "{name}");
    }
}

#[test]
fn blind_spots_are_listed_only_where_they_may_matter() {
    let show = |fixture: &str| cli!("show", crate::support::fixtures().join(fixture).with_extension("hop")).out;
    let (observed, inferred) = (show("forward-policy"), show("legacy-drop"));
    assert!(observed.lines().nth(1).unwrap().starts_with("Next "), "{observed}");
    assert!(!observed.contains("no kprobes") && observed.contains("nothing that matters here"), "{observed}");
    assert!(inferred.contains("(inferred)") && inferred.contains("no kprobes"), "{inferred}");
}
