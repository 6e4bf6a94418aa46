//! Recordings on the screen. A watch's recording may be far larger than memory, so the screen opens at once, and a
//! thread lists the flows as it reads them.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use lasthop_analysis::report::{Coverage, Outcome, Report};
use lasthop_model::{Header, Mode};
use lasthop_view::tui::{self, App, Feed, Host, Update};

use super::recording_buffer::{RecordingBuffer, create_new};
use super::tally::Tally;
use crate::cli::flow_store::FlowStore;
use crate::cli::output::{self, Format};
use crate::cli::recording_file::{self, unwritable};
use crate::cli::replay::Replay;

/// How long the first frame waits for the reading to end, so that a small recording is whole when it appears.
const HEAD_START: Duration = Duration::from_millis(100);

/// Where the `w` key finds the recording's bytes.
enum Original {
    File(File),
    /// A pipe cannot be read twice, so its bytes are kept as they are read.
    Piped(RecordingBuffer),
}

impl Host for Original {
    fn save(&mut self, name: &str) -> Result<String> {
        match self {
            Self::Piped(buffer) => buffer.save(name),
            Self::File(original) => {
                let (path, mut copy) = create_new(name)?;
                original.rewind()?;
                io::copy(original, &mut copy).map_err(|error| unwritable(&path, &error))?;
                Ok(format!("Saved as {name}"))
            }
        }
    }

    /// Does nothing: the command that a recording names is never run again.
    fn rerun(&mut self) {}
}

/// Copies what is read into a buffer, and ends that buffer when it is dropped.
struct Tee(Box<dyn Read + Send>, RecordingBuffer);

impl Read for Tee {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(bytes)?;
        self.1.write_all(&bytes[..length]).map(|()| length)
    }
}

impl Drop for Tee {
    fn drop(&mut self) {
        self.1.end();
    }
}

/// What the reading thread says first.
enum Opened {
    /// The recording is a trace's, and has been read whole. Its report is printed with every flow on leaving.
    Trace(Report),
    Watch(Header),
}

/// How far the reading of a watch has come.
#[derive(Default)]
struct Progress {
    tally: Tally,
    /// Kept until the screen has closed, as they would garble it.
    warnings: Vec<String>,
    /// None while the reading goes on.
    result: Option<Result<Report>>,
}

/// The progress is taken out when the user leaves, which stops the reading.
type Shared = Arc<Mutex<Option<Progress>>>;

fn lock(shared: &Shared) -> MutexGuard<'_, Option<Progress>> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns the exit status.
pub fn show(path: &Path, format: Format) -> Result<u8> {
    let (name, mut input) = (recording_file::name(path), recording_file::input(path)?);
    let mut original = if path.is_file() && !recording_file::is_dash(path) {
        Original::File(File::open(path)?)
    } else {
        let buffer = RecordingBuffer::default();
        input = Box::new(Tee(input, buffer.clone()));
        Original::Piped(buffer)
    };
    let ((feed, inbox), (tell, told)) = (tui::channel(), mpsc::channel());
    let shared: Shared = Arc::new(Mutex::new(Some(Progress::default())));
    let progress = shared.clone();
    // It is never joined, because a pipe may keep it waiting for ever.
    thread::spawn(move || match Replay::of(name, input) {
        Ok(replay) if matches!(replay.header().mode, Mode::Watch { .. }) => {
            let _ = tell.send(Ok(Opened::Watch(replay.header().clone())));
            read_watch(replay, &feed, &progress);
        }
        opened => drop(tell.send(opened.and_then(Replay::report).map(Opened::Trace))),
    });
    let header = match told.recv().context("reading the recording crashed")?? {
        Opened::Trace(report) => return explore(report, &mut original, format),
        Opened::Watch(header) => header,
    };
    // This returns early when the thread ends, and drops its sender.
    let _ = told.recv_timeout(HEAD_START);
    let refused = lock(&shared).as_ref().is_some_and(|progress| matches!(progress.result, Some(Err(_))));
    let shown =
        if refused { Ok(()) } else { tui::run(App::reading(tui::look(), header.clone()), inbox, &mut original) };

    let Progress { tally, warnings, result } = lock(&shared).take().unwrap_or_default();
    shown?;
    warnings.iter().for_each(|warning| output::warn(warning));
    match result {
        Some(report) => tally.print(&report?, format),
        None => print_unfinished(&tally, header, format),
    }
}

/// Shows a report that is in memory, prints its verdict on leaving, and returns the exit status.
pub fn explore(report: Report, host: &mut dyn Host, format: Format) -> Result<u8> {
    let mut tally = Tally::default();
    let printed_on_exit = match report.recordings.as_slice() {
        [header] if matches!(header.mode, Mode::Watch { .. }) => {
            report.flows.iter().for_each(|flow| tally.add(flow));
            Report::empty(report.recordings.clone(), report.coverage.clone(), report.notes.clone())
        }
        _ => report.clone(),
    };
    tui::run(App::showing(tui::look(), report), tui::channel().1, host)?;
    tally.print(&printed_on_exit, format)
}

fn read_watch(replay: Replay, feed: &Feed, shared: &Shared) {
    let warnings = shared.clone();
    let warn = move |warning: &str| lock(&warnings).iter_mut().for_each(|kept| kept.warnings.push(warning.into()));
    let result = FlowStore::new().and_then(|store| {
        replay.warning_by(warn).flows(|flow| {
            lock(shared).as_mut().context("the screen has closed")?.tally.add(&flow);
            feed.send_read_flow(store.listed(&flow, store.put(&flow)?));
            Ok(())
        })
    });
    let mut progress = lock(shared);
    match &result {
        Ok(report) => feed.finish_reading(report.clone()),
        Err(error) => feed.send(Update::Failed(format!("{error:#}"))),
    }
    if let Some(progress) = progress.as_mut() {
        progress.result = Some(result);
    }
}

/// The user left before the end of the recording, so a failed flow may be among those that were not read.
fn print_unfinished(tally: &Tally, header: Header, format: Format) -> Result<u8> {
    let notes = vec!["the screen was closed before the whole recording was read; these are its first flows".into()];
    let status = tally.print(&Report::empty(vec![header], Coverage::default(), notes), format)?;
    Ok(if status == 0 { Outcome::Unknown.exit_status() } else { status })
}
