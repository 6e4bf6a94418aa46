//! `watch`: gives each flow that others start its verdict as soon as it is known.
//!
//! If a connection lives on after its verdict, its later packets open a new flow that continues the first. Such a flow
//! is reported only if its outcome differs from the last one reported. So a connection that breaks after an hour is
//! still caught, and a healthy one is reported once.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;

use super::Wakeups;
use super::clock::{MILLISECOND, SECOND};
use super::flows::{Flows, OpenFlow};
use super::idle::Idle;
use super::state::Session;
use super::status::Status;
use crate::inventory::devices;
use lasthop_model::{Answer, FlowId, LinkAt, Outcome, PodRangesIn};

/// The open flows are checked this often for those that are over, however fast events come.
const SWEEP: u64 = 10 * MILLISECOND;
/// When a watch ends, it waits at most this long for the answers to packets that are under way.
const LAST_ANSWERS: u64 = 100 * MILLISECOND;
/// How many failed connections are remembered, so that their retries are not reported again; and as many closed ones.
const MAX_REMEMBERED: usize = 16_384;
/// kube-proxy's IPVS device holds every Service's address, which says nothing about the node.
const MAX_ADDRESSES: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub losses: bool,
    pub count: Option<u64>,
    pub duration: Option<Duration>,
    pub timeout: Duration,
    /// The probes stay on in full while there is nothing to follow.
    pub exact: bool,
}

struct Watch {
    limits: Limits,
    reported: u64,
    /// The outcomes of the connections whose last reported verdict was a failure, each under the id of its first flow.
    failed: BTreeMap<FlowId, Outcome>,
    /// The connections that have been closed or reset, by the same ids.
    closed: BTreeSet<FlowId>,
    idle: Idle,
}

pub fn is_over(open: &OpenFlow, now: u64, timeout: u64) -> bool {
    let idle = now.saturating_sub(open.last);
    let Some(status) = open.status.filter(|_| !open.stale) else { return !open.stale && idle > timeout };
    let awaited_since = status.awaited_since.filter(|_| now.saturating_sub(open.first) < 3 * timeout);
    match status.outcome {
        Outcome::Delivered if status.ack_lost => idle > timeout,
        // The answer may yet come, and be dropped.
        Outcome::Delivered if awaited_since.is_some() => now.saturating_sub(awaited_since.unwrap_or(0)) > timeout,
        Outcome::Delivered => {
            let done = status.closed || (!status.tcp && !status.unanswered);
            // The first retry of a SYN comes after a second, and shows whether a reply that left has arrived.
            let pause = if done {
                50 * MILLISECOND
            } else if status.unanswered {
                3 * SECOND / 2
            } else {
                SECOND
            };
            idle > pause || now.saturating_sub(open.first) > timeout
        }
        // TCP's first few retransmissions are at most a second apart, and so are many a resolver's retries.
        _ if status.final_loss && status.may_recover => {
            idle > 6 * SECOND / 5 || now.saturating_sub(status.since) > timeout
        }
        _ if status.final_loss && (idle > 50 * MILLISECOND || status.repeated) => true,
        _ => now.saturating_sub(status.since) > timeout,
    }
}

/// Whether a flow is over, and each of its onward flows has its verdict too.
fn is_story_over(flows: &Flows, root: FlowId, now: u64, timeout: u64) -> bool {
    let is_served = |open: &OpenFlow| {
        open.status.is_some_and(|status| status.outcome == Outcome::Delivered && status.awaited_since.is_none())
    };
    flows.story(root).into_iter().all(|(flow, open)| is_over(open, now, timeout) || (flow != root && is_served(open)))
}

/// Whether the request on a flow failed, as far as its own answer and its onward flows show.
fn has_failed_request(session: &Session<'_>, flow: FlowId) -> bool {
    let has_failed = |member: FlowId, status: Status| {
        let verdict = || session.analysis.preview(member, session.read_until).map(|preview| preview.verdict);
        (member != flow && status.final_loss)
            || (status.may_have_failed && verdict().is_some_and(|verdict| verdict.failed_answer().is_some()))
    };
    session
        .flows
        .story(flow)
        .into_iter()
        .any(|(member, open)| open.status.is_some_and(|status| has_failed(member, status)))
}

impl Watch {
    /// Whether a flow that continues the flow `first` is worth reporting.
    fn has_new_outcome(&self, first: FlowId, status: &Status, request_failed: bool) -> bool {
        let met_a_closed_end = status.closed_early || (status.midstream && status.outcome == Outcome::Rejected);
        match (self.failed.get(&first), status.outcome) {
            // A duplicate that was held up on its way comes after the close.
            _ if met_a_closed_end && self.closed.contains(&first) => false,
            (None, Outcome::Delivered) => {
                if self.limits.losses {
                    status.lossy
                } else {
                    status.closed_early || request_failed
                }
            }
            // A late answer to a request that was reported as unanswered, or the next failure of many, is no news.
            (Some(Outcome::Delivered), Outcome::Delivered) => false,
            (Some(_), Outcome::Delivered) => status.exchanged_data,
            (_, Outcome::Unknown) => false,
            // An end gives up on a connection that stays broken, and then resets whatever still reaches it.
            (Some(Outcome::Dropped | Outcome::LeftNode), Outcome::Rejected) if status.midstream => false,
            (before, outcome) => before != Some(&outcome) && (status.repeated || status.final_loss),
        }
    }

    fn end(&mut self, session: &mut Session<'_>, flow: FlowId, stopping: bool) {
        let (status, first) =
            (session.flows.open.get(&flow).and_then(|open| open.status), session.capture.continues(flow));
        let Some(status) = status else { return session.discard(flow) };
        self.idle.note_end(first.unwrap_or(flow), &status, session.read_until);
        let lossless = status.outcome == Outcome::Delivered && !status.lossy;
        let request_failed = !self.limits.losses && has_failed_request(session, flow);
        let is_old_news = first.is_some_and(|first| !self.has_new_outcome(first, &status, request_failed));
        if status.surely_closed && self.closed.insert(first.unwrap_or(flow)) && self.closed.len() > MAX_REMEMBERED {
            self.closed.pop_first();
        }
        if is_old_news || (self.limits.losses && lossless && first.is_none()) {
            if let Some(first) = first.filter(|_| lossless && status.exchanged_data && !request_failed) {
                self.failed.remove(&first);
            }
            return session.discard(flow);
        }
        // Deferred sightings are written after any `Lost` record, so a replay could not tell that they have gaps.
        let damaged =
            session.flows.open.get(&flow).is_some_and(|open| open.deferred) && session.analysis.is_damaged(flow);
        // If the probes' table has evicted the flow, a retry that got through was taken for another flow.
        let forgotten =
            session.flows.open.get(&flow).is_some_and(|open| session.capture.may_have_forgotten(open.learnt));
        if damaged || (forgotten && status.outcome != Outcome::Delivered) {
            session.flows.shed += 1;
            return session.discard(flow);
        }
        if status.outcome == Outcome::Delivered && !request_failed {
            self.failed.remove(&first.unwrap_or(flow));
        } else {
            self.failed.insert(first.unwrap_or(flow), status.outcome);
        }
        if self.failed.len() > MAX_REMEMBERED {
            self.failed.pop_first();
        }
        // One drop may be chance. If the watch stops before the retransmission, the verdict is left unknown.
        let too_soon = stopping && status.retry_due.is_some_and(|due| session.read_until < due);
        let story = session.flows.story(flow).into_iter();
        let selected: Vec<FlowId> = story.filter(|(_, open)| !open.unselected).map(|(member, _)| member).collect();
        if session.end_at(flow, if too_soon { status.since } else { session.read_until }) {
            self.reported += selected.iter().filter(|member| !session.flows.open.contains_key(member)).count() as u64;
        }
    }

    fn has_enough(&self) -> bool {
        self.limits.count.is_some_and(|count| self.reported >= count)
    }

    /// Ends the flows that are over, or `all` of them. It stops after `budget` nanoseconds, and returns whether that
    /// left any waiting.
    fn sweep(&mut self, session: &mut Session<'_>, all: bool, budget: u64) -> bool {
        session.update_statuses(all);
        let (now, timeout) = (session.read_until, self.limits.timeout.as_nanos() as u64);
        let flows = &session.flows;
        let is_due = |flow: FlowId, open: &OpenFlow| {
            is_over(open, now, timeout) && flows.is_root(flow) && is_story_over(flows, flow, now, timeout)
        };
        let over = flows.open.iter().filter(|(flow, open)| if all { !open.unselected } else { is_due(**flow, open) });
        let began = session.capture.now();
        for flow in over.map(|(&flow, _)| flow).collect::<Vec<FlowId>>() {
            // The ring buffer must not fill up meanwhile, and Ctrl-C must not wait for thousands of verdicts.
            let out_of_time = session.capture.now() - began > budget;
            if self.has_enough() || (out_of_time && !all) {
                return out_of_time;
            } else if out_of_time {
                session.flows.shed += u64::from(session.flows.open.contains_key(&flow));
            } else {
                self.end(session, flow, all);
            }
        }
        false
    }
}

/// Records the addresses of this node and of its pods. A joined report needs them to tell that a packet was meant for this node.
fn record_addresses(session: &mut Session<'_>) {
    let namespace = session.inventory.namespaces.own().id();
    session.ask(PodRangesIn { namespace }.into());
    for device in devices::own() {
        let question = LinkAt { namespace, device }.into();
        if let Some(Answer::LinkAt(Some(link))) = session.inventory.answer(&question)
            && link.addresses.len() <= MAX_ADDRESSES
            && link
                .addresses
                .iter()
                .any(|net| !matches!(net.addr(), std::net::IpAddr::V6(v6) if v6.is_unicast_link_local()))
        {
            session.ask(question);
        }
    }
}

/// Reads every event from before the watch `stopped`, and gives the flows that had only just begun time to be answered.
/// Otherwise a watch of a busy and healthy node would nearly always end with some flow `unknown`.
async fn read_remaining_events(session: &mut Session<'_>, stopped: u64) {
    let is_unanswered = |open: &OpenFlow| {
        let undecided = open.status.is_none_or(|status| matches!(status.outcome, Outcome::Unknown | Outcome::LeftNode));
        undecided && !open.unselected && open.last + LAST_ANSWERS > stopped
    };
    loop {
        let more = session.read();
        if session.read_until < stopped {
            continue;
        }
        session.update_statuses(true);
        if session.read_until >= stopped + LAST_ANSWERS || !session.flows.open.values().any(is_unanswered) {
            return;
        }
        if !more {
            tokio::time::sleep(Duration::from_nanos(SWEEP)).await;
        }
    }
}

pub async fn run(mut session: Session<'_>, wakeups: &mut Wakeups, limits: Limits) -> Result<()> {
    session.flows.defer_all = limits.losses;
    session.start()?;
    record_addresses(&mut session);
    let mut watch =
        Watch { limits, reported: 0, failed: BTreeMap::new(), closed: BTreeSet::new(), idle: Idle::default() };
    let deadline = limits.duration.map_or(u64::MAX, |duration| duration.as_nanos() as u64);
    let (mut swept, mut verdicts_wait) = (0, false);
    let interrupted = loop {
        let more = session.read();
        if !limits.exact {
            watch.idle.update(&mut session, limits.losses);
        }
        let now = session.capture.now();
        if now - swept >= SWEEP || (verdicts_wait && !more) {
            verdicts_wait = watch.sweep(&mut session, false, SWEEP);
            swept = session.capture.now();
        }
        if watch.has_enough() || now >= deadline {
            break false;
        }
        if !session.tick() {
            break true;
        }
        // While flows are open, events are left to gather until the next sweep. A batch costs a wakeup and a check of
        // each namespace's rules, however few events it holds.
        let timeout = session.poll_timeout(more || verdicts_wait).min(Duration::from_nanos(deadline - now));
        let idle = session.flows.open.is_empty();
        if !(if idle { wakeups.wait(timeout).await } else { wakeups.sleep(timeout).await }) {
            break true;
        }
    };
    let stopped = session.flows.stop_admitting(&session.capture);
    if !watch.has_enough() {
        read_remaining_events(&mut session, stopped).await;
    }
    watch.sweep(&mut session, true, if interrupted { SECOND } else { 5 * SECOND });
    session.finish(interrupted, |_| true)
}
