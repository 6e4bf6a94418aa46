//! The outcome of a flow, and the fate of one packet.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Delivered,
    Dropped,
    Rejected,
    NotSent,
    LeftNode,
    Unknown,
}

impl Outcome {
    pub const ALL: [Self; 6] =
        [Self::Delivered, Self::Dropped, Self::Rejected, Self::NotSent, Self::LeftNode, Self::Unknown];

    pub fn exit_status(self) -> u8 {
        match self {
            Self::Delivered => 0,
            Self::Dropped | Self::Rejected | Self::NotSent => 1,
            Self::LeftNode | Self::Unknown => 3,
        }
    }

    /// Higher is worse.
    pub fn severity(self) -> u8 {
        match self {
            Self::Delivered => 0,
            Self::LeftNode | Self::Unknown => 1,
            Self::Dropped | Self::Rejected | Self::NotSent => 2,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Delivered => "delivered",
            Self::Dropped => "dropped",
            Self::Rejected => "rejected",
            Self::NotSent => "not-sent",
            Self::LeftNode => "left-node",
            Self::Unknown => "unknown",
        })
    }
}

/// How one packet's path ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    /// It reached a socket, or the protocol that answers it.
    Arrived,
    Dropped,
    /// It left by a card or a tunnel program.
    Left,
    Unknown,
}
