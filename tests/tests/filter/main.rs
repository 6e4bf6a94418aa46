//! The watch filter against tcpdump, which reads the same packets from a capture file.

mod frames;
mod texts;

use std::process::Command;

use fastrand::Rng;
use lasthop::filter::Filter;
use tracer_common::matching::matches;

use self::frames::Frame;
use self::texts::Writer;

const PACKETS: usize = 400;

fn pick<T: Copy>(dice: &mut Rng, choices: &[T]) -> T {
    choices[dice.usize(..choices.len())]
}

/// The indexes of the packets that it takes, or its complaint.
fn tcpdump(capture: &std::path::Path, filter: &str) -> Result<Vec<usize>, String> {
    // Its optimiser refuses a filter that can match nothing.
    let mut command = Command::new("tcpdump");
    command.args(["-O", "-nqtt", "-r", "-", "--", filter]).stdin(std::fs::File::open(capture).unwrap());
    let output = command.output().expect("tcpdump is installed");
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(|line| line.split_once(".000000 ")?.0.parse().ok())
        .collect())
}

fn compare(filters: usize, vlans: &[Option<u16>]) {
    let mut dice = Rng::with_seed(1);
    let frames: Vec<Frame> = (0..PACKETS).map(|index| Frame::random(&mut dice, vlans[index % vlans.len()])).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, frames::capture(&frames)).unwrap();
    let mut writer = Writer { dice, tagged: vlans.iter().any(Option::is_some) };

    let mut selective = 0;
    for round in 0..filters {
        let text = writer.filter();
        match (Filter::parse(std::slice::from_ref(&text)), tcpdump(file.path(), &text)) {
            (Ok(filter), Ok(expected)) => {
                let program = filter.program();
                let taken: Vec<usize> = (0..PACKETS).filter(|&index| matches(&program, &frames[index])).collect();
                assert_eq!(taken, expected, "{text}, read as {filter}");
                selective += usize::from(!expected.is_empty() && expected.len() < PACKETS);
                if round % 3 == 0 {
                    assert_eq!(tcpdump(file.path(), &filter.to_string()), Ok(expected), "{text}, written as {filter}");
                }
            }
            (Err(_), Err(_)) => {}
            (Err(error), Ok(_)) if error.to_string().contains("limit") => {}
            (ours, theirs) => panic!("{text}: lasthop gives {ours:?}, tcpdump {:?}", theirs.map(|taken| taken.len())),
        }
    }
    assert!(selective > filters / 2, "only {selective} filters told packets apart");
}

#[test]
fn a_filter_takes_the_packets_that_tcpdump_takes() {
    compare(600, &[None]);
}

#[test]
fn so_it_does_among_tagged_frames() {
    compare(100, &[None, Some(7), Some(8), Some(4095)]);
}
