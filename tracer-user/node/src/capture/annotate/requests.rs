//! Turns the events about payloads and serving processes into observations and activity.

use lasthop_model::{Direction, FlowId, Observation, Observed, Protocol, Record};
use lasthop_rules::nla::c_text;
use tracer_common::event::{self as raw, action, flag};

use super::Annotator;
use crate::capture::activity::{Activity, Task};
use crate::capture::payload::{Data, Reading};

/// How many opened flows may wait for their first sighting. It follows at once, unless it is on another node.
const MAX_UNSEEN: usize = 1024;

fn task(event: &raw::Server) -> Task {
    let since_other_read =
        (event.process_read_another != 0).then(|| event.time.saturating_sub(event.process_read_another));
    Task { process: event.process, thread: event.thread, name: c_text(&event.name), since_other_read }
}

impl Annotator {
    pub(super) fn payload(&mut self, event: &raw::Payload) -> Option<()> {
        let connection = self.connections.get_mut(&event.flow)?;
        // The packet's own sighting has just come. With its time, the two can be told to belong together.
        let (flow, time) = (connection.open?, connection.last_seen);
        let data = Data {
            sender: if (event.flags & flag::REPLY != 0) == connection.reversed {
                Direction::Request
            } else {
                Direction::Reply
            },
            tcp: (event.protocol == Protocol::TCP.0).then_some((event.seq, event.ack)),
            length: event.length,
            bytes: event.bytes.get(..event.captured.min(event.length) as usize)?,
        };
        for Reading { what, marks } in connection.conversation.read(data) {
            if matches!(what, Observed::HttpRequest | Observed::TlsHello | Observed::DnsQuery(_)) {
                self.activity.push(Activity::Request { flow, time, marks });
            }
            self.records.push(Record::Observation(Box::new(Observation { time, flow, what })));
        }
        Some(())
    }

    pub(super) fn server(&mut self, event: &raw::Server) -> Option<()> {
        let time = event.time.checked_sub(self.began)?;
        match event.action {
            action::READ_ANOTHER => self.activity.push(Activity::ReadAnother { process: event.process, time }),
            action::OPENED => {
                if self.unseen.len() >= MAX_UNSEEN {
                    self.unseen.retain(|_, opened| opened.selected == 0 && opened.time + 1_000_000_000 > event.time);
                }
                self.unseen.insert(event.flow, *event);
            }
            _ => {
                // Of a flow that was first seen backwards, the probes report the client's reads.
                let flow = self.connections.get(&event.flow).filter(|connection| !connection.reversed)?.open?;
                let task = task(event);
                let what = Observed::Taken { process: task.name.clone(), read: event.action == action::READ };
                self.records.push(Record::Observation(Box::new(Observation { time, flow, what })));
                self.activity.push(Activity::Served { flow, time, task });
            }
        }
        Some(())
    }

    /// Called at a connection's first sighting. Returns whether it is followed only because a server opened it.
    pub(super) fn note_opener(&mut self, key: u64, flow: FlowId) -> bool {
        let Some(event) = self.unseen.remove(&key) else { return false };
        self.activity.push(Activity::Opened { flow, time: event.time.saturating_sub(self.began), task: task(&event) });
        event.selected == 0
    }
}
