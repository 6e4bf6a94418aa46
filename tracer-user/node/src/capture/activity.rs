//! What the processes at the server's end of followed flows did. The session links flows by it, and records none of it.

use lasthop_model::FlowId;

use super::payload::Mark;

/// A thread, at the moment of an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    pub process: u32,
    pub thread: u32,
    /// The process's name.
    pub name: String,
    /// How long ago, in nanoseconds, its process last read from a flow that is not followed, or opened one. None if it was
    /// never seen to.
    pub since_other_read: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Activity {
    /// The task has accepted the flow, or read from it.
    Served { flow: FlowId, time: u64, task: Task },
    /// The task has opened the flow, soon after its process served another.
    Opened { flow: FlowId, time: u64, task: Task },
    /// A process that serves a followed flow has read from one that is not followed.
    ReadAnother { process: u32, time: u64 },
    /// A request has gone by.
    Request { flow: FlowId, time: u64, marks: Vec<Mark> },
}
