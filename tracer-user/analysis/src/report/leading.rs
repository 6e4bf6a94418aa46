//! Which flow of a report, and which packet of a flow, is shown first.

use lasthop_model::dns;

use super::{Effect, Flow, Report, Standing};

/// How well a flow stands for its recording. The greatest leads, and the fields are compared in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    gravity: Gravity,
    tells_of_the_client: bool,
    has_cause: bool,
    is_no_lookup: bool,
    /// Of flows that failed alike, the last onward flow is nearest to the fault. Otherwise the first flow leads.
    order: i128,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Gravity {
    ExpectedFailure,
    Succeeded,
    GotBy,
    RequestFailed,
    Unknown,
    Lost,
}

impl Report {
    /// The flow that best explains how the request went: the first of the worst, unless the client got by without it.
    /// A DNS lookup is chosen only if it fared worse than all others.
    pub fn leading_flow(&self) -> Option<&Flow> {
        Flow::leading(&self.flows)
    }
}

impl Flow {
    /// As [`Report::leading_flow`].
    pub fn leading(flows: &[Self]) -> Option<&Self> {
        flows.iter().rev().max_by_key(|flow| flow.rank())
    }

    pub fn rank(&self) -> Rank {
        let gravity = match (self.verdict.effect(), self.verdict.standing()) {
            (Effect::Expected, _) => Gravity::ExpectedFailure,
            (Effect::GotBy, _) => Gravity::GotBy,
            (_, Standing::Succeeded) => Gravity::Succeeded,
            (_, Standing::Troubled) => Gravity::RequestFailed,
            (_, Standing::Unknown) => Gravity::Unknown,
            (_, Standing::Lost) => Gravity::Lost,
        };
        let passed_on = self.verdict.effect() == Effect::OnwardFailed;
        let gravity = if passed_on { Gravity::GotBy } else { gravity };
        let is_failed_onward = self.request.opened_by.is_some() && gravity > Gravity::Succeeded;
        Rank {
            gravity,
            tells_of_the_client: matches!(self.verdict.effect(), Effect::ClientFailed | Effect::Unresolved),
            has_cause: self.verdict.cause.is_some(),
            is_no_lookup: !self.is_lookup() || is_failed_onward,
            order: if is_failed_onward { i128::from(self.began) } else { -i128::from(self.began) },
        }
    }

    /// Whether it asks DNS questions, or goes to that port.
    pub fn is_lookup(&self) -> bool {
        !self.request.questions.is_empty() || self.original.to().is_some_and(|to| to.port == Some(dns::PORT))
    }

    /// The index of the packet that the verdict is about, or else of the first.
    pub fn shown_packet(&self) -> Option<usize> {
        self.verdict.place.packet.or(Some(0)).filter(|index| *index < self.packets.len())
    }
}
