//! A recording: a header, then records in the order in which lasthop learnt them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Call, Fact, FlowId, Question, Sighting};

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
        /// As it was typed.
        target: String,
        from: Option<String>,
        repeat: u32,
        /// No request followed the TCP handshake.
        handshake_only: bool,
    },
    /// `trace -- COMMAND`. It is shown, and never run.
    Command { words: Vec<String>, from: Option<String> },
    /// `watch`.
    Watch { filter: String, losses: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Record {
    Sighting(Sighting),
    Call(Call),
    Fact(Box<Fact>),
    /// An earlier fact is too old to use.
    Forget(Box<Question>),
    /// Something that could not be observed here.
    Blind(String),
    /// Something that lasthop added to the node while it ran.
    Added(String),
    /// This many events were lost since the last such record. Any open flow may have had one.
    Lost(u64),
    /// A flow gets its verdict, from the records before this one. `time` is when lasthop stopped waiting for it.
    FlowEnd {
        flow: FlowId,
        time: u64,
    },
    /// The last record. A recording without it was cut short.
    End(End),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    /// Nanoseconds since the recording began.
    pub time: u64,
    /// The user stopped a trace before its answer was certain.
    pub interrupted: bool,
}
