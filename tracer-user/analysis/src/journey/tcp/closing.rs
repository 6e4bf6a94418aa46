//! Whether an end closed before the exchange was over.

use lasthop_model::{Direction, Outcome};

use super::connection::Connection;
use super::segment::{Segment, TIMEOUT, after, later};
use super::stream::Stream;
use super::{resets, without_loss};
use crate::journey::finding::Judgement;
use crate::journey::{EarlyClose, Finding, Kind};

/// Once a conversation is under way, a message of up to this many bytes may need no answer. TLS's Finished and
/// HTTP/2's acknowledgements are such.
const MAX_CONTROL_MESSAGE: u32 = 100;

/// Whether the client wanted nothing more at that time: it had the server's FIN, or had closed with its answer in hand.
pub fn client_had_finished(connection: &Connection<'_>, time: u64) -> bool {
    let has_server_fin =
        connection.sent_by(Direction::Reply).any(|one| one.trail.closes() && !one.lost && one.sent < time);
    let answer_end = connection.lately_sent_by(Direction::Reply).filter(|one| one.has_data()).map(Segment::data_end);
    let answer_end = answer_end.reduce(later);
    // A client that sends its FIN before the answer has only half-closed.
    let closed = connection.fin(Direction::Request).is_some_and(|fin| {
        fin.sent <= time && answer_end.is_none_or(|end| !after(end, fin.tcp.ack)) && unanswered(connection).is_none()
    });
    has_server_fin || closed
}

/// The client's first data that no data from the server has followed.
fn unanswered<'c, 'a>(connection: &'c Connection<'a>) -> Option<&'c Segment<'a>> {
    let data = |sender| connection.lately_sent_by(sender).filter(|segment| segment.has_data());
    let answered = data(Direction::Reply).filter_map(Segment::ack).reduce(later);
    let is_new = |request: &&Segment<'_>| {
        // Linux's keepalive probe has no data, but other systems' repeats a byte that was acknowledged.
        let mut earlier_acks = connection.lately_sent_by(Direction::Reply).filter(|reply| reply.sent < request.sent);
        answered.is_none_or(|answered| after(request.data_end(), answered) && !request.may_close_tls())
            && earlier_acks.all(|reply| reply.ack().is_none_or(|next| after(request.data_end(), next)))
    };
    data(Direction::Request).find(is_new)
}

/// The judgement of a connection that lacks no segment, if one end left too early for the other.
pub fn early<'a>(connection: &Connection<'a>, streams: &[Stream<'_, 'a>; 2]) -> Option<Judgement<'a>> {
    let [requests, replies] = streams;
    match (replies.reader_left, requests.reader_left) {
        (Some(client), server) if server.is_none_or(|server| client < server) => by_client(connection, streams, client),
        (_, Some(_)) => by_server(connection, requests),
        _ => None,
    }
}

fn by_client<'a>(connection: &Connection<'a>, streams: &[Stream<'_, 'a>; 2], left: u64) -> Option<Judgement<'a>> {
    let [requests, replies] = streams;
    let is_refused =
        |reply: &&Segment<'_>| replies.first_missing(reply).is_some_and(|gap| after(reply.data_end(), gap));
    let refused = replies.data().find(is_refused).filter(|reply| !replies.is_late_tls_close(reply));
    let had_some = connection.journey.unreported.is_some() || replies.data().any(|reply| !is_refused(&reply));
    if refused.is_none() && (had_some || unanswered(connection).is_none()) {
        return None;
    }
    // The client may have given up because its request was lost, and was repaired only after it had left.
    let kept_waiting = |lost: &&Segment<'_>| {
        let in_time = |other: &Segment<'_>| other.contains(lost.tcp.seq) && !other.lost && other.sent < left;
        lost.lost && lost.sent.saturating_add(TIMEOUT) < left && !requests.data().any(in_time)
    };
    if let Some(lost) = requests.data().rfind(kept_waiting) {
        return Some(Finding::lost(connection.journey, lost.trail).into());
    }
    let close = if had_some { EarlyClose::ClientDuringAnswer } else { EarlyClose::ClientBeforeAnswer };
    Some(without_loss(connection)?.closed(close))
}

fn by_server<'a>(connection: &Connection<'a>, requests: &Stream<'_, 'a>) -> Option<Judgement<'a>> {
    let (request, abort) = (unanswered(connection)?, resets::abort(connection, Direction::Reply)?);
    let taken = requests.is_acknowledged(request);
    let close = if taken { EarlyClose::ServerBeforeAnswer } else { EarlyClose::ServerBeforeRequest };

    // A client that has closed may want no answer. If the connection was not seen whole, an answer may be unseen, and
    // which end is the client may be a guess.
    let closed = connection.fin(Direction::Request).is_some_and(|fin| fin.sent < abort.sent);
    let seen_whole = connection.journey.unreported.is_none() && connection.of_kind(Kind::Syn).next().is_some();
    let is_small =
        requests.data().all(|later| !after(later.data_end(), request.tcp.seq.wrapping_add(MAX_CONTROL_MESSAGE)));
    let is_control_message = is_small && connection.sent_by(Direction::Reply).any(Segment::has_data);
    if taken && (closed || !seen_whole || is_control_message) {
        return Some(without_loss(connection)?.closed(close));
    }
    let mut all = connection.sent_by(Direction::Reply).filter(|segment| segment.is(Kind::Reset));
    let finding = match all.find(|reset| resets::was_accepted(connection, reset)) {
        None if abort.lost => return Some(Finding::lost(connection.journey, abort.trail).into()),
        None => Finding::new(Outcome::Unknown, abort.trail),
        Some(reset) => {
            Finding { refusal: Some(reset.trail), losses: 1, ..Finding::new(Outcome::Rejected, request.trail) }
        }
    };
    Some(finding.closed(close))
}
