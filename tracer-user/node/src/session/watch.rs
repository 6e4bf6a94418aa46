//! `watch`: gives each flow that others start its verdict as soon as it is known.
//!
//! A connection that lives on after its verdict is followed in further parts. A part is reported only if it fares
//! otherwise than the last one reported, so a connection that breaks after an hour is still caught.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;

use super::Wakers;
use super::ledger::{Ledger, MILLISECOND, Open, SECOND};
use super::status::Status;
use crate::inventory::devices;
use lasthop_model::{Answer, FlowId, LinkAt, Outcome};

/// Flows are looked over this often, however fast events come.
const SWEEP: u64 = 10 * MILLISECOND;
/// How many failed connections are remembered, so that their retries are not reported again.
const MAX_FAILED: usize = 16_384;
/// kube-proxy's IPVS device holds every Service's address, which says nothing about the node.
const MAX_ADDRESSES: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub losses: bool,
    pub count: Option<u64>,
    pub duration: Option<Duration>,
    pub timeout: Duration,
}

struct Watch {
    limits: Limits,
    reported: u64,
    /// By their first flow, the connections whose last reported outcome was not `delivered`.
    failed: BTreeMap<FlowId, Outcome>,
}

fn is_over(open: &Open, now: u64, timeout: u64) -> bool {
    let idle = now.saturating_sub(open.last);
    let Some(status) = open.status.filter(|_| !open.news) else { return !open.news && idle > timeout };
    match status.outcome {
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
        _ if status.lost_for_good && (idle > 50 * MILLISECOND || status.repeated) => true,
        _ => now.saturating_sub(status.since) > timeout,
    }
}

impl Watch {
    /// Whether a later part of a connection says something new.
    fn is_news(&self, first: FlowId, status: &Status) -> bool {
        match (self.failed.get(&first), status.outcome) {
            (None, Outcome::Delivered) => self.limits.losses && status.lossy,
            (Some(_), Outcome::Delivered) => status.conversed,
            (_, Outcome::Unknown) => false,
            (before, outcome) => before != Some(&outcome) && (status.repeated || status.lost_for_good),
        }
    }

    fn end(&mut self, ledger: &mut Ledger<'_>, flow: FlowId) {
        let (status, first) = (ledger.open.get(&flow).and_then(|open| open.status), ledger.capture.continues(flow));
        let Some(status) = status else { return ledger.pass_over(flow) };
        let lossless = status.outcome == Outcome::Delivered && !status.lossy;
        if first.is_some_and(|first| !self.is_news(first, &status))
            || (self.limits.losses && lossless && first.is_none())
        {
            return ledger.pass_over(flow);
        }
        // Its sightings were held back, so the recording could not show that events were lost among them.
        let damaged = (first.is_some() || self.limits.losses) && ledger.analysis.is_damaged(flow);
        // A retry that got through may have been taken for another flow.
        let forgotten = ledger.open.get(&flow).is_some_and(|open| ledger.capture.may_have_forgotten(open.learnt));
        if damaged || (forgotten && status.outcome != Outcome::Delivered) {
            ledger.count_as_shed();
            return ledger.pass_over(flow);
        }
        if status.outcome == Outcome::Delivered {
            self.failed.remove(&first.unwrap_or(flow));
        } else {
            self.failed.insert(first.unwrap_or(flow), status.outcome);
        }
        if self.failed.len() > MAX_FAILED {
            self.failed.pop_first();
        }
        self.reported += u64::from(ledger.end(flow));
    }

    fn has_enough(&self) -> bool {
        self.limits.count.is_some_and(|count| self.reported >= count)
    }

    /// Ends the flows that are over, or `all`, for at most that many nanoseconds.
    fn sweep(&mut self, ledger: &mut Ledger<'_>, all: bool, budget: u64) {
        ledger.judge(all);
        let (now, timeout) = (ledger.horizon, self.limits.timeout.as_nanos() as u64);
        let over = ledger.open.iter().filter(|(_, open)| all || is_over(open, now, timeout));
        let began = ledger.capture.now();
        for flow in over.map(|(&flow, _)| flow).collect::<Vec<FlowId>>() {
            // The ring must not fill meanwhile, and Ctrl-C must not wait for thousands of verdicts.
            let out_of_time = ledger.capture.now() - began > budget;
            if self.has_enough() || (out_of_time && !all) {
                break;
            } else if out_of_time {
                ledger.count_as_shed();
            } else {
                self.end(ledger, flow);
            }
        }
    }
}

/// Records this node's addresses, by which a joined report knows that a packet was meant for it.
fn record_addresses(ledger: &mut Ledger<'_>) {
    let namespace = ledger.inventory.namespaces.own().id();
    for device in devices::own() {
        let question = LinkAt { namespace, device }.into();
        if let Some(Answer::LinkAt(Some(link))) = ledger.inventory.answer(&question)
            && link.addresses.len() <= MAX_ADDRESSES
            && link
                .addresses
                .iter()
                .any(|net| !matches!(net.addr(), std::net::IpAddr::V6(v6) if v6.is_unicast_link_local()))
        {
            ledger.ask(question);
        }
    }
}

pub async fn run(mut ledger: Ledger<'_>, wakers: &mut Wakers, limits: Limits) -> Result<()> {
    ledger.hold_all = limits.losses;
    ledger.start()?;
    record_addresses(&mut ledger);
    let mut watch = Watch { limits, reported: 0, failed: BTreeMap::new() };
    let deadline = limits.duration.map_or(u64::MAX, |duration| duration.as_nanos() as u64);
    let mut swept = 0;
    let interrupted = loop {
        let more = ledger.read();
        let now = ledger.capture.now();
        if now - swept >= SWEEP {
            watch.sweep(&mut ledger, false, SWEEP);
            swept = ledger.capture.now();
        }
        if watch.has_enough() || now >= deadline {
            break false;
        }
        if !ledger.tick() || !wakers.wait(ledger.patience(more).min(Duration::from_nanos(deadline - now))).await {
            break true;
        }
    };
    ledger.read();
    watch.sweep(&mut ledger, true, if interrupted { SECOND / 4 } else { 5 * SECOND });
    ledger.finish(interrupted, |_| true)
}
