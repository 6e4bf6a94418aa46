//! Judges a UDP or ICMP flow, which has no acknowledgements, by how its last packets fared.

use super::finding::last_known;
use super::{Finding, Journey, Kind, Remark, Trail};
use lasthop_model::{Direction, Fate, Outcome};

pub fn judge<'a>(journey: &'a Journey<'a>) -> Option<Finding<'a>> {
    let own = |direction| journey.going(direction).filter(|trail| !matches!(trail.kind, Kind::Error | Kind::Fragment));
    let (request, reply) = (last_known(own(Direction::Request)), last_known(own(Direction::Reply)));
    let answered = own(Direction::Reply).any(Trail::got_through);
    let dropped = |trail: &&Trail<'_>| trail.fate == Fate::Dropped;
    // The first fragment of a datagram that never comes together just waits.
    let fragment = || journey.of_kind(Kind::Fragment).rfind(dropped).filter(|_| !answered);
    if let Some(lost) = request.filter(dropped).or(reply.filter(dropped)).or_else(fragment) {
        return Some(Finding::lost(journey, lost));
    }

    let first = own(Direction::Request).find(|trail| trail.got_through()).or(request).or(reply)?;
    Some(match (first.fate, reply.map(|reply| (reply, reply.fate))) {
        (_, Some((_, Fate::Arrived))) => Finding::new(Outcome::Delivered, first),
        (_, Some((_, Fate::Left))) if request.is_some() => {
            Finding::new(Outcome::Delivered, first).with(Remark::ReplyLeft)
        }
        (_, Some((reply, _))) => Finding::lost(journey, reply),
        (Fate::Arrived, None) if first.kind != Kind::EchoRequest => {
            Finding::new(Outcome::Delivered, first).with(Remark::Unanswered)
        }
        (_, None) => Finding::lost(journey, request?),
    })
}
