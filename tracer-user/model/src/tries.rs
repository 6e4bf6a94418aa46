//! One of the many connections that `lasthop sweep`, or a trace of several targets, opens.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Private, SocketId};

/// What a try is meant to show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Purpose {
    /// The user named the target.
    Target,
    /// A port of a Service's ClusterIP can be reached.
    Service,
    /// One of a Service's backends can be reached at its own address.
    Backend,
    /// The source's name server knows the cluster's names.
    Dns,
}

impl Purpose {
    /// Whether any answer will do.
    pub fn tests_only_the_port(self) -> bool {
        matches!(self, Self::Service | Self::Backend)
    }
}

/// It is recorded once the try is over, just before its flows end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Try {
    /// Its place among those that were planned, from 0.
    pub number: u32,
    /// With a URL's path and query masked.
    pub target: String,
    pub from: Option<Private>,
    /// As `namespace/name`.
    pub service: Option<Private>,
    pub purpose: Purpose,
    /// No request followed the TCP handshake.
    pub handshake_only: bool,
    /// When it began, in nanoseconds since the recording did.
    pub time: u64,
    /// Those of its look-ups, and then that of its connection.
    pub sockets: Vec<SocketId>,
    /// Why no connection was opened.
    pub error: Option<String>,
}
