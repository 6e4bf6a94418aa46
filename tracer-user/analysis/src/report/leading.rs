//! Which flow of a report, and which packet of a flow, is shown first.

use std::cmp::Reverse;

use super::{Flow, Report};

const DNS_PORT: u16 = 53;

/// How well a flow stands for its recording. The greatest leads, and the fields are compared in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    severity: u8,
    has_cause: bool,
    closed_early: bool,
    is_no_lookup: bool,
    began: Reverse<u64>,
}

impl Report {
    /// The first of the flows with the worst outcome. A DNS lookup is chosen only if its outcome is worse than all
    /// others.
    pub fn leading_flow(&self) -> Option<&Flow> {
        self.flows.iter().rev().max_by_key(|flow| flow.rank())
    }
}

impl Flow {
    pub fn rank(&self) -> Rank {
        Rank {
            severity: self.verdict.outcome.severity(),
            has_cause: self.verdict.cause.is_some(),
            closed_early: self.verdict.closed_early(),
            is_no_lookup: self.original.to().is_none_or(|to| to.port != Some(DNS_PORT)),
            began: Reverse(self.began),
        }
    }

    /// The index of the packet that the verdict is about, or else of the first.
    pub fn shown_packet(&self) -> Option<usize> {
        self.verdict.place.packet.or(Some(0)).filter(|index| *index < self.packets.len())
    }
}
