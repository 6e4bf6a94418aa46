//! A live session behind the screen. It has a thread of its own, and never waits for the terminal.

use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow};

use super::recording_buffer::RecordingBuffer;
use super::tally::Tally;
use crate::cli::live::Ended;
use crate::cli::output::Format;
use crate::cli::recording_file::Prepared;
use lasthop_analysis::diff;
use lasthop_analysis::report::{Coverage, Flow, Report};
use lasthop_model::recording::Writer;
use lasthop_model::{Header, Mode, Record};
use lasthop_node::capture::Detail;
use lasthop_node::session::{self, CommandOutput, Job, Observer, Plan, Progress, Stop};
use lasthop_view::tui::{self, App, ComparisonView, Feed, Host, Update};

/// Runs a session on the screen, and prints the last run's verdict on leaving. `recording` gets the first run, so
/// that a second one, made after a fix, does not replace the record of the fault. Each run is compared with
/// `good`, or else with the run before it.
pub fn run(
    plan: &Plan,
    format: Format,
    recording: Option<Prepared>,
    good: Option<(Report, diff::Options)>,
) -> Result<Ended> {
    run_with(plan, Detail::default(), format, recording, good)
}

/// As [`run`], with a choice of how much is reported.
pub fn run_with(
    plan: &Plan,
    detail: Detail,
    format: Format,
    recording: Option<Prepared>,
    good: Option<(Report, diff::Options)>,
) -> Result<Ended> {
    tui::check_terminal()?;
    let (feed, inbox) = tui::channel();
    let mut plan = plan.clone();
    if let Job::Command { output, .. } = &mut plan.job {
        *output = relay_output(feed.clone())?;
    }
    let (tell, ready) = mpsc::channel();
    let first = Run {
        recording,
        good: good.map(Box::new),
        tell_ready: Some(tell),
        ..Run::new(feed.clone(), RecordingBuffer::default())
    };
    let mut runs = Runs { plan, detail, feed, buffer: first.buffer.clone(), stop: Stop::default(), thread: None };
    runs.start(move || first);
    // If the session fails to start, the screen never opens, and the error is printed as it is without `--tui`.
    let shown = ready.recv().map_or(Ok(()), |()| tui::run(App::new(tui::look()), inbox, &mut runs));

    let last = runs.finish().ok_or_else(|| anyhow!("the capture crashed"))?;
    let ended = last.report.map(|report| last.tally.print(&report, format).map(|status| Ended { report, status }));
    shown?;
    match last.failure {
        Some(failure) => Err(failure),
        None => ended.unwrap_or_else(|| Err(anyhow!("the session ended without a report"))),
    }
}

fn relay_output(feed: Feed) -> io::Result<CommandOutput> {
    let (mut reader, writer) = io::pipe()?;
    thread::spawn(move || {
        let mut chunk = [0; 4096];
        while let Ok(length @ 1..) = reader.read(&mut chunk) {
            feed.send(Update::Output(chunk[..length].to_vec()));
        }
    });
    Ok(CommandOutput::To(Arc::new(writer.into())))
}

/// The runs of one plan, one after another. Dropping it ends the current one in good order, also in a panic.
struct Runs {
    plan: Plan,
    detail: Detail,
    feed: Feed,
    buffer: RecordingBuffer,
    stop: Stop,
    thread: Option<JoinHandle<Run>>,
}

impl Runs {
    fn start(&mut self, prepare: impl FnOnce() -> Run + Send + 'static) {
        self.stop = Stop::default();
        let (plan, detail, stop) = (self.plan.clone(), self.detail.clone(), self.stop.clone());
        self.thread = Some(thread::spawn(move || {
            let mut run = prepare();
            if let Err(error) = session::run_with(&plan, detail, &mut run, stop) {
                run.feed.send(Update::Failed(format!("{error:#}")));
                run.failure = Some(error);
            }
            run.tell_ready = None;
            run
        }));
    }

    fn finish(&mut self) -> Option<Run> {
        self.stop.request();
        self.thread.take()?.join().ok()
    }
}

impl Drop for Runs {
    fn drop(&mut self) {
        self.finish();
    }
}

impl Host for Runs {
    fn save(&mut self, path: &str) -> Result<String> {
        self.buffer.save(path)
    }

    fn rerun(&mut self) {
        let (former, run) = (self.thread.take(), Run::new(self.feed.clone(), self.buffer.clone()));
        // The former run may still be removing its probes, so the waiting is left to the new thread.
        self.start(move || match former.and_then(|former| former.join().ok()) {
            Some(former) => Run { report: former.report, good: former.good, ..run },
            None => run,
        });
    }
}

/// One session's observer.
struct Run {
    feed: Feed,
    buffer: RecordingBuffer,
    recording: Option<Prepared>,
    good: Option<Box<(Report, diff::Options)>>,
    /// Gets one message when the first update has been sent, so that the screen opens only then.
    tell_ready: Option<mpsc::Sender<()>>,
    writer: Option<Writer<RecordingBuffer>>,
    /// None until the session has started.
    mode: Option<Mode>,
    coverage: Option<Coverage>,
    tally: Tally,
    /// This run's report once it has finished, and the previous run's until then.
    report: Option<Report>,
    failure: Option<anyhow::Error>,
}

impl Run {
    fn new(feed: Feed, buffer: RecordingBuffer) -> Self {
        Self {
            feed,
            buffer,
            recording: None,
            good: None,
            tell_ready: None,
            writer: None,
            mode: None,
            coverage: None,
            tally: Tally::default(),
            report: None,
            failure: None,
        }
    }

    fn is_watch(&self) -> bool {
        matches!(self.mode, Some(Mode::Watch { .. }))
    }

    fn send(&mut self, update: Update) {
        self.feed.send(update);
        if let Some(tell) = self.tell_ready.take() {
            let _ = tell.send(());
        }
    }

    fn update_coverage(&mut self, coverage: &Coverage) {
        if self.coverage.as_ref() != Some(coverage) {
            self.coverage = Some(coverage.clone());
            self.feed.send(Update::Coverage(coverage.clone()));
        }
    }

    /// Writes to the recording. If that fails, the screen shows a warning and the session goes on.
    fn write(&mut self, step: impl FnOnce(&mut Writer<RecordingBuffer>) -> io::Result<()>) {
        let refusal = self.writer.as_mut().and_then(|writer| step(writer).err());
        let refusal = refusal.inspect(|_| self.writer = None).map(|error| format!("the recording ends early: {error}"));
        for why in refusal.into_iter().chain(self.buffer.take_failures()) {
            self.feed.send(Update::Warning(why.clone()));
            self.failure = Some(anyhow!(why));
        }
    }
}

impl Observer for Run {
    fn started(&mut self, header: &Header) -> Result<()> {
        let open = |file: Prepared| Ok::<(PathBuf, _), anyhow::Error>((file.path().into(), file.create()?));
        self.buffer.begin(self.recording.take().map(open).transpose()?);
        self.writer = Some(Writer::new(self.buffer.clone(), header)?);
        self.mode = Some(header.mode.clone());
        self.send(Update::Started(header.clone().into()));
        Ok(())
    }

    fn record(&mut self, record: &Record) {
        self.write(|writer| writer.write(record));
    }

    fn tick(&mut self, progress: &Progress) -> bool {
        self.write(Writer::flush);
        self.update_coverage(&progress.coverage);
        true
    }

    fn flow(&mut self, flow: Flow, coverage: &Coverage) -> Option<Flow> {
        self.update_coverage(coverage);
        let kept = (!self.is_watch()).then(|| flow.clone());
        for flow in flow.into_story() {
            if self.is_watch() {
                self.tally.add(&flow);
            }
            self.feed.send(Update::Flow(flow.into()));
        }
        kept
    }

    fn finished(&mut self, mut report: Report, interrupted: bool) -> Result<()> {
        self.write(Writer::flush);
        self.writer.take().map(Writer::finish).transpose()?;
        if self.mode.is_none() {
            self.buffer.begin(None);
        }
        self.buffer.end();
        if self.is_watch() {
            for flow in std::mem::take(&mut report.flows) {
                self.flow(flow, &report.coverage);
            }
            self.update_coverage(&report.coverage);
            self.send(Update::Ended(report.notes.clone()));
        } else {
            self.send(Update::Report(report.clone().into()));
        }
        let good = self.good.as_ref().map(|good| ("good", &good.0, good.1));
        if let Some((name, other, options)) =
            good.or(self.report.as_ref().map(|former| ("before", former, diff::Options::default())))
        {
            let comparison = ComparisonView::new([name.into(), "now".into()], other, &report, options);
            self.send(Update::Compared(comparison.into()));
        }
        self.report = Some(report);
        if interrupted {
            self.feed.leave();
        }
        Ok(())
    }
}
