//! Whether an end closed before the exchange was over.

use lasthop_model::{Direction, Outcome};

use super::connection::Connection;
use super::segment::{Segment, TIMEOUT, after, later};
use super::stream::Stream;
use super::{resets, without_loss};
use crate::journey::finding::Judgement;
use crate::journey::{EarlyClose, Finding, Kind};

/// Whether the client wanted nothing more at that time: it had the server's FIN, or had closed with its answer in hand.
pub fn client_had_finished(connection: &Connection<'_>, time: u64) -> bool {
    let has_server_fin =
        connection.sent_by(Direction::Reply).any(|one| one.trail.closes() && !one.lost && one.sent < time);
    let answer_end = connection.lately_sent_by(Direction::Reply).filter(|one| one.has_data()).map(Segment::data_end);
    let answer_end = answer_end.reduce(later);
    // A client that sends its FIN before the answer has only half-closed.
    let closed = connection.fin(Direction::Request).is_some_and(|fin| {
        fin.sent <= time
            && answer_end.is_none_or(|end| !after(end, fin.tcp.ack))
            && unanswered(connection, u64::MAX).is_none_or(|request| may_end_tls(connection, request))
    });
    has_server_fin || (closed && !closed_with_no_answer(connection))
}

/// Whether the client's FIN follows a request and acknowledges no data. That shows even if the request went unreported.
fn closed_with_no_answer(connection: &Connection<'_>) -> bool {
    let (syn, syn_ack) = (connection.of_kind(Kind::Syn).next(), connection.of_kind(Kind::SynAck).next_back());
    connection.fin(Direction::Request).zip(syn.zip(syn_ack)).is_some_and(|(fin, (syn, syn_ack))| {
        fin.data_end() != syn.tcp.seq.wrapping_add(1) && fin.tcp.ack == syn_ack.end()
    })
}

fn may_end_tls(connection: &Connection<'_>, request: &Segment<'_>) -> bool {
    let mut since =
        connection.lately_sent_by(Direction::Request).filter(|one| one.has_data() && one.sent >= request.sent);
    since.all(Segment::may_close_tls) && last_answer(connection, request.sent).is_some()
}

/// The server's last data before a time.
fn last_answer<'c, 'a>(connection: &'c Connection<'a>, time: u64) -> Option<&'c Segment<'a>> {
    connection.sent_by(Direction::Reply).rfind(|segment| segment.has_data() && segment.sent < time)
}

/// The client's first data that no data from the server had followed by a time.
fn unanswered<'c, 'a>(connection: &'c Connection<'a>, time: u64) -> Option<&'c Segment<'a>> {
    let data = |sender| connection.lately_sent_by(sender).filter(|segment| segment.has_data());
    let answered = data(Direction::Reply).filter(|answer| answer.sent < time).filter_map(Segment::ack).reduce(later);
    let is_new = |request: &&Segment<'_>| {
        // Linux's keepalive probe has no data, but other systems' repeats a byte that was acknowledged.
        let mut earlier_acks = connection.lately_sent_by(Direction::Reply).filter(|reply| reply.sent < request.sent);
        answered.is_none_or(|answered| after(request.data_end(), answered))
            && earlier_acks.all(|reply| reply.ack().is_none_or(|next| after(request.data_end(), next)))
    };
    data(Direction::Request).find(is_new)
}

/// The judgement of a connection that lacks no segment, if one end left too early for the other.
pub fn early<'a>(connection: &Connection<'a>, streams: &[Stream<'_, 'a>; 2]) -> Option<Judgement<'a>> {
    let [_, replies] = streams;
    // A firewall beyond this node may reset the client in the server's name, while the server carries on.
    let abort = resets::abort(connection, Direction::Reply);
    let mut from_server = connection.sent_by(Direction::Reply).filter(|segment| segment.is(Kind::Reset));
    let accepted = from_server
        .find(|reset| (abort.is_some() || reset.trail.came_from_outside()) && resets::was_accepted(connection, reset));
    match (replies.reader_left, accepted.or(abort)) {
        (Some(left), reset) if reset.is_none_or(|reset| left < reset.sent) => by_client(connection, streams, left),
        (_, Some(reset)) => by_server(connection, reset, accepted.is_some()),
        _ => None,
    }
}

fn by_client<'a>(connection: &Connection<'a>, streams: &[Stream<'_, 'a>; 2], left: u64) -> Option<Judgement<'a>> {
    let [requests, replies] = streams;
    let is_refused =
        |reply: &&Segment<'_>| replies.first_missing(reply).is_some_and(|gap| after(reply.data_end(), gap));
    let refused = replies.data().find(is_refused).filter(|reply| !replies.is_late_tls_close(reply));
    let had_some = connection.journey.unreported.is_some() || replies.data().any(|reply| !is_refused(&reply));
    // A client that has the server's FIN has no answer left to wait for.
    let awaited = !had_some && !replies.is_finished() && unanswered(connection, u64::MAX).is_some();
    if refused.is_none() && !awaited {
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

/// Whether the server had sent its FIN and acknowledged the client's by a time. A later reset only answers a duplicate.
fn closed_in_order(connection: &Connection<'_>, time: u64) -> bool {
    let mut earlier = connection.sent_by(Direction::Reply).filter(|one| one.sent < time);
    earlier.clone().any(|one| one.trail.closes() && !one.lost)
        && connection.fin(Direction::Request).is_some_and(|fin| earlier.any(|one| one.ack() == Some(fin.end())))
}

fn by_server<'a>(connection: &Connection<'a>, reset: &Segment<'a>, accepted: bool) -> Option<Judgement<'a>> {
    let rejected = |request: &Segment<'a>| Finding {
        refusal: Some(reset.trail),
        losses: 1,
        ..Finding::new(Outcome::Rejected, request.trail)
    };
    let closed = connection.fin(Direction::Request).is_some_and(|fin| fin.sent < reset.sent);
    let Some(request) = unanswered(connection, reset.sent) else {
        // The server had not sent that reset if it went on with its answer.
        let is_new = |answer: &Segment<'_>| answer.has_data() && after(answer.data_end(), reset.tcp.seq);
        let cut_off = accepted && !closed && connection.lately_sent_by(Direction::Reply).any(is_new);
        let request = connection.sent_by(Direction::Request).rfind(|one| one.length() > 0 && one.sent < reset.sent);
        return Some(rejected(request.filter(|_| cut_off)?).into());
    };
    if closed_in_order(connection, reset.sent) {
        return None;
    }
    let answer = last_answer(connection, reset.sent);
    // TLS ends right after an answer. Later, a request of that size is as likely, on a connection that was kept open.
    let may_end_tls = may_end_tls(connection, request);
    if may_end_tls && (closed || answer.is_some_and(|answer| request.sent < answer.sent.saturating_add(TIMEOUT))) {
        return None;
    }
    let mut acknowledgements = connection.lately_sent_by(Direction::Reply).filter(|one| one.sent <= reset.sent);
    let taken = acknowledgements.any(|one| one.ack().is_some_and(|next| after(next, request.tcp.seq)));
    let close = if taken { EarlyClose::ServerBeforeAnswer } else { EarlyClose::ServerBeforeRequest };

    // A firewall that looks at the data acknowledges the first request, and then resets the connection.
    let first_request = answer.is_none() && !closed && connection.journey.unreported.is_none();
    let refused = !may_end_tls && (!taken || (first_request && reset.trail.came_from_outside()));
    let finding = match (refused, accepted) {
        (_, false) if reset.lost && !closed && !may_end_tls => {
            return Some(Finding::lost(connection.journey, reset.trail).into());
        }
        (false, _) => without_loss(connection)?,
        (true, true) => rejected(request),
        (true, false) => Finding::new(Outcome::Unknown, reset.trail),
    };
    Some(finding.closed(close))
}
