//! Makes one report of the nodes' recordings, prints it, and saves them.

use std::fs::File;
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use lasthop::cli::output::{self, Format, Printer};
use lasthop::cli::replay::Replay;
use lasthop::cli::{NO_VERDICT, recording_file, tui};
use lasthop_analysis::join;
use lasthop_analysis::report::Report;
use lasthop_model::Mode;
use lasthop_view::json;

use crate::interrupt;
use crate::progress::Progress;
use crate::remote::Running;

#[derive(clap::Args, Clone, Debug)]
pub struct Output {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Explore the hops on a full screen
    #[arg(long, conflicts_with = "json")]
    tui: bool,
    /// Show every flow, packet, hop and rule
    #[arg(short, long)]
    verbose: bool,
    /// Keep the first node's recording here, and each other's as FILE.NODE.hop
    #[arg(short, long, value_name = "FILE.hop")]
    write: Option<PathBuf>,
}

/// What the nodes saw, and what they did not.
#[derive(Default)]
pub struct Findings {
    /// By node, the source's first.
    recordings: Vec<(String, File)>,
    /// Why each node that failed did so.
    pub failures: Vec<String>,
    pub left_out: Vec<String>,
    pub notes: Vec<String>,
    /// Every other node listened for as long as the first one traced, whatever their clocks say.
    pub overlapping: bool,
}

fn rewound(file: &File) -> io::Result<File> {
    let mut file = file.try_clone()?;
    file.rewind().map(|()| file)
}

impl Findings {
    /// Stops each lasthop, and keeps what it sent, even if that is not all.
    pub async fn gather(&mut self, mut running: Vec<(String, Running)>, progress: &Progress) {
        let ends = futures_util::future::join_all(running.iter_mut().map(|one| one.1.stop())).await;
        for ((node, Running { recording, .. }), end) in running.into_iter().zip(ends) {
            let opens =
                rewound(&recording).map_err(Into::into).and_then(|file| Replay::of("its recording".into(), file));
            if opens.is_ok() {
                self.recordings.push((node.clone(), recording));
            }
            match end.and(opens) {
                Ok(_) => progress.step(&node, "the recording is fetched"),
                Err(error) => self.failures.push(format!("{node}: {error:#}")),
            }
        }
    }

    pub fn has(&self, node: &str) -> bool {
        self.recordings.iter().any(|recording| recording.0 == node)
    }

    /// What `lasthop show` makes of the recordings.
    pub fn report(&self) -> Result<Report> {
        let replay = |(node, file): &(String, File)| Replay::of(node.clone(), rewound(file)?);
        let options = join::Options { overlapping: self.overlapping };
        match &self.recordings[..] {
            [] => bail!("no node was traced"),
            [only] => replay(only)?.report(),
            all => Ok(join::join(all.iter().map(|one| replay(one)?.node()).collect::<Result<_>>()?, options)),
        }
    }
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

    /// Gives the exit status.
    pub fn present(&self, findings: Findings) -> Result<u8> {
        findings.failures.iter().for_each(|failure| output::warn(failure));
        let saved = self.write.as_deref().map(|path| save(path, &findings)).transpose();
        // The full screen restores the terminal first.
        if !self.tui {
            interrupt::release()?;
        }
        let mut report = findings.report()?;
        // A watch that lacks a node cannot say that all was well.
        let watched = report.recordings.iter().all(|header| matches!(header.mode, Mode::Watch { .. }));
        let lacking = watched && !findings.failures.is_empty();
        if watched && report.flows.is_empty() && report.recordings.len() > 1 {
            report.notes = vec![format!("No flow to report on any of {} nodes", report.recordings.len())];
        }
        report.notes.extend(findings.notes);
        report.coverage.blind.splice(..0, findings.failures.into_iter().chain(findings.left_out));

        let (format, status) = (Format::new(self.json, self.verbose), report.exit_status());
        match format {
            _ if self.tui => drop(tui::joined(report, format)?),
            Format::Json if watched => json_lines(report)?,
            _ => drop(Printer::whole(format).finish(&report)?),
        }
        if let Some(paths) = saved?.filter(|paths| paths.len() > 1) {
            let words = paths.iter().map(|path| path.to_str().unwrap_or("FILE"));
            let words = words.chain(findings.overlapping.then_some("--overlapping"));
            output::warn(&format!("saved; to see it again: lasthop show {}", shlex::try_join(words)?));
        }
        Ok(if lacking && status == 0 { NO_VERDICT } else { status })
    }
}

/// As `lasthop watch --json` prints: a document for each flow, or one without any.
fn json_lines(mut report: Report) -> Result<()> {
    let mut flows = std::mem::take(&mut report.flows).into_iter().peekable();
    loop {
        report.flows = flows.next().into_iter().collect();
        let mut line = Vec::new();
        json::write(&mut line, &report, false)?;
        Printer::whole(Format::Json).text(&String::from_utf8_lossy(&line))?;
        if flows.peek().is_none() {
            return Ok(());
        }
    }
}

fn save(first: &Path, findings: &Findings) -> Result<Vec<PathBuf>> {
    let write = |(index, (node, recording)): (usize, &(String, File))| {
        let path = if index == 0 { first.to_owned() } else { beside(first, node) };
        let mut file = recording_file::prepare(&path)?.create()?;
        io::copy(&mut rewound(recording)?, &mut file).map_err(|error| recording_file::unwritable(&path, &error))?;
        Ok(path)
    };
    findings.recordings.iter().enumerate().map(write).collect()
}

fn beside(first: &Path, node: &str) -> PathBuf {
    let stem =
        if first.extension().is_some_and(|ending| ending == "hop") { first.with_extension("") } else { first.into() };
    let mut name = stem.into_os_string();
    name.push(format!(".{}.hop", node.replace('/', "-")));
    name.into()
}
