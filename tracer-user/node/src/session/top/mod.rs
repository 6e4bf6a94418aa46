//! `top`: counts the flows that lose a packet, by kind, and explains each kind once.
//!
//! The tripwire reports a loss. `examine` finds its kind from the packet and the node's state, `kinds` counts it, and
//! `observe` then follows a retry or the next such flow with the full probes, for a better explanation.

mod allowance;
mod examine;
mod kinds;
mod observe;
mod pods;
mod scans;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use lasthop_analysis::report::{Coverage, Flow, Report};
use lasthop_analysis::top::{Kind, Losses};
use lasthop_model::{End, Header, Record};

use self::examine::Examiner;
use self::kinds::Kinds;
use self::observe::Lookout;
use super::clock::{MILLISECOND, SECOND};
use super::state::Session;
use super::{Job, Observer, Plan, Progress, Stop, Wakeups};
use crate::capture::{self, Capture};
use crate::inventory::Inventory;
use crate::inventory::namespaces::Namespaces;

/// While the full probes are off, losses are left to gather for this long. Each batch costs a wakeup.
const GATHERING: Duration = Duration::from_millis(50);
/// The table is handed on so often if it has changed, and otherwise once a second.
const REFRESH: u64 = 100 * MILLISECOND;

/// The state of a running `top`.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub losses: Losses,
    /// The flows of each kind so far, under a number that stays the same if the kind comes to be explained better.
    pub tallies: Vec<(u64, Kind, u64)>,
    /// The flows so far whose kind is not known.
    pub unexamined: u64,
    /// The full probes are on.
    pub observing: bool,
}

/// Receives what `top` produces. It is called between reads of the probes, so it must not block for long.
pub trait Viewer {
    fn started(&mut self, header: &Header) -> Result<()>;
    /// The next part of a recording that has one example of each kind.
    fn record(&mut self, records: &[Record]);
    fn update(&mut self, snapshot: Snapshot);
}

/// Runs until the plan's duration is over, `stop` is requested or a signal comes. The plan is that of a watch.
pub fn run(plan: &Plan, viewer: &mut dyn Viewer, stop: Stop) -> Result<Losses> {
    let Job::Watch { filter, duration, .. } = &plan.job else { bail!("top takes a filter, and no target") };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        capture::check_privileges()?;
        let signals = super::catch_signals()?;
        let namespaces = Namespaces::scan().context("cannot list network namespaces; is /proc mounted?")?;
        let mut inventory = Inventory::new(namespaces, &plan.kubernetes);
        let options = capture::Options { filter: Some(filter.clone()), losses: true, ..plan.capture.clone() };
        let capture = Capture::start_tripwire(&options, &mut inventory)?;
        let wakeups = Wakeups::new(&capture, signals, stop)?;
        let header = super::header(&capture, plan.job.mode());
        viewer.started(&header)?;
        super::announce_ready(plan)?;
        let deadline = duration.map_or(u64::MAX, |duration| capture.now().saturating_add(duration.as_nanos() as u64));
        let mut unobserved = Unobserved;
        let mut session = Session::new(capture, inventory, header, &mut unobserved);
        session.flows.defer_all = true;
        session.start()?;
        count(session, wakeups, viewer, deadline, Lookout::new(plan.timeout.as_nanos() as u64)).await
    })
}

async fn count(
    mut session: Session<'_>,
    mut wakeups: Wakeups,
    viewer: &mut dyn Viewer,
    deadline: u64,
    mut lookout: Lookout,
) -> Result<Losses> {
    let (mut kinds, mut examiner, mut shown) = (Kinds::default(), Examiner::new(), 0);
    let mut is_last = false;
    loop {
        let more = session.read();
        let trips = session.capture.take_trips();
        let was_busy = !trips.is_empty();
        trips.iter().try_for_each(|trip| examiner.take(&mut session, &mut kinds, trip))?;
        if is_last {
            break;
        }
        lookout.update(&mut session, &mut kinds);
        session.tick();
        let now = session.capture.now();
        if now - shown >= if kinds.has_changed || examiner.is_estimating() { REFRESH } else { SECOND } {
            shown = now;
            examiner.count_the_rest(&session, &mut kinds, now);
            viewer.record(&kinds.take_examples(false));
            viewer.update(kinds.snapshot(now, coverage(&session), session.capture.is_armed()));
        }
        let wait = session.poll_timeout(more).min(Duration::from_nanos(deadline.saturating_sub(now)));
        let goes_on = match (session.capture.is_armed(), was_busy) {
            (true, _) => wakeups.sleep(wait.min(Duration::from_millis(10))).await,
            (false, true) => wakeups.sleep(wait.min(GATHERING)).await,
            (false, false) => wakeups.wait(wait).await,
        };
        is_last = !goes_on || session.capture.now() >= deadline;
    }
    lookout.finish(&mut session, &mut kinds);
    examiner.count_the_rest(&session, &mut kinds, u64::MAX);
    let (now, coverage) = (session.capture.now(), coverage(&session));
    drop(session);
    let notes =
        coverage.blind.iter().cloned().map(Record::Blind).chain(coverage.added.iter().cloned().map(Record::Added));
    let end = Record::End(End { time: now, interrupted: false });
    viewer.record(&kinds.take_examples(true).into_iter().chain(notes).chain([end]).collect::<Vec<_>>());
    Ok(kinds.snapshot(now, coverage, false).losses)
}

/// Events are lost only while a flow is observed, and such a flow is not used. No count misses anything by that.
fn coverage(session: &Session<'_>) -> Coverage {
    Coverage { lost_events: 0, ..session.analysis.coverage() }
}

/// `top` records and reports its examples itself, and nothing else that its session sees.
struct Unobserved;

impl Observer for Unobserved {
    fn started(&mut self, _: &Header) -> Result<()> {
        Ok(())
    }

    fn record(&mut self, _: &Record) {}

    fn tick(&mut self, _: &Progress) -> bool {
        true
    }

    fn flow(&mut self, _: Flow, _: &Coverage) -> Option<Flow> {
        None
    }

    fn finished(&mut self, _: Report, _: bool) -> Result<()> {
        Ok(())
    }
}
