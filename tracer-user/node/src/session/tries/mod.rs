//! `sweep`, and `trace` with several targets: many connections under one set of probes, at a limited rate.
//!
//! Each try has a thread (`clients`), whose sockets tell which flows are its own. It gets its verdict as soon as that is
//! certain (`running`), so the open flows are few however many tries there are.

mod clients;
mod plan;
mod running;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use lasthop_model::{FlowId, Private, Try, command_line};
use rustc_hash::{FxHashMap, FxHashSet};

use self::clients::{Clients, News, Order};
pub use self::plan::{Planned, Sweep, sweep};
use self::running::{BySocket, Running};
use super::Wakeups;
use super::clock::{MILLISECOND, SECOND};
use super::state::Session;
use crate::capture::Payloads;
use crate::inventory::{Inventory, Source};

/// Each has a thread, and most of so many are waiting for a timeout.
const MOST_AT_ONCE: usize = 1024;
/// So many begin between two readings of the ring buffer, which must hold their events.
const MOST_IN_A_BURST: usize = 16;
/// Events are left to gather for this long, since a batch costs as much as many events do.
const PAUSE: Duration = Duration::from_millis(5);
/// How long verdicts may keep the session from reading events. Tries that fell due meanwhile are made up for.
const BUDGET: u64 = 20 * MILLISECOND;

#[derive(Clone, Debug)]
pub struct Batch {
    pub tries: Vec<Planned>,
    /// The source of the tries that have none of their own.
    pub from: Option<String>,
    /// How many tries begin in a second, at most.
    pub rate: u32,
    pub is_sweep: bool,
}

struct Runner<'a> {
    batch: &'a Batch,
    clients: Clients,
    running: BTreeMap<u32, Running>,
    /// How many tries have begun, and when the next one may.
    begun: usize,
    next_due: u64,
    sources: FxHashMap<&'a str, Result<Source, String>>,
    timeout: u64,
    payloads: Payloads,
}

impl<'a> Runner<'a> {
    fn begin_due(&mut self, session: &mut Session<'_>) {
        let now = session.capture.now();
        self.next_due = self.next_due.max(now.saturating_sub(BUDGET));
        let last = self.begun + MOST_IN_A_BURST;
        while let Some(planned) = self.batch.tries.get(self.begun)
            && self.begun < last
            && self.next_due <= now
            && self.running.len() < MOST_AT_ONCE
        {
            let from = planned.from.as_deref().or(self.batch.from.as_deref());
            let mut running = Running::new(Try {
                number: self.begun as u32,
                target: command_line::mask_target(&planned.target.to_string()),
                from: from.map(|from| Private(from.to_owned())),
                service: planned.service.clone().map(Private),
                purpose: planned.purpose,
                handshake_only: planned.target.handshake_only(),
                time: now,
                sockets: Vec::new(),
                error: None,
            });
            if let Err(error) = self.order(planned, from, &mut running, &mut session.inventory) {
                running.take(News::Failed(format!("{error:#}")));
            }
            self.running.insert(running.record.number, running);
            (self.begun, self.next_due) = (self.begun + 1, self.next_due + SECOND / u64::from(self.batch.rate.max(1)));
        }
    }

    fn order(
        &mut self,
        planned: &Planned,
        from: Option<&'a str>,
        running: &mut Running,
        inventory: &mut Inventory,
    ) -> Result<()> {
        let Inventory { namespaces, rules, cluster } = inventory;
        let mut find = |from| namespaces.source(from).map_err(|error| format!("{error:#}"));
        let source = from.map(|from| self.sources.entry(from).or_insert_with(|| find(from)).clone());
        let source = source.transpose().map_err(|error| anyhow!(error))?;
        let mut target = planned.target.clone();
        if let Some(service) = planned.target.service() {
            target = target.at(&cluster.find_from(namespaces, rules, source.as_ref(), service)?);
            running.record.service = Some(Private(service.service.clone()));
        }
        let (number, cancel, abort) = (running.record.number, running.cancel.clone(), self.batch.is_sweep);
        self.clients
            .orders
            .send(Order { number, target, source, cancel, abort })
            .map_err(|_| anyhow!("the client crashed"))
    }

    fn take_news(&mut self) {
        for (number, news) in self.clients.news.try_iter() {
            if let Some(running) = self.running.get_mut(&number) {
                running.take(news);
            }
        }
    }

    /// Ends the tries that are over. At an interruption, those that have their answer are taken to be.
    fn end_finished(&mut self, session: &mut Session<'_>, interrupted: bool) {
        session.update_statuses(true);
        let (by_socket, now, began) = (by_socket(session), session.read_until, session.capture.now());
        let is_over = |running: &Running| match interrupted {
            true => running.has_its_answer(&session.flows, &by_socket, now),
            false => running.is_over(&session.flows, &by_socket, now, self.timeout),
        };
        let over: Vec<u32> = self.running.iter().filter(|one| is_over(one.1)).map(|one| *one.0).collect();
        for number in over {
            if session.capture.now() - began > if interrupted { SECOND / 2 } else { BUDGET } {
                break;
            }
            self.running.remove(&number).into_iter().for_each(|one| one.end(session, &by_socket, self.payloads));
        }
        self.discard_leftovers(session, &by_socket);
    }

    /// The packets with which a finished try's connection closes open a flow again.
    fn discard_leftovers(&self, session: &mut Session<'_>, by_socket: &BySocket) {
        let own: FxHashSet<FlowId> = self.running.values().flat_map(|running| running.flows(by_socket)).collect();
        let (flows, now) = (&session.flows, session.read_until);
        let is_left_over = |flow: FlowId, first: u64| {
            // A new flow's socket may be among the news that has not been taken yet.
            let patience = if session.capture.continues(flow).is_some() { BUDGET } else { SECOND };
            flows.is_root(flow) && !own.contains(&flow) && now.saturating_sub(first) > patience
        };
        let left: Vec<FlowId> =
            flows.open.iter().filter(|one| is_left_over(*one.0, one.1.first)).map(|one| *one.0).collect();
        left.into_iter().for_each(|flow| session.discard(flow));
    }
}

fn by_socket(session: &Session<'_>) -> BySocket {
    let mut by_socket = BySocket::default();
    for (&flow, open) in session.flows.open.iter().filter(|one| session.flows.is_root(*one.0)) {
        if let Some(socket) = open.status.and_then(|status| status.socket) {
            by_socket.entry(socket).or_default().push(flow);
        }
    }
    by_socket
}

pub(super) async fn run(
    mut session: Session<'_>,
    wakeups: &mut Wakeups,
    batch: &Batch,
    timeout: Duration,
    payloads: Payloads,
) -> Result<()> {
    let clients = clients::start(session.capture.adopter().context("the probes follow no process")?, timeout)?;
    session.inventory.refresh();
    session.start()?;
    let (running, sources, timeout) = (BTreeMap::new(), FxHashMap::default(), timeout.as_nanos() as u64);
    let mut runner =
        Runner { batch, clients, running, begun: 0, next_due: session.capture.now(), sources, timeout, payloads };
    let interrupted = loop {
        // A client tells its end after its packets, so those are among the events that are read next.
        runner.take_news();
        let more = session.read();
        // No try begins while events wait, so a slow machine lowers the rate, and loses no event.
        if !more {
            runner.end_finished(&mut session, false);
            runner.begin_due(&mut session);
        }
        if runner.running.is_empty() && runner.begun == batch.tries.len() {
            break false;
        }
        if !session.tick() || !wakeups.sleep(if more { Duration::ZERO } else { PAUSE }).await {
            break true;
        }
    };
    if interrupted {
        runner.take_news();
        while session.read() {}
        runner.end_finished(&mut session, true);
    }
    drop(runner);
    session.flows.open.keys().copied().collect::<Vec<FlowId>>().into_iter().for_each(|flow| session.discard(flow));
    session.finish(interrupted, |_| true)
}
