//! What a reset means: who really sent it, and whether its receiver accepted it.

use std::ops::RangeInclusive;

use lasthop_model::{Direction, Fate};

use super::closing;
use super::connection::Connection;
use super::segment::{Segment, TIMEOUT, after, later, refuses_segment};
use crate::journey::Kind;

/// The reset by which an end showed that its socket is gone, whether or not that reset arrived.
pub fn abort<'c, 'a>(connection: &'c Connection<'a>, end: Direction) -> Option<&'c Segment<'a>> {
    // An end that carried on had only refused a stray segment, or somebody else had sent the reset in its name.
    let last_active = connection.sent_by(end).filter(|one| !one.is(Kind::Reset) && one.was_seen_leaving());
    let last_active = last_active.map(|segment| segment.sent).max();
    connection.sent_by(end).filter(|one| one.is(Kind::Reset) && Some(one.sent) > last_active).find(|reset| {
        let first_used = connection.sent_by(end).find(|one| !one.is(Kind::Reset)).map(|first| first.tcp.seq);
        let own = acceptable(connection, reset).map(|range| first_used.unwrap_or(*range.start())..=*range.end());
        own.is_none_or(|own| is_within(reset.tcp.seq, &own)) && !is_forged(connection, reset)
    })
}

/// When an end stopped reading, if it is known to have. A FIN alone does not show that: the end may have half-closed.
pub fn stopped_reading(connection: &Connection<'_>, end: Direction) -> Option<u64> {
    let reset = abort(connection, end)?;
    // A socket that is aborted sends a reset with ACK. One without ACK answers a segment for a socket closed earlier.
    let closed_earlier = connection.fin(end).filter(|_| reset.ack().is_none());
    Some(closed_earlier.map_or(reset.sent, |fin| fin.sent.min(reset.sent)))
}

/// Whether a reset ended the connection at its receiver. RFC 5961 has the receiver accept only the sequence number that
/// it expects next, and answer any other with a challenge ACK.
pub fn was_accepted(connection: &Connection<'_>, reset: &Segment<'_>) -> bool {
    let arrived = reset.trail.last().time;
    let carries_on = |next: &Segment<'_>| {
        let challenges = reset.trail.fate == Fate::Arrived && next.sent > arrived && next.tcp.ack != reset.tcp.seq;
        !next.is(Kind::Reset) && next.was_seen_leaving() && (challenges || next.sent > arrived.saturating_add(TIMEOUT))
    };
    reset.trail.got_through()
        && acceptable(connection, reset).is_none_or(|range| is_within(reset.tcp.seq, &range))
        && !connection.sent_by(reset.sender().opposite()).any(carries_on)
}

/// The lost segment for which a REJECT rule, or a host that the segment was not meant for, reset a connection in use.
/// The segment itself may have been a duplicate, or a bare ACK.
pub fn cause_of_forged_reset<'c, 'a>(connection: &'c Connection<'a>) -> Option<&'c Segment<'a>> {
    let [client_left, server_left] = [Direction::Request, Direction::Reply].map(|end| stopped_reading(connection, end));
    connection.of_kind(Kind::Reset).find_map(|reset| {
        let sender_left = if reset.sender() == Direction::Request { client_left } else { server_left };
        sender_left.is_none_or(|time| time >= reset.sent).then_some(())?;
        let cause = provoked_by(connection, reset).filter(|cause| cause.lost && !cause.is(Kind::Fin))?;
        (was_accepted(connection, reset) && !closing::client_had_finished(connection, reset.sent)).then_some(cause)
    })
}

fn is_forged(connection: &Connection<'_>, reset: &Segment<'_>) -> bool {
    provoked_by(connection, reset).is_some_and(|cause| cause.lost)
}

/// The segment that a reset answers, if both were seen in the namespace that sent the reset.
fn provoked_by<'c, 'a>(connection: &'c Connection<'a>, reset: &Segment<'_>) -> Option<&'c Segment<'a>> {
    if reset.ack().is_some() || reset.trail.came_from_outside() {
        return None;
    }
    let candidates = connection.sent_by(reset.sender().opposite()).filter(|segment| {
        refuses_segment(reset.tcp, segment.tcp) && segment.trail.last().namespace == reset.trail.first().namespace
    });
    // The kernel sends the reset before it frees the segment, so either may be seen first.
    candidates.min_by_key(|segment| segment.trail.last().time.abs_diff(reset.sent))
}

/// What the receiver of a reset may have expected next: from its last acknowledgement to the end of what it was sent.
/// None if that is not known.
fn acceptable(connection: &Connection<'_>, reset: &Segment<'_>) -> Option<RangeInclusive<u32>> {
    if connection.journey.unreported.is_some() {
        return None;
    }
    let earlier = |sender| connection.sent_by(sender).filter(|one| one.sent < reset.sent && !one.is(Kind::Reset));
    let acknowledged = earlier(reset.sender().opposite()).filter_map(Segment::ack).reduce(later)?;
    // Linux also accepts the number of a FIN that it has acknowledged.
    let fin = earlier(reset.sender()).any(|segment| segment.trail.closes());
    let sent = earlier(reset.sender()).map(Segment::end).fold(acknowledged, later);
    Some(acknowledged.wrapping_sub(u32::from(fin))..=sent)
}

fn is_within(number: u32, range: &RangeInclusive<u32>) -> bool {
    !after(*range.start(), number) && !after(number, *range.end())
}
