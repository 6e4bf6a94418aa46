//! Where a flow lost packets, whatever its outcome.

use std::sync::Arc;

use lasthop_model::{Action, Direction, Discard, DropSite, Fate, RuleMatch};

use super::{Flow, Outcome, Packet, Step};
use crate::journey::Kind;

/// A place at which a flow lost packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loss<'a> {
    pub namespace: &'a str,
    /// How many packets.
    pub count: u64,
    /// The rule or policy that dropped them.
    pub rule: Option<&'a Arc<RuleMatch>>,
    /// None if a bridge found no owner for their MAC.
    pub discard: Option<&'a Arc<Discard>>,
}

impl Flow {
    /// The kernel's stack where the packet that the verdict is about was dropped, or else where any was. Only `--stack`
    /// records it.
    pub fn stack(&self) -> &[String] {
        let subject = self.verdict.place.packet.and_then(|index| self.packets.get(index));
        let lost = subject.into_iter().chain(self.packets.iter().filter(|packet| loss(packet).is_some()));
        let mut stacks = lost.filter_map(|packet| Some(packet.hops.last()?.state.stack.as_slice()));
        stacks.find(|stack| !stack.is_empty()).unwrap_or_default()
    }

    /// Whether it failed, or lost a packet and got over it.
    pub fn lost_a_packet(&self) -> bool {
        let lost_a_datagram =
            |packet: &Packet| packet.hops.first().is_some_and(|hop| hop.headers.own().tcp().is_none());
        self.verdict.outcome != Outcome::Delivered
            || self.verdict.repaired_losses > 0
            || self.packets.iter().any(|packet| {
                lost_a_datagram(packet) && packet.kind() != Some(Kind::Fragment) && loss(packet).is_some()
            })
    }

    /// Each place at which packets that an end waits for were dropped. One place may come several times.
    pub fn losses(&self) -> impl Iterator<Item = Loss<'_>> {
        self.packets.iter().filter_map(loss)
    }
}

/// None if the packet was not dropped, if nobody waits for its kind, or if its receiver had no more use for it.
fn loss(packet: &Packet) -> Option<Loss<'_>> {
    let awaited = !matches!(packet.kind()?, Kind::Ack | Kind::Reset | Kind::Error);
    let (last, earlier) = packet.hops.split_last().filter(|_| packet.fate == Fate::Dropped && awaited)?;
    let discard = if let Step::Drop { discard, .. } = &last.step { Some(discard) } else { None };
    let opens = packet.direction == Direction::Request && matches!(packet.kind()?, Kind::Syn | Kind::Datagram);
    let unwanted = |discard: &Arc<Discard>| match discard.is_at(DropSite::NoSocket) {
        true => !opens,
        false => discard.is_by_tcp(),
    };
    if discard.is_some_and(unwanted) {
        return None;
    }
    let by_netfilter = discard.is_some_and(|discard| discard.is_by_netfilter());
    let earlier = earlier.iter().filter(|hop| !matches!(hop.step, Step::Function { .. }));
    let mut rules = earlier.rev().map_while(|hop| if let Step::Rule { rule } = &hop.step { Some(rule) } else { None });
    let rule = rules.find(|found| by_netfilter && matches!(found.rule.action, Action::Drop | Action::Reject));
    Some(Loss { namespace: &last.namespace, count: packet.count, rule, discard })
}
