//! Commands that read a watch one flow at a time must answer as if they had held all of it.

use std::fs;
use std::path::{Path, PathBuf};

use lasthop::model::{End, FlowId, Mode, Record, Sighting};
use lasthop::view::html;
use lasthop_view::pcapng;

use crate::support::{Recording, cli, recording};

/// Writes a watch with a copy of the flow of each named recording. They overlap in time, and the later a flow ends, the
/// earlier it began.
fn watch(folder: &Path, file: &str, names: &[&str]) -> (PathBuf, Recording) {
    let mut watch = Recording { records: Vec::new(), ..Recording::read(&recording("healthy")) };
    watch.header.mode = Mode::Watch { filter: String::new(), losses: false };
    for (index, name) in names.iter().enumerate() {
        let (flow, delay) = (FlowId(index as u64), (names.len() - index) as u64 * 10_007);
        let records = Recording::read(&recording(name)).records;
        let first =
            records.iter().find_map(|record| if let Record::Sighting(seen) = record { Some(seen.time) } else { None });
        let shift = |time: u64| time.saturating_sub(first.unwrap()) + delay;
        watch.records.extend(records.iter().cloned().filter_map(|record| match record {
            Record::Sighting(seen) => Some(Record::Sighting(Sighting { flow, time: shift(seen.time), ..seen })),
            Record::FlowEnd { time, .. } => Some(Record::FlowEnd { flow, time: shift(time) }),
            Record::Fact(_) => Some(record),
            _ => None,
        }));
    }
    watch.records.push(Record::End(End { time: u64::MAX, interrupted: false }));
    watch.write(&folder.join(file));
    (folder.join(file), watch)
}

#[test]
fn the_page_has_the_worst_flows_and_the_capture_every_frame_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let mut names = ["udp"; 210];
    (names[3], names[100], names[205]) = ("added-drop", "no-listener", "added-drop");
    let (path, watch) = watch(folder.path(), "watch.hop", &names);
    let (page, capture) = (folder.path().join("page"), folder.path().join("capture"));
    assert_eq!(cli!("export", path, "--html", page, "--pcapng", capture, "--every-hop").status, 0);

    let (report, page) = (watch.report(), fs::read_to_string(page).unwrap());
    assert!(page == html::page(&report) && page.contains("209 other flows") && page.contains("The worst 200"));
    // The first drop leads. The other two failures follow in the order in which they began, and then healthy flows.
    let outcomes = page.split("</summary><h3").filter_map(|before| before.rsplit_once("</code> ")).map(|parts| parts.1);
    let outcomes: Vec<&str> = outcomes.take(page.matches("</summary><h3").count()).collect();
    assert_eq!((outcomes.len(), &outcomes[..3]), (200, &["rejected", "dropped", "delivered"][..]));

    let mut whole = Vec::new();
    pcapng::write_with(&mut whole, &report, pcapng::Frames::EveryHop).unwrap();
    let (streamed, whole) = (frames(&fs::read(capture).unwrap()), frames(&whole));
    let hops: usize = report.flows.iter().flat_map(|flow| &flow.packets).map(|packet| packet.hops.len()).sum();
    assert!(streamed.len() == hops && streamed.is_sorted_by_key(|frame| frame.0));
    assert!(streamed == whole);
}

/// Each frame's time, and all else of it as text.
fn frames(capture: &[u8]) -> Vec<(std::time::Duration, String)> {
    let (mut reader, mut frames) = (pcap_file::pcapng::PcapNgReader::new(capture).unwrap(), Vec::new());
    while let Some(block) = reader.next_block() {
        let Some(frame) = block.unwrap().into_owned().into_enhanced_packet() else { continue };
        let interface = &reader.packet_interface(&frame).unwrap().options;
        frames.push((frame.timestamp, format!("{interface:?} {:?} {:?}", frame.data, frame.options)));
    }
    frames
}

#[test]
fn check_is_about_the_destination_of_the_worst_flow_wherever_that_is() {
    let folder = tempfile::tempdir().unwrap();
    for names in [["added-drop", "udp", "udp"], ["udp", "udp", "added-drop"]] {
        let (path, _) = watch(folder.path(), "watch.hop", &names);
        assert_eq!(
            cli!("check", path, "--expect", "outcome=dropped,cause=rule-drop,backend=10.42.2.10:8080").status,
            0
        );
        let missed = cli!("check", path, "--expect", "via=web");
        assert!(missed.status == 1 && missed.out.contains("saw client, eth0, node-a"), "{missed:?}");
    }
}

#[test]
fn diff_shows_each_difference_once_and_counts_its_flows() {
    let folder = tempfile::tempdir().unwrap();
    let (good, _) = watch(folder.path(), "good.hop", &["healthy", "udp"]);
    let (bad, _) = watch(folder.path(), "bad.hop", &["added-drop", "healthy", "added-drop", "no-listener", "udp"]);
    assert!(cli!("diff", bad, bad).out.contains("Same path and same verdict (5 flows)"));
    let (brief, all) = (cli!("diff", good, bad), cli!("diff", "-v", good, bad));
    assert!(brief.status == 1 && brief.out.contains("3 of 5 flows differ"), "{brief:?}");
    assert!(
        all.out.matches("The paths part").count() == 2 && all.out.contains("2 flows differ in this way"),
        "{all:?}"
    );
}
