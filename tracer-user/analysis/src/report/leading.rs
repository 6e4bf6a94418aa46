//! Which flow of a report, and which packet of a flow, is shown first.

use super::{Flow, Report};

const DNS_PORT: u16 = 53;

impl Report {
    /// The first of the flows with the worst outcome. A DNS lookup is chosen only if its outcome is worse than all
    /// others.
    pub fn leading_flow(&self) -> Option<&Flow> {
        self.flows.iter().rev().max_by_key(|flow| {
            let lookup = flow.original.to().is_some_and(|to| to.port == Some(DNS_PORT));
            (flow.verdict.outcome.severity(), flow.verdict.cause.is_some(), !lookup)
        })
    }
}

impl Flow {
    /// Whether it failed, or lost a packet and recovered.
    pub fn lost_a_packet(&self) -> bool {
        self.verdict.outcome != super::Outcome::Delivered || self.verdict.repaired_losses > 0
    }

    /// The index of the packet that the verdict is about, or else of the first.
    pub fn shown_packet(&self) -> Option<usize> {
        self.verdict.place.packet.or(Some(0)).filter(|index| *index < self.packets.len())
    }
}
