//! The channel from a capture to the screen.
//!
//! Sending never waits, so a slow or stopped terminal costs the capture no event. To keep memory bounded meanwhile,
//! a backlog sheds output and healthy flows first, and counts the flows. The recording still gets them all.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use crossterm::event::Event;

use super::app::Update;
use super::flows::ListedFlow;
use lasthop_analysis::report::{Outcome, Report};
use lasthop_analysis::top::Losses;

const BACKLOG: usize = 2000;
const TABLES: usize = 8;

pub(super) enum Message {
    Update(Update),
    /// For [`super::App::add_read_flow`].
    ReadFlow(Box<ListedFlow>),
    /// For [`super::App::finish_reading`].
    ReadAll(Box<Report>),
    /// For [`super::App::show_losses`].
    Losses(Arc<Losses>, bool),
    Input(Event),
    /// A signal came, or the terminal is gone.
    Leave,
}

#[derive(Default)]
struct Counts {
    waiting: AtomicUsize,
    skipped: AtomicU64,
}

#[derive(Clone)]
pub struct Feed {
    sender: Sender<Message>,
    counts: Arc<Counts>,
}

pub struct Inbox {
    receiver: Receiver<Message>,
    pub(super) feed: Feed,
}

pub fn channel() -> (Feed, Inbox) {
    let (sender, receiver) = mpsc::channel();
    let feed = Feed { sender, counts: Arc::default() };
    (feed.clone(), Inbox { receiver, feed })
}

impl Feed {
    pub fn send(&self, update: Update) {
        let limit = match &update {
            Update::Output(_) => BACKLOG / 2,
            Update::Flow(flow) if flow.verdict.outcome == Outcome::Delivered => BACKLOG,
            Update::Flow(_) => 2 * BACKLOG,
            _ => usize::MAX,
        };
        if self.counts.waiting.load(Ordering::Relaxed) < limit {
            self.post(Message::Update(update));
        } else if matches!(update, Update::Flow(_)) {
            self.counts.skipped.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Lists a flow of a recording. It is only a row, so it is never shed.
    pub fn send_read_flow(&self, flow: ListedFlow) {
        self.post(Message::ReadFlow(flow.into()));
    }

    /// Says that the recording has been read to its end. `report` needs no flows.
    pub fn finish_reading(&self, report: Report) {
        self.post(Message::ReadAll(report.into()));
    }

    /// Shows `top`'s table. While the screen is behind, it is left out: a later one will say it all.
    pub fn send_losses(&self, losses: Arc<Losses>, observing: bool) {
        if self.counts.waiting.load(Ordering::Relaxed) < TABLES {
            self.post(Message::Losses(losses, observing));
        }
    }

    /// Makes the screen close, as if by `q`.
    pub fn leave(&self) {
        self.post(Message::Leave);
    }

    /// If the screen has closed, the message is discarded.
    pub(super) fn post(&self, message: Message) {
        self.counts.waiting.fetch_add(1, Ordering::Relaxed);
        let _ = self.sender.send(message);
    }
}

impl Inbox {
    /// Without a timeout, it sleeps until there is a message.
    pub(super) fn receive(&self, timeout: Option<Duration>) -> Option<Message> {
        let counts = &self.feed.counts;
        if let skipped @ 1.. = counts.skipped.swap(0, Ordering::Relaxed) {
            return Some(Message::Update(Update::Skipped(skipped)));
        }
        let message = self.receiver.recv_timeout(timeout.unwrap_or(Duration::MAX)).ok()?;
        counts.waiting.fetch_sub(1, Ordering::Relaxed);
        Some(message)
    }
}
