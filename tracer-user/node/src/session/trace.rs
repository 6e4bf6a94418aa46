//! `trace`: follows what the launcher starts, and stops as soon as the answer is certain.

use anyhow::{Context, Result};
use rustc_hash::FxHashSet;
use tokio::process::Child;

use super::launcher::{self, News};
use super::ledger::{Ledger, MILLISECOND, Open, SECOND};
use super::{Job, Plan, Wakers};
use crate::client::Attempt;
use crate::inventory::Source;
use lasthop_model::{FlowId, Outcome, SocketId};

/// How long a packet that is on its way may take to be seen again.
const GRACE: u64 = 50 * MILLISECOND;

/// How far the job has got.
#[derive(Default)]
struct Work {
    /// When the target's address was known.
    resolved: Option<u64>,
    /// Their sockets stay open until the end, so that closing them is no part of the trace.
    attempts: Vec<Attempt>,
    returned: FxHashSet<SocketId>,
    child: Option<Child>,
    exited: bool,
    failure: Option<anyhow::Error>,
}

impl Work {
    fn hear(&mut self, news: News, ledger: &mut Ledger<'_>) -> Result<()> {
        match news {
            News::Resolved => self.resolved = Some(ledger.horizon),
            News::Spawned(child) => self.child = Some(child),
            News::Attempted(attempt) => {
                let inode = attempt.socket.as_ref().and_then(|socket| rustix::fs::fstat(socket).ok());
                self.returned.extend(inode.map(|status| SocketId(status.st_ino)));
                self.attempts.push(attempt);
            }
            News::Failed(error) => self.failure = Some(error),
        }
        if self.failure.is_none() { ledger.start() } else { Ok(()) }
    }

    /// Whether every connection has returned or is lost for good, or the command has ended.
    fn is_over(&self, job: &Job, ledger: &Ledger<'_>) -> bool {
        let (Job::Target { repeat, .. }, Some(resolved)) = (job, self.resolved) else {
            return self.exited || self.failure.is_some();
        };
        let statuses = ledger.open.values().filter(|open| open.first >= resolved).filter_map(|open| open.status);
        let hopeless = statuses.filter(|status| {
            status.lost_for_good && status.socket.is_some_and(|socket| !self.returned.contains(&socket))
        });
        self.failure.is_some() || self.attempts.len() + hopeless.count() >= *repeat as usize
    }
}

/// Whether waiting may still change a flow's verdict, though its client has finished.
fn is_undecided(open: &Open, now: u64, timeout: u64, socket_open: bool) -> bool {
    let Some(status) = open.status else { return false };
    let waited = now.saturating_sub(status.since);
    let patience = match status.outcome {
        Outcome::Unknown => timeout,
        Outcome::Dropped if socket_open && !status.lost_for_good => timeout,
        Outcome::LeftNode => timeout.min(SECOND),
        _ => 0,
    };
    waited < patience || (status.in_flight && now.saturating_sub(open.last) < GRACE)
}

/// Ends a command's flows that are over, while the node is still as they found it.
fn end_finished(ledger: &mut Ledger<'_>) {
    let now = ledger.horizon;
    let finished = |open: &Open| {
        let done = |outcome| matches!(outcome, Outcome::Delivered | Outcome::Rejected);
        let over = open
            .status
            .is_some_and(|status| done(status.outcome) && status.tcp && (status.closed || status.lost_for_good));
        over && !open.news && now.saturating_sub(open.last) > 4 * GRACE
    };
    let flows: Vec<FlowId> = ledger.open.iter().filter(|(_, open)| finished(open)).map(|(&flow, _)| flow).collect();
    flows.into_iter().for_each(|flow| end(ledger, flow));
}

/// What follows a flow that had closed is stragglers, and is passed over.
fn end(ledger: &mut Ledger<'_>, flow: FlowId) {
    if ledger.capture.continues(flow).is_some() {
        ledger.pass_over(flow);
    } else {
        ledger.end(flow);
    }
}

async fn exit_of(child: &mut Option<Child>) {
    match child {
        Some(child) => drop(child.wait().await),
        None => std::future::pending().await,
    }
}

pub async fn run(mut ledger: Ledger<'_>, wakers: &mut Wakers, plan: &Plan, source: Option<Source>) -> Result<()> {
    let adopter = ledger.capture.adopter().context("the probes follow no process")?;
    ledger.inventory.refresh();
    let mut launcher = launcher::launch(plan.job.clone(), source, adopter, plan.timeout)?;
    let (timeout, own_client) = (plan.timeout.as_nanos() as u64, matches!(plan.job, Job::Target { .. }));
    let mut work = Work::default();
    let interrupted = loop {
        // The client's news comes after its packets, so whatever it tells of is read here.
        let more = ledger.read();
        ledger.judge(work.exited || own_client);
        let mut open = ledger.open.values();
        if !more
            && work.is_over(&plan.job, &ledger)
            && !open.any(|open| is_undecided(open, ledger.horizon, timeout, own_client))
        {
            break false;
        }
        if !own_client {
            end_finished(&mut ledger);
        }
        if !ledger.tick() {
            break true;
        }
        tokio::select! {
            biased;
            Some(news) = launcher.news.recv() => work.hear(news, &mut ledger)?,
            () = exit_of(&mut work.child), if !work.exited => work.exited = true,
            go_on = wakers.wait(ledger.patience(more)) => if !go_on { break true },
        }
    };

    if interrupted {
        ledger.read();
        ledger.start()?;
    }
    for flow in ledger.open.keys().copied().collect::<Vec<FlowId>>() {
        end(&mut ledger, flow);
    }
    drop(launcher);
    // A name that does not resolve is an error, but a lookup that the network lost is worth explaining first.
    let explains = |report: &lasthop_analysis::report::Report| {
        report.flows.iter().any(|flow| flow.verdict.outcome != Outcome::Delivered)
    };
    ledger.finish(interrupted, |report| work.failure.is_none() || explains(report))?;
    work.failure.map_or(Ok(()), Err)
}
