//! A live trace or watch. A session owns the capture and the inventory. It reads events, decides when each flow is over,
//! answers the analysis's questions about the node, and hands records and verdicts to an [`Observer`].

mod answers;
mod clock;
mod flows;
mod idle;
mod launcher;
mod links;
mod onward;
mod progress;
mod source_files;
mod state;
mod status;
pub mod top;
mod trace;
pub mod tries;
mod watch;

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Notify;

pub use self::progress::Progress;
use self::state::Session;
use crate::capture::{self, Capture, Detail};
use crate::client::Target;
use crate::inventory::namespaces::Namespaces;
use crate::inventory::{Inventory, Source, kubernetes};
use lasthop_analysis::report::{Coverage, Flow, Report};
use lasthop_model::{Header, Mode, Record, command_line};
use lasthop_rules::filter::Filter;

#[derive(Clone, Debug)]
pub struct Plan {
    pub job: Job,
    pub capture: capture::Options,
    pub kubernetes: kubernetes::Options,
    /// How long a packet may go unanswered.
    pub timeout: Duration,
    pub ready_file: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub enum Job {
    Target { target: Target, from: Option<String>, repeat: u32 },
    Command { words: Vec<std::ffi::OsString>, from: Option<String>, output: CommandOutput },
    Watch { filter: Filter, losses: bool, count: Option<u64>, duration: Option<Duration> },
    Tries(Arc<tries::Batch>),
}

/// Where COMMAND's output goes.
#[derive(Clone, Debug)]
pub enum CommandOutput {
    Inherited,
    /// Its standard output goes to lasthop's standard error.
    ToStderr,
    /// Both of its streams go to this descriptor, and it gets no input.
    To(Arc<std::os::fd::OwnedFd>),
}

/// Receives what a session produces. It is called between reads of the probes, so it must not block for long.
pub trait Observer {
    /// Called once the job is under way, before any record. A job that fails to start calls only `finished`, if that.
    fn started(&mut self, header: &Header) -> Result<()>;
    fn record(&mut self, record: &Record);
    /// Called a few times a second. Returning false stops the session.
    fn tick(&mut self, progress: &Progress) -> bool;
    /// Whether the recording should end here, and another begin.
    fn is_full(&self) -> bool {
        false
    }
    /// Called after the last record of a full recording. The records that follow make a complete new one.
    fn rotate(&mut self, _header: &Header) {}
    /// A flow has ended, with the onward flows that it holds. Returning it keeps it for the final report.
    fn flow(&mut self, flow: Flow, coverage: &Coverage) -> Option<Flow>;
    /// Called before the probes are removed, which takes a while.
    fn finished(&mut self, report: Report, interrupted: bool) -> Result<()>;
}

/// Stops a session from another thread, as Ctrl-C does.
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<Notify>);

impl Stop {
    pub fn request(&self) {
        self.0.notify_one();
    }
}

/// What wakes a session: events, the passing of time, or a request to stop.
struct Wakeups {
    events: AsyncFd<std::os::fd::OwnedFd>,
    signals: [Signal; 3],
    stop: Stop,
}

/// From now on, these signals end a session and not the process.
fn catch_signals() -> std::io::Result<[Signal; 3]> {
    Ok([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?])
}

fn announce_ready(plan: &Plan) -> Result<()> {
    let Some(path) = &plan.ready_file else { return Ok(()) };
    let created = std::fs::OpenOptions::new().append(true).create(true).open(path);
    created
        .map(drop)
        .with_context(|| format!("cannot create the ready file {}; choose a writable folder", path.display()))
}

impl Wakeups {
    fn new(capture: &Capture, signals: [Signal; 3], stop: Stop) -> Result<Self> {
        // SAFETY: the descriptor is owned, so it stays open and the same for as long as it is registered.
        #[allow(unsafe_code)]
        let events =
            unsafe { AsyncFd::register_with_interest(capture.as_fd().try_clone_to_owned()?, Interest::READABLE) }?;
        Ok(Self { events, signals, stop })
    }

    /// Waits for events, for at most `limit`. Returns false if the session is to stop.
    async fn wait(&mut self, limit: Duration) -> bool {
        self.select(limit, true).await
    }

    /// As [`Self::wait`], but events do not end the wait.
    async fn sleep(&mut self, limit: Duration) -> bool {
        self.select(limit, false).await
    }

    async fn select(&mut self, limit: Duration, wake_on_events: bool) -> bool {
        let [interrupt, terminate, hang_up] = &mut self.signals;
        // Under a flood, events are always ready and the task would never yield, so no signal would be noticed.
        tokio::task::yield_now().await;
        tokio::select! {
            biased;
            _ = interrupt.recv() => return false,
            _ = terminate.recv() => return false,
            _ = hang_up.recv() => return false,
            () = self.stop.0.notified() => return false,
            () = std::future::ready(()), if limit.is_zero() => {}
            ready = self.events.readable(), if wake_on_events => ready.into_iter().for_each(|mut guard| guard.clear_ready()),
            () = tokio::time::sleep(limit) => {}
        }
        true
    }
}

impl Job {
    fn from(&self) -> Option<&str> {
        match self {
            Self::Target { from, .. } | Self::Command { from, .. } => from.as_deref(),
            Self::Tries(batch) => batch.from.as_deref(),
            Self::Watch { .. } => None,
        }
    }

    fn mode(&self) -> Mode {
        let from = self.from().map(str::to_owned);
        match self {
            Self::Target { target, repeat, .. } => Mode::Target {
                target: command_line::mask_target(&target.to_string()),
                from,
                repeat: *repeat,
                handshake_only: target.handshake_only(),
            },
            Self::Command { words, .. } => {
                let words: Vec<String> = words.iter().map(|word| word.to_string_lossy().into_owned()).collect();
                Mode::Command { words: command_line::mask(&words), from }
            }
            Self::Watch { filter, losses, .. } => Mode::Watch { filter: filter.to_string(), losses: *losses },
            Self::Tries(batch) => Mode::Tries { sweep: batch.is_sweep, planned: batch.tries.len() as u32 },
        }
    }
}

/// Runs a session to its end on the calling thread. It also ends at SIGINT, SIGTERM and SIGHUP.
pub fn run(plan: &Plan, observer: &mut dyn Observer, stop: Stop) -> Result<()> {
    run_with(plan, Detail::default(), observer, stop)
}

/// As [`run`], with a choice of how much is reported.
pub fn run_with(plan: &Plan, detail: Detail, observer: &mut dyn Observer, stop: Stop) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        capture::check_privileges()?;
        let signals = catch_signals()?;
        let mut namespaces = Namespaces::scan().context("cannot list network namespaces; is /proc mounted?")?;
        let source = plan.job.from().map(|from| namespaces.source(from)).transpose()?;
        let mut inventory = Inventory::new(namespaces, &plan.kubernetes);
        if let Some(source) = source.as_ref().filter(|source| source.netns.id() != inventory.namespaces.own().id()) {
            inventory.cluster.notice_source(source.netns.id());
        }
        if let Job::Command { words, .. } = &plan.job {
            inventory.cluster.notice_command(words);
        }
        let filter = if let Job::Watch { filter, .. } = &plan.job { Some(filter.clone()) } else { None };
        let options = capture::Options {
            filter,
            losses: matches!(plan.job, Job::Watch { losses: true, .. }),
            source: source.as_ref().map(|source| source.netns.clone()),
            ..plan.capture.clone()
        };
        let (exact, payloads) = (detail.exact, detail.payloads);
        let capture = Capture::start_with(&options, detail, &mut inventory)?;
        let plan = &with_service_found(plan, &mut inventory, source.as_ref())?;
        let mut wakeups = Wakeups::new(&capture, signals, stop)?;
        announce_ready(plan)?;
        let header = header(&capture, plan.job.mode());
        let session = Session::new(capture, inventory, header, observer);
        match &plan.job {
            Job::Watch { losses, count, duration, .. } => {
                let limits =
                    watch::Limits { losses: *losses, count: *count, duration: *duration, timeout: plan.timeout, exact };
                watch::run(session, &mut wakeups, limits).await
            }
            Job::Tries(batch) => tries::run(session, &mut wakeups, batch, plan.timeout, payloads).await,
            _ => trace::run(session, &mut wakeups, plan, payloads, source).await,
        }
    })
}

/// Returns the same plan, with a `svc/` target's address and port filled in.
fn with_service_found(plan: &Plan, inventory: &mut Inventory, source: Option<&Source>) -> Result<Plan> {
    let mut plan = plan.clone();
    if let Job::Target { target, .. } = &mut plan.job
        && let Some(service) = target.service()
    {
        let Inventory { namespaces, rules, cluster } = inventory;
        *target = target.at(&cluster.find_from(namespaces, rules, source, service)?);
    }
    Ok(plan)
}

fn header(capture: &Capture, mode: Mode) -> Header {
    let system = rustix::system::uname();
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
    Header {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        kernel: system.release().to_string_lossy().into_owned(),
        host: system.nodename().to_string_lossy().into_owned(),
        started: now.saturating_sub(capture.now()),
        probes: capture.probe_set(),
        mode,
    }
}
