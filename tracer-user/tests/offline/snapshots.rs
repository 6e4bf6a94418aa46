//! Pins all that `show` prints for each recording, in a `.show` file beside it.
//!
//! `BLESS=1 cargo test --test offline snapshots` writes the files anew.

use std::path::Path;
use std::{env, fs};

use crate::support::{Ran, cli, every_recording};

fn transcript(recording: &Path) -> String {
    let runs = [("show", cli!("show", recording)), ("show -v", cli!("show", "-v", recording))];
    runs.map(|(command, Ran { status, out, err })| format!("$ lasthop {command}\n{out}{err}[status {status}]\n"))
        .concat()
}

#[test]
fn show_prints_what_it_printed_before() {
    let mut changed = Vec::new();
    for recording in every_recording() {
        let (snapshot, now) = (recording.with_extension("show"), transcript(&recording));
        if env::var_os("BLESS").is_some() {
            fs::write(&snapshot, &now).unwrap();
        }
        let before = fs::read_to_string(&snapshot).unwrap_or_default();
        if before != now {
            let (was, is) = before.lines().zip(now.lines()).find(|(was, is)| was != is).unwrap_or_default();
            changed.push(format!("{}\n  - {was}\n  + {is}", snapshot.display()));
        }
    }
    let advice = "if that is meant, run `BLESS=1 cargo test --test offline snapshots` and read `git diff`";
    assert!(changed.is_empty(), "{}\n{} snapshots differ; {advice}", changed.join("\n"), changed.len());
}
