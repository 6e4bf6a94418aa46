//! A recording: a header, then records in the order in which lasthop learnt them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Call, Exit, Fact, FlowId, Observation, Question, Sighting, Try};

/// Where, when and how a recording was made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Header {
    /// The version of lasthop.
    pub version: String,
    pub kernel: String,
    pub host: String,
    /// The host's clock as the probes were attached, in nanoseconds since 1970. Other times count from here.
    pub started: u64,
    pub probes: ProbeSet,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ProbeSet {
    /// Kprobes and tracepoints.
    Kprobes,
    /// Tracepoints and netfilter-hook programs.
    Hooks,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// `trace TARGET`.
    Target {
        /// The TARGET argument, with a URL's path and query masked.
        target: String,
        from: Option<String>,
        repeat: u32,
        /// No request followed the TCP handshake.
        handshake_only: bool,
    },
    /// `trace -- COMMAND`. The words are masked unless they are known to be no secret. A replay never runs them.
    Command { words: Vec<String>, from: Option<String> },
    /// `watch`.
    Watch { filter: String, losses: bool },
    /// `sweep`, or `trace` with several targets. Each try has a record of its own.
    Tries { sweep: bool, planned: u32 },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Record {
    Sighting(Sighting),
    Call(Call),
    Fact(Box<Fact>),
    /// The recorded answer to this question is out of date, and later flows must not use it.
    Forget(Box<Question>),
    /// A note on something that lasthop could not observe on this node.
    Blind(String),
    /// A note on something that lasthop added to the node while it ran, such as an nftables table.
    Added(String),
    /// This many events were lost since the last such record. They may have belonged to any open flow.
    Lost(u64),
    /// The flow is judged now, from the records before this one. `time` is when lasthop stopped following it.
    FlowEnd {
        flow: FlowId,
        time: u64,
    },
    /// The last record. A recording without it was cut short.
    End(End),
    Observation(Box<Observation>),
    /// COMMAND has ended.
    Exit(Exit),
    /// lasthop's own client found no address for the target's name, and opened no connection to it.
    Unresolved,
    Try(Box<Try>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    /// Nanoseconds since the recording began.
    pub time: u64,
    /// The user stopped a trace before its answer was certain.
    pub interrupted: bool,
}
