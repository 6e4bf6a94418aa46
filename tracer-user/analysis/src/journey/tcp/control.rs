//! Segments without data whose loss keeps an end waiting: ACKs, keepalive and window probes, and FINs.
//!
//! One such loss means little, because the next segment carries the same acknowledgement, and because a connection's
//! last segments are of no concern to a client that has its answer.

use lasthop_model::Direction;

use super::closing;
use super::connection::Connection;
use super::segment::{Segment, TIMEOUT, later};
use super::stream::Stream;
use crate::journey::Kind;

pub fn needed_loss<'c, 'a>(connection: &'c Connection<'a>, streams: &[Stream<'c, 'a>; 2]) -> Option<&'c Segment<'a>> {
    let [requests, replies] = streams;
    handshake_ack(connection)
        .or_else(|| repeated(connection, Direction::Request, requests, replies))
        .or_else(|| repeated(connection, Direction::Reply, replies, requests))
}

/// The ACK that ends the handshake, if the server got neither that nor anything after it, and so has no connection.
fn handshake_ack<'c, 'a>(connection: &'c Connection<'a>) -> Option<&'c Segment<'a>> {
    connection.of_kind(Kind::Syn).next().filter(|_| connection.journey.unreported.is_none())?;
    let follows = |segment: &&Segment<'_>| !segment.is(Kind::Syn) && !segment.is(Kind::SynAck);
    let all_lost = connection.segments.iter().filter(follows).all(|one| one.lost && one.sender() == Direction::Request);
    connection.sent_by(Direction::Request).rfind(|segment| all_lost && segment.is(Kind::Ack))
}

/// The last of an end's ACKs or FINs, if they were still being lost after a timeout and the client had not finished.
fn repeated<'c, 'a>(
    connection: &'c Connection<'a>,
    sender: Direction,
    sent: &Stream<'c, 'a>,
    received: &Stream<'c, 'a>,
) -> Option<&'c Segment<'a>> {
    let segments = || connection.lately_sent_by(sender).filter(|segment| !segment.is(Kind::Reset));
    let last_through = segments().rfind(|segment| !segment.lost).map(|segment| segment.index);
    // While its acknowledgement number still grows, the end is getting what it waits for.
    let last_ack = segments().filter_map(Segment::ack).reduce(later);
    // An end that has sent everything, and whose FIN has arrived, needs no acknowledgement to be done.
    let (acks_matter, fin_matters) = (!received.is_finished(), !sent.is_finished());
    let mut missing = segments().filter(|segment| match segment.trail.kind {
        Kind::Ack => acks_matter && Some(segment.index) > last_through && Some(segment.tcp.ack) == last_ack,
        _ => fin_matters && segment.lost && segment.trail.closes(),
    });
    let due = missing.clone().next()?.sent.saturating_add(TIMEOUT);
    let again = missing.clone().find(|segment| segment.sent > due)?;
    let over = closing::client_had_finished(connection, again.sent)
        || [sent, received].iter().any(|stream| stream.reader_left.is_some_and(|left| left < again.sent));
    missing.next_back().filter(|_| !over)
}
