//! Prints a live session's verdicts on a thread of their own, so that a slow reader never holds up the capture.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender, TrySendError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use lasthop_analysis::report::{Coverage, Flow, Outcome, Report};
use lasthop_model::{Header, Mode};

use super::output::{self, Format, Printer, count};
use super::stall::{self, LARGEST_PIPE, Watchdog};

/// Verdicts that may wait for a slow reader. Further ones are only recorded, and counted.
const MAX_QUEUED: usize = 256;
/// After a signal, the reader has this long to take the queued verdicts, and as long again to take the summary.
const GRACE: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A count of flows for each outcome, in the order of [`Outcome::ALL`].
type Counts = [u64; Outcome::ALL.len()];

enum Message {
    Story(Vec<Flow>, Coverage),
    /// The final report, and the flows that did not fit in the queue.
    Finish(Report, Counts),
}

#[derive(Default)]
struct Shared {
    /// The verdicts that are still queued are to be counted in the summary, and not printed.
    skip_queued: AtomicBool,
    printed: AtomicU64,
    /// The reader has closed the pipe, and so misses nothing.
    closed: AtomicBool,
}

pub struct PrintThread {
    queue: SyncSender<Message>,
    result: Receiver<Result<()>>,
    shared: Arc<Shared>,
    to_stderr: bool,
    /// It prints a watch: each flow as it ends, and not one report at the finish.
    pub streams: bool,
    /// The reader has closed the pipe, or a write has failed.
    pub has_ended: bool,
    /// A story that was offered has a first line without ✓.
    pub request_failed: bool,
    offered: Counts,
    not_queued: Counts,
}

impl PrintThread {
    pub fn start(format: Format, header: Header, to_stderr: bool) -> Result<Self> {
        let ((queue, messages), (send_result, result)) = (mpsc::sync_channel(MAX_QUEUED), mpsc::channel());
        let (streams, shared) = (matches!(header.mode, Mode::Watch { .. }), Arc::<Shared>::default());
        let on_thread = shared.clone();
        std::thread::Builder::new().name("print".into()).spawn(move || {
            let printer = Printer::new(format, &header);
            let printer = if to_stderr { printer.to(output::styled(io::stderr())) } else { printer };
            let _ = send_result.send(print_all(printer, &messages, &on_thread));
        })?;
        let (offered, not_queued) = Default::default();
        Ok(Self {
            queue,
            result,
            shared,
            to_stderr,
            streams,
            has_ended: false,
            request_failed: false,
            offered,
            not_queued,
        })
    }

    /// Queues a flow of a watch and its onward flows, if there is room.
    pub fn offer(&mut self, flow: Flow, coverage: &Coverage) {
        let story = flow.into_story();
        count(&mut self.offered, &story);
        self.request_failed |= Flow::leading(&story).is_some_and(|leading| !leading.succeeded());
        match self.queue.try_send(Message::Story(story, coverage.clone())) {
            Ok(()) => {}
            Err(TrySendError::Full(Message::Story(story, _))) => count(&mut self.not_queued, &story),
            Err(TrySendError::Full(Message::Finish(..))) => {}
            Err(TrySendError::Disconnected(_)) => self.has_ended = true,
        }
    }

    /// The exit status of the session. It does not depend on how much could be printed.
    pub fn exit_status(&self, report: &Report) -> u8 {
        if !self.streams {
            return report.exit_status();
        }
        let offered = Outcome::ALL.into_iter().zip(self.offered).filter(|(_, count)| *count > 0);
        let outcomes = offered.map(|(outcome, _)| outcome).chain(report.flows.iter().map(|flow| flow.verdict.outcome));
        report.coverage.exit_status(outcomes).unwrap_or(0)
    }

    /// Prints the rest, and returns a warning for each thing that is missing from the output.
    ///
    /// It waits for the reader for as long as that takes, unless a signal has come. Then it gives up in two steps: first
    /// the queued verdicts, which leaves the output whole, and only then the verdict or summary that is being written.
    pub fn finish(self, report: Report, watchdog: &Watchdog) -> Result<Vec<String>> {
        let (queue, last) = (self.queue.clone(), Message::Finish(report, self.not_queued));
        std::thread::Builder::new().spawn(move || drop(queue.send(last)))?;
        let mut finished = self.wait(|| watchdog.is_signalled())?;
        for (skip_queued, pipe_bytes) in [(false, LARGEST_PIPE / 2), (true, LARGEST_PIPE)] {
            if !finished {
                self.shared.skip_queued.store(skip_queued, Ordering::Relaxed);
                match self.to_stderr {
                    true => stall::grow_pipe(io::stderr(), pipe_bytes),
                    false => stall::grow_pipe(io::stdout(), pipe_bytes),
                }
                let began = Instant::now();
                finished = self.wait(|| began.elapsed() >= GRACE)?;
            }
        }
        let unprinted = self.offered.iter().sum::<u64>() - self.shared.printed.load(Ordering::Relaxed);
        let warnings = [
            (unprinted > 0 && !self.shared.closed.load(Ordering::Relaxed))
                .then(|| format!("{unprinted} verdicts were not printed, as standard output was not read in time")),
            (!finished).then(|| "the output is cut short, perhaps within a flow, as it was not read in time".into()),
        ];
        Ok(warnings.into_iter().flatten().collect())
    }

    /// Waits for the thread to finish, or until it is time to `give_up`. Returns whether it has finished.
    fn wait(&self, give_up: impl Fn() -> bool) -> Result<bool> {
        loop {
            match self.result.recv_timeout(POLL_INTERVAL) {
                Ok(result) => return result.map(|()| true),
                Err(RecvTimeoutError::Disconnected) => bail!("the thread that prints the report has crashed"),
                Err(RecvTimeoutError::Timeout) if give_up() => return Ok(false),
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }
}

fn print_all(mut printer: Printer, messages: &Receiver<Message>, shared: &Shared) -> Result<()> {
    let mut skipped = Counts::default();
    for message in messages {
        match message {
            Message::Story(story, _) if shared.skip_queued.load(Ordering::Relaxed) => count(&mut skipped, &story),
            Message::Story(story, coverage) => {
                printer.story(&story, &coverage)?;
                shared.printed.fetch_add(story.len() as u64, Ordering::Relaxed);
            }
            Message::Finish(report, not_queued) => {
                printer.count_unprinted(not_queued);
                printer.count_unprinted(skipped);
                return printer.finish(&report).map(drop);
            }
        }
        if printer.is_closed() {
            shared.closed.store(true, Ordering::Relaxed);
            break;
        }
    }
    Ok(())
}
