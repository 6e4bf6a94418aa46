//! Judges an ARP exchange, which a watch follows as a flow if its filter asks for ARP.
//!
//! No probe sees the kernel take an ARP message, so only an answer shows that a request arrived.

use lasthop_model::{Direction, Fate, Outcome};

use super::{Finding, Journey, Trail};

pub(super) fn judge<'a>(journey: &'a Journey<'a>) -> Option<Finding<'a>> {
    let (first, last) = (journey.going(Direction::Request).next()?, journey.going(Direction::Request).next_back()?);
    let is_back = |reply: &Trail<'_>| match reply.fate {
        Fate::Dropped => false,
        Fate::Left => first.came_from_outside(),
        Fate::Arrived | Fate::Unknown => reply.last().namespace == first.first().namespace,
    };
    Some(match journey.going(Direction::Reply).next_back() {
        Some(reply) if is_back(reply) => Finding::new(Outcome::Delivered, first),
        reply => Finding::lost(journey, reply.unwrap_or(last)),
    })
}
