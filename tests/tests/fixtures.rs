//! The recorded fixtures keep up with the scenarios and the causes. That each still holds is tested in `tracer-user`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use lasthop::diagnosis::CAUSES;
use lasthop::model::{Outcome, Record};
use lasthop::recording::Reader;
use lasthop::report::Analysis;
use tests::scenario::{Expect, occurs, said};
use tests::scenarios;

/// The fixtures of a folder such as `5.10`. Those of the newest kernels have no folder of their own.
fn files_of(kernel: &str) -> impl Iterator<Item = PathBuf> {
    let folder = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(kernel)).unwrap();
    folder.map(|entry| entry.unwrap().path()).filter(|path| path.is_file())
}

fn files() -> impl Iterator<Item = PathBuf> {
    files_of("")
}

fn is_recording(path: &Path) -> bool {
    path.extension() == Some("hop".as_ref())
}

fn open(path: &Path) -> Reader<'static> {
    Reader::new(fs::File::open(path).unwrap()).unwrap()
}

#[test]
fn a_fixture_comes_from_the_kernel_in_its_path() {
    let kernels: Vec<_> =
        files_of("5.10").filter(|path| is_recording(path)).map(|path| open(&path).header().kernel.clone()).collect();
    assert!(!kernels.is_empty() && kernels.iter().all(|kernel| kernel.starts_with("5.10.")), "{kernels:?}");
}

/// A pattern such as `80` is in most verdicts, right or wrong, so expecting it tests nothing.
#[test]
fn no_scenario_expects_words_that_many_verdicts_have() {
    let verdicts = files().filter(|path| is_recording(path)).filter_map(|path| {
        let reader = open(&path);
        let mut analysis = Analysis::new(reader.header().clone());
        let flow = reader.filter_map(|record| analysis.feed(record.unwrap())).last()?;
        Some(said(&serde_json::to_value(flow.verdict).unwrap()))
    });
    let verdicts: Vec<String> = verdicts.collect();
    for scenario in scenarios::all() {
        for expect in &scenario.expected {
            let (Expect::Says(pattern)
            | Expect::WhenBridged(Expect::Says(pattern))
            | Expect::WhenRouted(Expect::Says(pattern))) = expect
            else {
                continue;
            };
            let matching = verdicts.iter().filter(|verdict| occurs(pattern, verdict)).count();
            assert!(matching * 7 < verdicts.len(), "{}: {matching} verdicts say {pattern:?}", scenario.name);
        }
    }
}

#[test]
fn each_scenario_and_twin_has_a_fixture_and_nothing_else_has() {
    let mut wanted = BTreeSet::new();
    for scenario in scenarios::all() {
        let twin = scenario.twin().map(|_| format!("{}-repaired", scenario.name));
        for name in [scenario.name.to_owned()].into_iter().chain(twin) {
            assert!(wanted.insert(format!("{name}.hop")), "two scenarios are called {name}");
            wanted.extend([format!("{name}.expect"), format!("{name}.show")]);
        }
    }
    let found: BTreeSet<String> = files().map(|path| path.file_name().unwrap().display().to_string()).collect();
    let odd: Vec<_> = wanted.symmetric_difference(&found).collect();
    assert!(odd.is_empty(), "run `cargo xtask fixtures NAME` for what is missing, and delete what is left: {odd:?}");
}

#[test]
fn each_cause_has_a_fixture_with_a_repaired_twin() {
    let mut unrecorded: BTreeSet<&str> = CAUSES.iter().copied().collect();
    for path in files().filter(|path| path.extension() == Some("expect".as_ref())) {
        let twin = path.with_file_name(format!("{}-repaired.hop", path.file_stem().unwrap().display()));
        for line in fs::read_to_string(&path).unwrap().lines().filter(|_| twin.exists()) {
            unrecorded.remove(line.strip_prefix("cause=").unwrap_or_default());
        }
    }
    assert!(unrecorded.is_empty(), "no fixture shows {unrecorded:?}");
}

/// The kernel can skip the probe that reports a drop, and the ICMP error that follows is no refusal.
#[test]
fn a_dead_next_hop_is_a_drop_even_if_that_goes_unseen() {
    let path = files().find(|path| path.ends_with("dead-neighbour.hop")).unwrap();
    let reader = open(&path);
    let mut analysis = Analysis::new(reader.header().clone());
    let is_drop = |record: &Record| matches!(record, Record::Sighting(sighting) if sighting.discard().is_some());
    let records = reader.map(Result::unwrap).filter(|record| !is_drop(record));
    let flows: Vec<_> = records.filter_map(|record| analysis.feed(record)).collect();
    let verdict = &flows[0].verdict;
    assert_eq!((verdict.outcome, &verdict.place.reason), (Outcome::Dropped, &None), "{}", verdict.summary);
}
