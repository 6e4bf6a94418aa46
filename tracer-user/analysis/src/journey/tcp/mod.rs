//! Judges a TCP flow by what its two ends achieved, and only then looks for the drop to blame.
//!
//! The kernel drops segments of healthy connections all the time: duplicates, probes, and whatever crosses a reset.
//! So the questions are asked from the sequence and acknowledgement numbers, in this order:
//!
//! 1. Which segments belong to the connection at all? (`connection`)
//! 2. Did the handshake complete? (`handshake`)
//! 3. Did something on the way reset the connection in the name of one end? (`resets`)
//! 4. Did each end get the bytes that the other sent while it was still reading? (`stream`)
//! 5. Is an end still waiting for an acknowledgement or a FIN that keeps being dropped? (`control`)
//! 6. Did an end close before the exchange was over? (`closing`)
//!
//! The view is often partial. One end may be on another machine, the connection may be older than the recording, a
//! busy flow has unreported packets, and `watch --losses` follows no bare ACK until the flow shows a loss. So a missing
//! acknowledgement alone never proves a loss.

mod closing;
mod connection;
mod control;
mod handshake;
mod resets;
mod segment;
#[cfg(test)]
mod simulation;
mod stream;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use lasthop_model::{Direction, Fate, Outcome};

use self::connection::Connection;
pub(crate) use self::segment::may_close_tls;
pub(super) use self::segment::refuses_segment;
use self::stream::Stream;
use super::finding::{Judgement, Loss};
use super::{Finding, Journey, Kind, Remark};

/// The judgement of the flow's worst connection. A flow has several only if a port was reused.
pub(super) fn judge<'a>(journey: &'a Journey<'a>) -> Option<Judgement<'a>> {
    let connections = Connection::all(journey);
    connections.iter().filter_map(judge_connection).min_by_key(|judged| Reverse(judged.finding.outcome.severity()))
}

fn judge_connection<'a>(connection: &Connection<'a>) -> Option<Judgement<'a>> {
    if let Some(unfinished) = handshake::unfinished(connection) {
        return Some(unfinished);
    }
    let streams = [Direction::Request, Direction::Reply].map(|sender| Stream::new(connection, sender));
    let missing = || streams.iter().filter_map(Stream::needed_loss).min_by_key(|lost| lost.sent);
    let blamed = resets::cause_of_forged_reset(connection)
        .or_else(missing)
        .map(|segment| segment.trail)
        .or_else(|| streams.iter().find_map(Stream::stall))
        .or_else(|| control::needed_loss(connection, &streams).map(|segment| segment.trail));
    match blamed {
        Some(trail) => Some(Finding::lost(connection.journey, trail).into()),
        None => closing::early(connection, &streams).or_else(|| without_loss(connection).map(Judgement::from)),
    }
}

/// The finding for a connection that lacks nothing. None if too little of it was seen to call it delivered.
fn without_loss<'a>(connection: &Connection<'a>) -> Option<Finding<'a>> {
    let syns = || connection.of_kind(Kind::Syn).map(|syn| syn.trail);
    if let Some(syn) = syns().find(|syn| syn.got_through()).or_else(|| syns().next()) {
        return Some(Finding::new(Outcome::Delivered, syn));
    }
    let first_through = |sender| connection.sent_by(sender).map(|one| one.trail).find(|trail| trail.got_through());
    let shown = match (first_through(Direction::Request), first_through(Direction::Reply)) {
        (Some(request), Some(_)) => request,
        (Some(only), None) | (None, Some(only)) if only.fate == Fate::Arrived => only,
        // All that is known of an idle connection may be that its keepalive probe was dropped.
        (None, None) => {
            let probe = connection.of_kind(Kind::Ack).rfind(|probe| probe.lost)?;
            return Some(Finding::lost(connection.journey, probe.trail));
        }
        _ => return None,
    };
    Some(Finding::new(Outcome::Delivered, shown).with(Remark::AlreadyOpen))
}

/// The lost segments that TCP must send again: SYNs, data and FINs.
pub(super) fn losses(journey: &Journey<'_>) -> Vec<Loss> {
    let of_connection = |connection: &Connection<'_>| -> Vec<Loss> {
        let lost = connection.segments.iter().filter(|segment| segment.lost && segment.length() > 0);
        lost.map(|lost| Loss { trail: lost.index, repaired: stream::was_repaired(connection, lost) }).collect()
    };
    Connection::all(journey).iter().flat_map(of_connection).collect()
}

/// Whether both ends of the flow's last connection have closed, or it was reset.
pub fn is_closed(journey: &Journey<'_>) -> bool {
    Connection::all(journey).last().is_some_and(|connection| {
        let finished = |end| connection.sent_by(end).any(|segment| segment.trail.closes() && !segment.lost);
        (finished(Direction::Request) && finished(Direction::Reply))
            || connection.of_kind(Kind::Reset).any(|reset| resets::was_accepted(connection, reset))
    })
}

/// Whether the server reset the flow's last connection, with no FIN from either end.
pub fn was_reset_by_server(journey: &Journey<'_>) -> bool {
    Connection::all(journey).last().is_some_and(|connection| {
        resets::abort(connection, Direction::Reply).is_some_and(|reset| {
            resets::abort(connection, Direction::Request).is_none_or(|own| own.sent > reset.sent)
                && !connection.segments.iter().any(|segment| segment.trail.closes())
        })
    })
}
