//! `show --tui` of a large recording, in tmux: the time to its first frame, and its memory once it lists every flow.

use std::path::PathBuf;
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tests::tracer;

use super::offline::FLOWS;
use super::replay::write_watch;
use crate::cost::peak_of;
use crate::row::{MB, Row, Table, megabytes, time};

/// Long enough for a debug build to read the whole recording.
const TIMEOUT: Duration = Duration::from_secs(600);

/// A tmux server of its own, by its socket. Dropping it ends the server.
struct Tmux(PathBuf);

impl Tmux {
    fn run(&self, arguments: &[&str]) -> Result<String> {
        let mut tmux = Command::new("tmux");
        let output = tmux.args(["-u", "-f", "/dev/null", "-S"]).arg(&self.0).args(arguments).output()?;
        ensure!(output.status.success(), "tmux: {}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Looks at the screen once in each `interval`, until it has `text`.
    fn wait_for(&self, text: &str, interval: Duration) -> Result<()> {
        let start = Instant::now();
        while !self.run(&["capture-pane", "-p"])?.contains(text) {
            ensure!(start.elapsed() < TIMEOUT, "the screen never showed {text:?}");
            thread::sleep(interval);
        }
        Ok(())
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        let _ = self.run(&["kill-server"]);
    }
}

pub fn run(table: &mut Table) -> Result<()> {
    let (often, seldom) = (Duration::from_millis(5), Duration::from_millis(100));
    let folder = tempfile::tempdir()?;
    let (binary, file) = (tracer::binary()?, folder.path().join("watch.hop"));
    write_watch(&file, FLOWS)?;
    let tmux = Tmux(folder.path().join("tmux.socket"));
    tmux.run(&["new-session", "-d", "-x", "160", "-y", "48", "cat"])?;

    let start = Instant::now();
    tmux.run(&["respawn-pane", "-k", &binary.to_string_lossy(), "show", "--tui", &file.to_string_lossy()])?;
    tmux.wait_for("Delivered to", often)?;
    let first_frame = start.elapsed();
    tmux.wait_for(&format!("1 of {FLOWS}"), seldom)?;
    let listed = start.elapsed();

    tmux.run(&["send-keys", "Escape"])?;
    tmux.wait_for("x losses", often)?;
    let start = Instant::now();
    tmux.run(&["send-keys", "End"])?;
    tmux.wait_for(&format!("{FLOWS} of {FLOWS}"), often)?;
    let last_flow = start.elapsed();
    let peak = peak_of(tmux.run(&["display-message", "-p", "#{pane_pid}"])?.trim().parse()?)?;

    table.add(Row {
        measure: "`show --tui` of 7,800 flows: first frame with a verdict, and peak memory".into(),
        lasthop: format!("{}, {}", time(first_frame), megabytes(peak)),
        beside: format!("every flow listed after {}; the last one opens in {}", time(listed), time(last_flow)),
        target: Some(("0.5 s, 128 MB", first_frame.as_millis() <= 500 && peak <= 128 * MB)),
    });
    Ok(())
}
