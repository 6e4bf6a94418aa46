//! A try that is under way, and when it is over.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lasthop_model::{Attempted, FlowId, Observed, Outcome, Record, SocketId, Try};
use rustc_hash::FxHashMap;

use super::clients::News;
use crate::capture::Payloads;
use crate::client::Attempt;
use crate::session::clock::SECOND;
use crate::session::flows::Flows;
use crate::session::state::Session;
use crate::session::trace::is_story_undecided;

/// The open flows that begin a story, by the socket that sent them.
pub type BySocket = FxHashMap<SocketId, Vec<FlowId>>;

/// Dropping it cancels the client, and closes its socket.
pub struct Running {
    pub record: Try,
    pub cancel: Arc<AtomicBool>,
    /// How many of the sockets are those of look-ups. None while there may be more.
    lookups: Option<usize>,
    attempt: Option<(Attempt, Attempted)>,
}

impl Running {
    pub fn new(record: Try) -> Self {
        Self { record, cancel: Arc::default(), lookups: None, attempt: None }
    }

    pub fn take(&mut self, news: News) {
        match news {
            News::Socket(socket) => self.record.sockets.push(socket),
            News::Resolved => self.lookups = Some(self.record.sockets.len()),
            News::Attempted(attempt, seen) => self.attempt = Some((attempt, seen)),
            News::Failed(error) => self.record.error = Some(error),
        }
    }

    pub fn flows<'a>(&'a self, by_socket: &'a BySocket) -> impl Iterator<Item = FlowId> + 'a {
        self.record.sockets.iter().filter_map(|socket| by_socket.get(socket)).flatten().copied()
    }

    fn connection(&self, by_socket: &BySocket) -> Option<FlowId> {
        by_socket.get(self.record.sockets.get(self.lookups?)?)?.first().copied()
    }

    /// Whether the client has ended, or there is no point in its waiting.
    pub fn has_its_answer(&self, flows: &Flows, by_socket: &BySocket, now: u64) -> bool {
        let status = self.connection(by_socket).and_then(|flow| flows.open.get(&flow)?.status);
        let is_settled = status.is_some_and(|status| {
            // A server that got a datagram which it does not understand answers at once, or never.
            let has_reached_the_port = status.outcome == Outcome::Delivered
                && (status.exchanged_data
                    || (!status.tcp && status.awaited_since.is_none() && now > status.since + SECOND));
            status.final_loss || (self.record.purpose.tests_only_the_port() && has_reached_the_port)
        });
        self.attempt.is_some() || self.record.error.is_some() || is_settled
    }

    pub fn is_over(&self, flows: &Flows, by_socket: &BySocket, now: u64, timeout: u64) -> bool {
        self.has_its_answer(flows, by_socket, now)
            && !self.flows(by_socket).any(|flow| is_story_undecided(flows, flow, now, timeout, true))
    }

    /// Records the try, and gives its flows their verdicts.
    pub fn end(mut self, session: &mut Session<'_>, by_socket: &BySocket, payloads: Payloads) {
        session.record(Record::Try(self.record.clone().into()));
        let attempt = self.attempt.take();
        if let Some((flow, (_, seen))) = self.connection(by_socket).zip(attempt.as_ref()) {
            let reply = seen.reply.clone().filter(|_| payloads == Payloads::Read);
            session.observe(flow, Observed::Attempted(Attempted { reply, ..seen.clone() }));
        }
        self.flows(by_socket).for_each(|flow| _ = session.end(flow));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.cancel.store(true, Ordering::Relaxed);
    }
}
