//! `--tui`: feeds the full-screen view from recordings or from a live session, and prints the verdict on leaving.

mod live;
mod recording_buffer;

use anyhow::{Result, bail};

pub use self::live::run as live;
use self::recording_buffer::RecordingBuffer;
use super::output::{Format, Printer};
use super::replay::{Files, Replay};
use lasthop_analysis::diff;
use lasthop_analysis::report::{Flow, Outcome, Report};
use lasthop_model::Mode;
use lasthop_model::recording::Writer;
use lasthop_view::losses::Losses;
pub use lasthop_view::tui::check_terminal;
use lasthop_view::tui::{self, App, ComparisonView, Host, Update};

/// Serves a screen that shows recordings. It can save a copy only if there is exactly one.
struct RecordedHost(Option<RecordingBuffer>);

impl Host for RecordedHost {
    fn save(&mut self, path: &str) -> Result<String> {
        let Some(buffer) = &self.0 else {
            bail!("this screen is made of several recordings; copy their files, or give kubectl lasthop -w")
        };
        buffer.save(path)
    }

    /// Does nothing: the command that a recording names is never run again.
    fn rerun(&mut self) {}
}

/// Shows recordings on the screen, prints their verdict on leaving, and returns the exit status.
pub fn show(files: &Files, format: Format) -> Result<u8> {
    check_terminal()?;
    let (report, buffer) = match files.paths.as_slice() {
        [file] => {
            // It is written anew as it is read, since a pipe cannot be read twice.
            let (replay, buffer) = (Replay::open(file)?, RecordingBuffer::default());
            let mut writer = Writer::new(buffer.clone(), replay.header())?;
            let mut written = Ok(());
            let report = replay.report_seeing(|record| {
                if written.is_ok() {
                    written = writer.write(record);
                }
            })?;
            written.and_then(|()| writer.finish())?;
            buffer.end();
            (report, Some(buffer))
        }
        _ => (files.report()?, None),
    };
    explore(report, buffer, format)
}

/// As [`show`], for a report that is made of several recordings.
pub fn joined(report: Report, format: Format) -> Result<u8> {
    explore(report, None, format)
}

fn explore(report: Report, buffer: Option<RecordingBuffer>, format: Format) -> Result<u8> {
    let mut tally = Tally::default();
    let printed_on_exit = match report.recordings.as_slice() {
        [header] if matches!(header.mode, Mode::Watch { .. }) => {
            report.flows.iter().for_each(|flow| tally.add(flow));
            let Report { schema, recordings, coverage, notes, .. } = &report;
            Report {
                schema: *schema,
                recordings: recordings.clone(),
                flows: Vec::new(),
                coverage: coverage.clone(),
                notes: notes.clone(),
            }
        }
        _ => report.clone(),
    };
    tui::run(App::showing(tui::look(), report), tui::channel().1, &mut RecordedHost(buffer))?;
    tally.print(&printed_on_exit, format)
}

pub fn diff(good: &Report, bad: &Report, options: diff::Options) -> Result<()> {
    let mut app = App::showing(tui::look(), bad.clone());
    app.update(Update::Compared(ComparisonView::new(["good".into(), "bad".into()], good, bad, options).into()));
    tui::run(app, tui::channel().1, &mut RecordedHost(None))
}

/// What is printed of a watch's flows on leaving: the first of the worst, and the count of each outcome.
#[derive(Default)]
struct Tally {
    worst: Option<Flow>,
    counts: [u64; Outcome::ALL.len()],
    losses: Losses,
}

impl Tally {
    fn add(&mut self, flow: &Flow) {
        let outcome = flow.verdict.outcome;
        if flow.lost_a_packet() {
            self.losses.add(flow, Default::default());
        }
        let counted = match &self.worst {
            Some(worst) if worst.verdict.outcome.severity() >= outcome.severity() => Some(outcome),
            _ => self.worst.replace(flow.clone()).map(|former| former.verdict.outcome),
        };
        for (outcome, count) in Outcome::ALL.into_iter().zip(&mut self.counts) {
            *count += u64::from(Some(outcome) == counted);
        }
    }

    /// Prints the tally, and then `report`, which must not hold the flows that were added. Returns the exit status.
    fn print(&self, report: &Report, format: Format) -> Result<u8> {
        let mut printer = match report.recordings.as_slice() {
            [header] => Printer::new(format, header),
            _ => Printer::whole(format),
        };
        self.worst.iter().try_for_each(|flow| printer.flow(flow, &report.coverage))?;
        printer.count_unprinted(self.counts);
        printer.with_losses(self.losses.clone()).finish(report)
    }
}
