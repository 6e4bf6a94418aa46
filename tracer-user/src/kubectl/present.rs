//! Makes one report of the nodes' recordings, prints it, and saves them.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use lasthop::cli::output::{self, Format, Printer};
use lasthop::cli::replay::Replay;
use lasthop::cli::{NO_VERDICT, recording_file, tui};
use lasthop_analysis::join;
use lasthop_analysis::report::{self, Report};
use lasthop_cluster::{Collected, NodeRecording};
use lasthop_model::Mode;
use lasthop_view::json;
use serde_json::Value;

use crate::signals;

#[derive(clap::Args, Clone, Debug)]
pub struct Output {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print JSON without the hops
    #[arg(long)]
    summary: bool,
    /// Explore the hops on a full screen
    #[arg(long, conflicts_with_all = ["json", "summary"])]
    tui: bool,
    /// Show every flow, packet, hop and rule
    #[arg(short, long)]
    verbose: bool,
    /// Exit with 4, and not 0, if a request failed though its packets arrived
    #[arg(long, conflicts_with = "tui")]
    fail: bool,
    /// Keep the first node's recording here, and each other's as FILE.NODE.hop
    #[arg(short, long, value_name = "FILE.hop")]
    write: Option<PathBuf>,
}

/// What `lasthop show` makes of the recordings.
pub fn report(collected: &Collected) -> Result<Report> {
    let replay = |recording: &NodeRecording| Replay::of(recording.node.clone(), recording.open()?);
    let options = join::Options { overlapping: collected.overlapping };
    match &collected.recordings[..] {
        [] => bail!("no node was traced"),
        [only] => replay(only)?.report(),
        all => Ok(join::join(all.iter().map(|one| replay(one)?.node()).collect::<Result<_>>()?, options)),
    }
}

/// Prints the pods of a dry run as YAML, and a warning for each node that can have none.
pub fn print_manifests(manifests: Vec<Result<Value>>) -> Result<()> {
    let mut text = String::new();
    for manifest in manifests {
        match manifest {
            Ok(pod) => text += &format!("---\n{}", serde_norway::to_string(&pod)?),
            Err(error) => output::warn(&format!("{error:#}")),
        }
    }
    ensure!(!text.is_empty(), "no node could get a pod");
    output::print(&text)
}

impl Output {
    /// Fails before any pod is started, if the result could not be shown or saved.
    pub fn prepare(&self) -> Result<Self> {
        if self.tui {
            tui::check_terminal()?;
        }
        if let Some(path) = &self.write {
            let regular = path != Path::new("-") && (path.is_file() || path.is_dir() || !path.exists());
            ensure!(
                regular && !recording_file::prepare(path)?.is_stdout(),
                "each node has a recording, so -w needs a file's name"
            );
        }
        Ok(self.clone())
    }

    /// Saves the recordings, shows the report, and gives the exit status.
    pub fn present(&self, collected: Collected) -> Result<u8> {
        collected.failures.iter().for_each(|failure| output::warn(failure));
        let saved = self.write.as_deref().map(|path| save(path, &collected)).transpose();
        // The TUI handles these signals itself, so that it can restore the terminal before it exits.
        if !self.tui {
            signals::restore_default()?;
        }
        let mut report = report(&collected)?;
        // A watch that lacks a node cannot say that all was well.
        let watched = report.recordings.iter().all(|header| matches!(header.mode, Mode::Watch { .. }));
        let node_missing = watched && !collected.failures.is_empty();
        if watched && report.flows.is_empty() && report.recordings.len() > 1 {
            report.notes = vec![format!("No flow to report on any of {} nodes", report.recordings.len())];
        }
        report.notes.extend(collected.notes);
        report.coverage.blind.splice(..0, collected.failures.into_iter().chain(collected.left_out));

        let (format, status) = (Format::new(self.json || self.summary, self.verbose), report.exit_status());
        let failed = self.fail && report.request_failed();
        report.flows.iter_mut().filter(|_| self.summary).for_each(report::Flow::forget_hops);
        match format {
            _ if self.tui => drop(tui::joined(report, format)?),
            Format::Json if watched => json_lines(report)?,
            _ => drop(Printer::whole(format).finish(&report)?),
        }
        if let Some(paths) = saved?.filter(|paths| paths.len() > 1) {
            let words = paths.iter().map(|path| path.to_str().unwrap_or("FILE"));
            let words = words.chain(collected.overlapping.then_some("--overlapping"));
            output::warn(&format!("saved; to see it again: lasthop show {}", shlex::try_join(words)?));
        }
        Ok(if node_missing && status == 0 { NO_VERDICT } else { output::with_fail(status, failed) })
    }
}

/// As `lasthop watch --json` prints: a document for each flow with its onward flows, or one without any.
fn json_lines(mut report: Report) -> Result<()> {
    let mut stories = report::stories(std::mem::take(&mut report.flows)).into_iter().peekable();
    loop {
        report.flows = stories.next().unwrap_or_default();
        let mut line = Vec::new();
        json::write(&mut line, &report, false)?;
        Printer::whole(Format::Json).text(&String::from_utf8_lossy(&line))?;
        if stories.peek().is_none() {
            return Ok(());
        }
    }
}

fn save(first: &Path, collected: &Collected) -> Result<Vec<PathBuf>> {
    let write = |(index, recording): (usize, &NodeRecording)| {
        let path = if index == 0 { first.to_owned() } else { beside(first, &recording.node) };
        let mut file = recording_file::prepare(&path)?.create()?;
        io::copy(&mut recording.open()?, &mut file).map_err(|error| recording_file::unwritable(&path, &error))?;
        Ok(path)
    };
    collected.recordings.iter().enumerate().map(write).collect()
}

/// The path of another node's recording: `FILE.NODE.hop` for `FILE.hop`.
fn beside(first: &Path, node: &str) -> PathBuf {
    let stem =
        if first.extension().is_some_and(|ending| ending == "hop") { first.with_extension("") } else { first.into() };
    let mut name = stem.into_os_string();
    name.push(format!(".{}.hop", node.replace('/', "-")));
    name.into()
}
