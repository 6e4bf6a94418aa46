//! What is known of a request beyond its packets' headers: who took it, what it asked, and how it was answered.
//!
//! Of a payload, only a DNS question and code, an HTTP status and a TLS alert are here. Add nothing else of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Direction, FlowId, Private};

/// One thing that was learnt about a flow's request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observation {
    /// Nanoseconds since the recording began.
    pub time: u64,
    pub flow: FlowId,
    pub what: Observed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Observed {
    HttpRequest,
    /// The final response to the last request. `body` is None if its length is not known, or is 0.
    HttpResponse {
        status: u16,
        body: Option<Body>,
    },
    /// The client began a TLS handshake.
    TlsHello,
    /// A fatal alert that was sent in the clear.
    TlsAlert {
        sender: Direction,
        code: u8,
    },
    DnsQuery(DnsQuestion),
    DnsResponse(DnsResponse),
    /// A process at the server's end holds the connection, or has `read` from it.
    Taken {
        process: String,
        read: bool,
    },
    /// A process opened this flow for another.
    OpenedFor(Origin),
    /// The process that took this flow opened so many others meanwhile that failed, none of which is known to be for it.
    Unlinked {
        failed: u32,
    },
    /// lasthop's own client made this flow, and ended so.
    Attempted(Attempted),
}

/// Where a response's body lies in the server's sequence space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Body {
    pub start: u32,
    pub length: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DnsQuestion {
    /// In lower case, without the final dot.
    pub name: Private,
    /// The record type, such as 1 for A.
    pub kind: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DnsResponse {
    pub question: DnsQuestion,
    /// The RCODE, such as 3 for NXDOMAIN.
    pub code: u8,
    /// It has no answer record.
    pub empty: bool,
    pub truncated: bool,
}

/// The flow that led to another, and what shows that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub flow: FlowId,
    /// The process that took the one, and opened the other.
    pub process: String,
    pub linked_by: LinkedBy,
}

/// What links an onward flow to the flow that led to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum LinkedBy {
    /// Both carry one request id, such as the token of lasthop's own client, or one TLS ClientHello.
    Token,
    /// Both ask the same DNS question.
    Question,
    /// The thread that read the request opened it, and its process served nobody else meanwhile.
    Thread,
    /// A proxy that intercepted the flow opened it to the flow's original destination, and served nobody else meanwhile.
    Destination,
    /// Only the order of events. This link is inferred.
    Timing,
}

/// What lasthop's own client saw of one request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempted {
    pub ending: ClientEnding,
    /// What the server said. None under `--no-payload`, or if it said nothing that lasthop understands.
    pub reply: Option<Reply>,
    /// The server's reply says that the request failed.
    pub refused: bool,
    /// How much of an unfinished body came, and how long it was to be.
    pub partial_body: Option<PartialBody>,
    pub certificate: Option<CertificateFault>,
    /// Nanoseconds for the TLS handshake, and from the request to the first byte of its response.
    pub tls: Option<u64>,
    pub first_byte: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ClientEnding {
    /// It has all that it asked for, or stopped reading a body that was still arriving.
    #[default]
    Answered,
    /// The server closed, or reset, the connection before that.
    Closed,
    Reset,
    TimedOut,
    /// The server does not speak the protocol that the target names.
    OtherProtocol,
    /// The TLS handshake failed, and the server sent no alert.
    TlsFailed,
    /// A system call failed in another way, which the packets explain.
    Failed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Reply {
    Http { status: u16 },
    Dns(DnsResponse),
    TlsAlert { code: u8 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartialBody {
    pub received: u64,
    pub expected: Option<u64>,
}

/// Why a client that checks certificates would refuse the server's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum CertificateFault {
    Expired,
    NotYetValid,
    OtherName,
    /// It is self-signed, or this node does not trust its issuer.
    UnknownIssuer,
    Invalid,
}

/// How COMMAND ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Exit {
    /// Its exit status, or else the signal that ended it.
    pub status: Option<i32>,
    pub signal: Option<i32>,
    /// For how many nanoseconds it ran.
    pub duration: u64,
}

impl Exit {
    pub fn succeeded(&self) -> bool {
        self.status == Some(0)
    }
}

/// The socket at the server's end of a flow, as `ss` would show it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServerSocket {
    /// The process that holds it or, before it is accepted, its listener.
    pub process: Option<String>,
    /// The systemd service that this process belongs to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<Private>,
    /// False while the connection waits in its listener's queue. None if the connection is gone.
    pub accepted: Option<bool>,
    /// The bytes that wait to be read. For UDP, they are those of all senders, with the kernel's overhead.
    pub unread: u32,
}
