//! `trace`: follows what the launcher starts, and stops as soon as the answer is certain.

use anyhow::{Context, Result};
use lasthop_analysis::report::Report;
use rustc_hash::FxHashSet;
use tokio::process::Child;

use super::clock::{MILLISECOND, SECOND};
use super::flows::OpenFlow;
use super::launcher::{self, Update};
use super::state::Session;
use super::{Job, Plan, Wakeups};
use crate::client::Attempt;
use crate::inventory::Source;
use lasthop_model::{FlowId, Outcome, SocketId};

/// How long a packet that is on its way may take to be seen again.
const GRACE: u64 = 50 * MILLISECOND;

/// How far the job has got.
#[derive(Default)]
struct JobState {
    /// When the target's address was known.
    resolved: Option<u64>,
    /// The connections that have ended. Their sockets stay open, so that closing them is no part of the trace.
    attempts: Vec<Attempt>,
    /// The sockets of those connections.
    returned: FxHashSet<SocketId>,
    child: Option<Child>,
    exited: bool,
    failure: Option<anyhow::Error>,
}

impl JobState {
    fn apply(&mut self, update: Update, session: &mut Session<'_>) -> Result<()> {
        match update {
            Update::Resolved => self.resolved = Some(session.read_until),
            Update::Spawned(child) => self.child = Some(child),
            Update::Attempted(attempt) => {
                let inode = attempt.socket.as_ref().and_then(|socket| rustix::fs::fstat(socket).ok());
                self.returned.extend(inode.map(|status| SocketId(status.st_ino)));
                self.attempts.push(attempt);
            }
            Update::Failed(error) => self.failure = Some(error),
        }
        if self.failure.is_none() { session.start() } else { Ok(()) }
    }

    /// Whether the command has exited, or each connection to the target has either ended or met a final loss.
    fn is_over(&self, job: &Job, session: &Session<'_>) -> bool {
        let (Job::Target { repeat, .. }, Some(resolved)) = (job, self.resolved) else {
            return self.exited || self.failure.is_some();
        };
        let statuses = session.flows.open.values().filter(|open| open.first >= resolved).filter_map(|open| open.status);
        let lost = statuses
            .filter(|status| status.final_loss && status.socket.is_some_and(|socket| !self.returned.contains(&socket)));
        self.failure.is_some() || self.attempts.len() + lost.count() >= *repeat as usize
    }
}

/// Whether waiting may still change a flow's verdict, though its client has finished.
fn is_undecided(open: &OpenFlow, now: u64, timeout: u64, socket_open: bool) -> bool {
    let Some(status) = open.status else { return false };
    let waited = now.saturating_sub(status.since);
    let limit = match status.outcome {
        Outcome::Unknown => timeout,
        Outcome::Dropped if socket_open && !status.final_loss => timeout,
        // The kernel goes on retransmitting for a command that has sent its data and exited.
        Outcome::Dropped if status.may_recover && !status.final_loss => timeout.min(SECOND / 2),
        Outcome::LeftNode => timeout.min(SECOND),
        _ => 0,
    };
    waited < limit || (status.in_flight && now.saturating_sub(open.last) < GRACE)
}

/// Ends a command's finished flows now, and not at its exit, since the node's state may have changed by then.
fn end_finished(session: &mut Session<'_>) {
    let now = session.read_until;
    let finished = |open: &OpenFlow| {
        let done = |outcome| matches!(outcome, Outcome::Delivered | Outcome::Rejected);
        let over = open
            .status
            .is_some_and(|status| done(status.outcome) && status.tcp && (status.closed || status.final_loss));
        over && !open.stale && now.saturating_sub(open.last) > 4 * GRACE
    };
    let flows: Vec<FlowId> =
        session.flows.open.iter().filter(|(_, open)| finished(open)).map(|(&flow, _)| flow).collect();
    flows.into_iter().for_each(|flow| end(session, flow));
}

/// Ends a flow. One that only continues a closed connection holds its late packets, and is not reported.
fn end(session: &mut Session<'_>, flow: FlowId) {
    if session.capture.continues(flow).is_some() {
        session.discard(flow);
    } else {
        session.end(flow);
    }
}

async fn exit_of(child: &mut Option<Child>) {
    match child {
        Some(child) => drop(child.wait().await),
        None => std::future::pending().await,
    }
}

pub async fn run(mut session: Session<'_>, wakeups: &mut Wakeups, plan: &Plan, source: Option<Source>) -> Result<()> {
    let adopter = session.capture.adopter().context("the probes follow no process")?;
    session.inventory.refresh();
    let mut launcher = launcher::launch(plan.job.clone(), source, adopter, plan.timeout)?;
    let (timeout, own_client) = (plan.timeout.as_nanos() as u64, matches!(plan.job, Job::Target { .. }));
    let mut job = JobState::default();
    let interrupted = loop {
        // The launcher sends an update after the packets that it is about, so those are among the waiting events.
        let more = session.read();
        session.update_statuses(job.exited || own_client);
        let mut open = session.flows.open.values();
        if !more
            && job.is_over(&plan.job, &session)
            && !open.any(|open| is_undecided(open, session.read_until, timeout, own_client))
        {
            break false;
        }
        if !own_client {
            end_finished(&mut session);
        }
        if !session.tick() {
            break true;
        }
        tokio::select! {
            biased;
            Some(update) = launcher.updates.recv() => job.apply(update, &mut session)?,
            () = exit_of(&mut job.child), if !job.exited => job.exited = true,
            go_on = wakeups.wait(session.poll_timeout(more)) => if !go_on { break true },
        }
    };

    if interrupted {
        session.read();
        session.start()?;
    }
    for flow in session.flows.open.keys().copied().collect::<Vec<FlowId>>() {
        end(&mut session, flow);
    }
    drop(launcher);
    // A name that does not resolve is an error, but a lookup that the network lost is worth explaining first.
    let explains = |report: &Report| report.flows.iter().any(|flow| flow.verdict.outcome != Outcome::Delivered);
    session.finish(interrupted, |report| job.failure.is_none() || explains(report))?;
    job.failure.map_or(Ok(()), Err)
}
