//! `trace`: follows what the launcher starts, and stops as soon as the answer is certain.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use anyhow::{Context, Result};
use lasthop_analysis::report::Report;
use lasthop_model::{Attempted, Exit, FlowId, Observed, Outcome, Record, SocketId};
use rustc_hash::FxHashMap;
use tokio::process::Child;

use super::clock::{MILLISECOND, SECOND};
use super::flows::{Flows, OpenFlow};
use super::launcher::{self, Update};
use super::state::Session;
use super::{Job, Plan, Wakeups};
use crate::capture::Payloads;
use crate::client::Attempt;
use crate::inventory::Source;

/// How long a packet that is on its way may take to be seen again.
const GRACE: u64 = 50 * MILLISECOND;

/// How far the job has got.
#[derive(Default)]
struct JobState {
    /// When the target's address was known.
    resolved: Option<u64>,
    /// The connections that have ended. Their sockets stay open, so that closing them is no part of the trace.
    attempts: Vec<Attempt>,
    /// What the client saw on each of those sockets.
    returned: FxHashMap<SocketId, Attempted>,
    /// COMMAND, and when it started.
    child: Option<(Child, u64)>,
    /// COMMAND has exited, or the target's name did not resolve.
    exited: bool,
    failure: Option<anyhow::Error>,
}

impl JobState {
    fn apply(&mut self, update: Update, session: &mut Session<'_>) -> Result<()> {
        match update {
            Update::Resolved => self.resolved = Some(session.read_until),
            Update::Unresolved => {
                self.exited = true;
                session.record(Record::Unresolved);
            }
            Update::Spawned(child) => self.child = Some((child, session.capture.now())),
            Update::Attempted(attempt, seen) => {
                let inode = attempt.socket.as_ref().and_then(|socket| rustix::fs::fstat(socket).ok());
                self.returned.extend(inode.map(|status| (SocketId(status.st_ino), seen)));
                self.attempts.push(attempt);
            }
            Update::Failed(error) => self.failure = Some(error),
        }
        if self.failure.is_none() { session.start() } else { Ok(()) }
    }

    fn record_exit(&mut self, status: Option<ExitStatus>, session: &mut Session<'_>) {
        self.exited = true;
        if let Some((status, (_, started))) = status.zip(self.child.as_ref()) {
            let duration = session.capture.now().saturating_sub(*started);
            session.record(Record::Exit(Exit { status: status.code(), signal: status.signal(), duration }));
        }
    }

    /// Records what lasthop's own client saw, with the flow of each of its sockets.
    fn record_attempts(&mut self, payloads: Payloads, session: &mut Session<'_>) {
        let sockets = session.flows.open.iter().filter_map(|(&flow, open)| Some((flow, open.status?.socket?)));
        for (flow, socket) in sockets.collect::<Vec<(FlowId, SocketId)>>() {
            if let Some(seen) = self.returned.remove(&socket) {
                let reply = seen.reply.filter(|_| payloads == Payloads::Read);
                session.observe(flow, Observed::Attempted(Attempted { reply, ..seen }));
            }
        }
    }

    /// Whether the command has exited, or each connection to the target has either ended or met a final loss.
    fn is_over(&self, job: &Job, session: &Session<'_>) -> bool {
        let (Job::Target { repeat, .. }, Some(resolved)) = (job, self.resolved) else {
            return self.exited || self.failure.is_some();
        };
        let statuses = session.flows.open.values().filter(|open| open.first >= resolved).filter_map(|open| open.status);
        let lost = statuses.filter(|status| {
            status.final_loss && status.socket.is_some_and(|socket| !self.returned.contains_key(&socket))
        });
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

/// Whether waiting may still change the story that begins with this flow.
pub(super) fn is_story_undecided(flows: &Flows, root: FlowId, now: u64, timeout: u64, own_client: bool) -> bool {
    flows.story(root).into_iter().any(|(flow, open)| {
        // A handshake alone proves only that a process listens. If that is a proxy, its own flow follows shortly.
        let proxy_wait =
            open.status.and_then(|status| status.proxy_wait).filter(|_| flows.links.onward(flow).next().is_none());
        let awaits_a_proxy = proxy_wait.is_some_and(|wait| now.saturating_sub(open.last) < wait.min(timeout));
        awaits_a_proxy || is_undecided(open, now, timeout, own_client)
    })
}

/// Ends a command's finished flows now, and not at its exit, since the node's state may have changed by then.
fn end_finished(session: &mut Session<'_>, timeout: u64) {
    let (now, flows) = (session.read_until, &session.flows);
    let finished = |open: &OpenFlow| {
        let done = |outcome| matches!(outcome, Outcome::Delivered | Outcome::Rejected);
        let over = open
            .status
            .is_some_and(|status| done(status.outcome) && status.tcp && (status.closed || status.final_loss));
        over && !open.stale && now.saturating_sub(open.last) > 4 * GRACE
    };
    let roots = flows.open.iter().filter(|(flow, open)| finished(open) && flows.is_root(**flow)).map(|(&flow, _)| flow);
    let decided: Vec<FlowId> = roots.filter(|&root| !is_story_undecided(flows, root, now, timeout, false)).collect();
    decided.into_iter().for_each(|flow| end(session, flow));
}

/// Ends a flow. One that only continues a closed connection holds its late packets, and is not reported.
fn end(session: &mut Session<'_>, flow: FlowId) {
    if session.capture.continues(flow).is_some() || session.capture.is_unselected(flow) {
        session.discard(flow);
    } else {
        session.end(flow);
    }
}

async fn exit_of(child: &mut Option<(Child, u64)>) -> Option<ExitStatus> {
    match child {
        Some((child, _)) => child.wait().await.ok(),
        None => std::future::pending().await,
    }
}

pub async fn run(
    mut session: Session<'_>,
    wakeups: &mut Wakeups,
    plan: &Plan,
    payloads: Payloads,
    source: Option<Source>,
) -> Result<()> {
    let adopter = session.capture.adopter().context("the probes follow no process")?;
    session.inventory.refresh();
    let mut launcher = launcher::launch(plan.job.clone(), source, adopter, plan.timeout)?;
    let (timeout, own_client) = (plan.timeout.as_nanos() as u64, matches!(plan.job, Job::Target { .. }));
    let mut job = JobState::default();
    let interrupted = loop {
        // The launcher sends an update after the packets that it is about, so those are among the waiting events.
        let more = session.read();
        session.update_statuses(job.exited || own_client);
        let (flows, now) = (&session.flows, session.read_until);
        let mut roots = flows.open.keys().copied().filter(|&flow| flows.is_root(flow));
        if !more
            && job.is_over(&plan.job, &session)
            && !roots.any(|root| is_story_undecided(flows, root, now, timeout, own_client))
        {
            break false;
        }
        if !own_client {
            end_finished(&mut session, timeout);
        }
        if !session.tick() {
            break true;
        }
        tokio::select! {
            biased;
            Some(update) = launcher.updates.recv() => job.apply(update, &mut session)?,
            status = exit_of(&mut job.child), if !job.exited => job.record_exit(status, &mut session),
            go_on = wakeups.wait(session.poll_timeout(more)) => if !go_on { break true },
        }
    };

    if interrupted {
        session.read();
        session.start()?;
    }
    session.update_statuses(true);
    job.record_attempts(payloads, &mut session);
    // A flow that ends takes its onward flows with it, so each of those must wait for its turn.
    let mut flows: Vec<FlowId> = session.flows.open.keys().copied().collect();
    flows.sort_by_key(|&flow| (session.capture.is_unselected(flow), !session.flows.is_root(flow)));
    flows.into_iter().for_each(|flow| end(&mut session, flow));
    drop(launcher);
    // A job that fails is an error, but a flow that the network had lost by then is worth explaining first.
    let explains = |report: &Report| report.flows.iter().any(|flow| flow.verdict.outcome != Outcome::Delivered);
    session.finish(interrupted, |report| job.failure.is_none() || explains(report))?;
    job.failure.map_or(Ok(()), Err)
}
