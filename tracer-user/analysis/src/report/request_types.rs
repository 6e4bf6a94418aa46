//! The parts of a report that are about the request, and not about its packets.

use lasthop_model::{Basis, LinkedBy};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a request got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Answer {
    /// False if it says that the request failed.
    pub ok: bool,
    pub kind: AnswerKind,
    /// Such as `503`, `NXDOMAIN for web.shop`, or `3000 of 300000 bytes`.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum AnswerKind {
    Http,
    Dns,
    Tls,
    Reset,
    Closed,
    Silent,
    /// The body stopped short.
    Stalled,
}

/// A DNS question, and the code of its response.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Question {
    pub name: String,
    /// The record type, such as `AAAA`.
    pub kind: String,
    /// Such as `NXDOMAIN`. None if no response was seen.
    pub code: Option<String>,
    /// The response has no answer record.
    pub empty: bool,
}

/// The process that opened an onward flow, and the flow that it did so for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OpenedBy {
    pub process: String,
    /// An index into `flows`. A watch prints a line for each flow, and counts from its first line.
    pub flow: usize,
    pub linked_by: LinkedBy,
    /// `inferred` if the link rests on timing.
    pub basis: Basis,
}

/// Milliseconds, each if it was seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Timing {
    /// The look-up that this flow is, or those that came just before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dns: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connect: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<f64>,
    /// From the request to the first byte of its answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_byte: Option<f64>,
    /// Until the last byte of the answer, or until the client gave up. It includes `dns`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub total: Option<f64>,
}

/// A wait that made a flow slow.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Delay {
    pub kind: DelayKind,
    pub milliseconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum DelayKind {
    RepeatedSyn,
    Retransmission,
    ZeroWindow,
    Neighbour,
    Queue,
    Server,
    /// The server, or the network on the way to it.
    BeyondThisNode,
}

/// How COMMAND ended: with a status, or else by a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CommandResult {
    pub status: Option<i32>,
    pub signal: Option<i32>,
    /// For how many nanoseconds it ran.
    #[serde(skip)]
    pub duration: u64,
}

/// What the other flows and the client's own result add to a flow's verdict.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Context {
    pub effect: Effect,
    /// A clause that follows the summary.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Effect {
    /// It only says more.
    None,
    /// The client failed, whatever became of this flow.
    ClientFailed,
    /// A flow that was opened for this one failed.
    OnwardFailed,
    /// The target's name did not resolve.
    Unresolved,
    /// This flow failed, and the client did without it.
    GotBy,
    /// Its failure is a normal step, as an NXDOMAIN on the search path is.
    Expected,
}

/// What the sign before a verdict says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    /// ✓ The packets arrived, and nothing says that the request failed.
    Succeeded,
    /// ! The network delivered, and the request failed; or the flow failed, and the client got by.
    Troubled,
    /// ✗ A loss or a refusal made it fail.
    Lost,
    /// ? Its end was not seen.
    Unknown,
}

/// One flow of a request that passed through proxies, in a line.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Leg {
    /// 0 for the client's own flow, 1 for a flow that was opened for that, and so on.
    pub depth: usize,
    pub standing: Standing,
    pub text: String,
}
