//! `--tui`: feeds the full-screen view from recordings or from a live session, and prints the verdict on leaving.

mod live;
mod tape;

use anyhow::{Result, bail};

pub use self::live::run as live;
use self::tape::Tape;
use super::output::{Format, Printer};
use super::replay::{Files, Replay};
use lasthop_analysis::diff;
use lasthop_analysis::report::{Flow, Outcome, Report};
use lasthop_model::Mode;
use lasthop_model::recording::Writer;
use lasthop_view::losses::Losses;
pub use lasthop_view::tui::check_terminal;
use lasthop_view::tui::{self, App, Contrast, Host, Update};

/// Holds the recording that is on the screen, if that is just one.
struct Replayed(Option<Tape>);

impl Host for Replayed {
    fn save(&mut self, path: &str) -> Result<String> {
        let Some(tape) = &self.0 else {
            bail!("this screen is made of several recordings; copy their files, or give kubectl lasthop -w")
        };
        tape.save(path)
    }

    /// A recording is never run.
    fn rerun(&mut self) {}
}

/// Gives the exit status.
pub fn show(files: &Files, format: Format) -> Result<u8> {
    check_terminal()?;
    let (report, tape) = match files.paths.as_slice() {
        [file] => {
            // It is written anew as it is read, since a pipe cannot be read twice.
            let (replay, tape) = (Replay::open(file)?, Tape::default());
            let mut writer = Writer::new(tape.clone(), replay.header())?;
            let mut written = Ok(());
            let report = replay.report_seeing(|record| {
                if written.is_ok() {
                    written = writer.write(record);
                }
            })?;
            written.and_then(|()| writer.finish())?;
            tape.end();
            (report, Some(tape))
        }
        _ => (files.report()?, None),
    };
    explore(report, tape, format)
}

/// As [`show`], for a report that is made of several recordings.
pub fn joined(report: Report, format: Format) -> Result<u8> {
    explore(report, None, format)
}

fn explore(report: Report, tape: Option<Tape>, format: Format) -> Result<u8> {
    let mut tally = Tally::default();
    let last_words = match report.recordings.as_slice() {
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
    tui::run(App::showing(tui::look(), report), tui::channel().1, &mut Replayed(tape))?;
    tally.print(&last_words, format)
}

pub fn diff(good: &Report, bad: &Report, options: diff::Options) -> Result<()> {
    let mut app = App::showing(tui::look(), bad.clone());
    app.update(Update::Compared(Contrast::new(["good".into(), "bad".into()], good, bad, options).into()));
    tui::run(app, tui::channel().1, &mut Replayed(None))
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

    /// Prints itself and `report`, which holds none of its flows. Gives the exit status.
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
