//! Whether the client got its SYN-ACK, and if not, why.

use lasthop_model::{Direction, Fate, Outcome};

use super::connection::Connection;
use super::resets;
use super::segment::Segment;
use crate::journey::finding::{Judgement, last_known};
use crate::journey::{EarlyClose, Finding, Kind, Remark, Trail};

/// None if the handshake completed, or came before the recording.
pub fn unfinished<'a>(connection: &Connection<'a>) -> Option<Judgement<'a>> {
    let trails = |kind| connection.of_kind(kind).map(|segment| segment.trail);
    let lost = |trail| Some(Finding::lost(connection.journey, trail).into());
    let syn = last_known(trails(Kind::Syn))?;
    if is_established(connection) {
        return None;
    }
    let Some(syn_ack) = last_known(trails(Kind::SynAck)) else {
        return lost(lost_challenge(connection, syn).unwrap_or(syn));
    };
    let asked_after = |time| trails(Kind::Syn).any(|syn| syn.first().time > time);
    let delivered = || Finding::new(Outcome::Delivered, trails(Kind::Syn).find(|syn| syn.got_through()).unwrap_or(syn));

    let at_the_client = |segment: &Segment<'_>| std::ptr::eq(segment.trail, syn_ack) && !segment.lost;
    let refused = resets::abort(connection, Direction::Request).is_some_and(|reset| !reset.trail.came_from_outside());
    if refused && connection.segments.iter().any(at_the_client) {
        // The client had given up. If a loss kept it waiting, that loss is why.
        return match connection.segments.iter().rfind(|segment| segment.lost && !segment.is(Kind::Reset)) {
            Some(delay) => lost(delay.trail),
            None => Some(delivered().closed(EarlyClose::ClientBeforeAnswer)),
        };
    }
    // The client's ACK may be unseen. It has its SYN-ACK if one arrived and it stopped asking.
    if trails(Kind::SynAck).any(|reply| reply.fate == Fate::Arrived && !asked_after(reply.last().time)) {
        return None;
    }
    if syn_ack.fate == Fate::Left && !asked_after(trails(Kind::SynAck).next()?.first().time) {
        return Some(delivered().with(Remark::ReplyLeft).into());
    }
    lost(syn_ack)
}

/// Whether either end has sent what it may send only once the client has its SYN-ACK.
fn is_established(connection: &Connection<'_>) -> bool {
    // Under Fast Open, the server may answer before the handshake is over.
    let fast_open = connection.of_kind(Kind::Syn).any(Segment::has_data);
    let answers = |segment: &Segment<'_>| !fast_open && (segment.is(Kind::Data) || segment.is(Kind::Fin));
    connection.sent_by(Direction::Request).any(|segment| segment.ack().is_some())
        || connection.sent_by(Direction::Reply).any(answers)
}

/// A server that still has an older connection on these ports answers the SYN with an ACK. The client resets that, and
/// its next SYN is accepted. If the ACK or the reset is dropped, the older connection stays in the way.
fn lost_challenge<'a>(connection: &Connection<'a>, syn: &Trail<'_>) -> Option<&'a Trail<'a>> {
    let refused = connection.sent_by(Direction::Reply).any(|segment| segment.is(Kind::Reset));
    let last = connection.strays.iter().rfind(|stray| stray.is(Kind::Ack) || stray.is(Kind::Reset))?;
    (syn.got_through() && last.lost && !refused).then_some(last.trail)
}
