//! Judges a TCP flow by its progress. A drop counts only if nothing made up for it.

use super::finding::last_known;
use super::{Finding, Journey, Kind, Remark, Trail};
use lasthop_model::{Direction, Fate, Outcome, Tcp, TcpFlags};

/// A healthy sender may probe once for a slow acknowledgement, so a stall takes one sending more.
const SENDINGS_IN_A_STALL: usize = 3;

/// Whether `one` is after `other` in sequence space.
fn after(one: u32, other: u32) -> bool {
    one.wrapping_sub(other).cast_signed() > 0
}

pub fn judge<'a>(journey: &'a Journey<'a>) -> Option<Finding<'a>> {
    let opening = journey.of_kind(Kind::Syn).next();
    if opening.is_some()
        && let Some(unfinished) = unfinished_handshake(journey)
    {
        return Some(unfinished);
    }
    if let Some(lost) = unrepaired_drop(journey).or_else(|| stall(journey)) {
        return Some(Finding::lost(journey, lost));
    }
    if let Some(refused) = reset_from_outside(journey) {
        return Some(refused);
    }
    if opening.is_some() {
        let syns = || journey.of_kind(Kind::Syn);
        let subject = syns().find(|syn| syn.got_through()).or(opening)?;
        return Some(Finding::new(Outcome::Delivered, subject));
    }
    let own = |direction| journey.going(direction).find(|trail| trail.kind != Kind::Error && trail.got_through());
    match (own(Direction::Request), own(Direction::Reply)) {
        (Some(request), Some(_)) => Some(Finding::new(Outcome::Delivered, request).with(Remark::AlreadyOpen)),
        (Some(only), None) | (None, Some(only)) if only.fate == Fate::Arrived => {
            Some(Finding::new(Outcome::Delivered, only).with(Remark::AlreadyOpen))
        }
        _ => None,
    }
}

/// None if the client got its SYN-ACK.
fn unfinished_handshake<'a>(journey: &'a Journey<'a>) -> Option<Finding<'a>> {
    let (syns, syn_acks) = (journey.of_kind(Kind::Syn), journey.of_kind(Kind::SynAck));
    let acknowledged =
        journey.going(Direction::Request).any(|trail| matches!(trail.kind, Kind::Ack | Kind::Data | Kind::Fin));
    if acknowledged {
        return None;
    }
    let Some(reply) = last_known(syn_acks.clone()) else { return Some(Finding::lost(journey, last_known(syns)?)) };
    let first_reply = syn_acks.clone().next()?.first().time;
    let asked_again = syns.clone().any(|syn| syn.first().time > first_reply);
    match reply.fate {
        Fate::Arrived if !syns.clone().any(|syn| syn.first().time > reply.last().time) => None,
        Fate::Left if !asked_again => {
            let request = syns.clone().find(|syn| syn.got_through())?;
            Some(Finding::new(Outcome::Delivered, request).with(Remark::ReplyLeft))
        }
        _ => Some(Finding::lost(journey, reply)),
    }
}

/// The packets whose loss matters: those before the connection was torn down, and after any went unreported, since
/// an unreported one may have repaired the loss.
fn before_teardown<'a>(journey: &'a Journey<'a>) -> impl DoubleEndedIterator<Item = (&'a Trail<'a>, &'a Tcp)> + Clone {
    let reset = journey.of_kind(Kind::Reset).next().map_or(u64::MAX, |reset| reset.first().time);
    let closing = journey.trails.iter().find(|trail| trail.closes()).map_or(u64::MAX, |fin| fin.first().time);
    let matters = move |trail: &&Trail<'_>| {
        let time = trail.first().time;
        let open = match trail.kind {
            Kind::Data => time < reset,
            Kind::Ack => time < reset.min(closing),
            _ => false,
        };
        open && journey.unreported.is_none_or(|since| time > since)
    };
    journey.trails.iter().filter(matters).filter_map(|trail| Some((trail, trail.tcp()?)))
}

/// Whether the other side has shown that it has this data.
fn acknowledged(journey: &Journey<'_>, data: &Trail<'_>, tcp: &Tcp) -> bool {
    let mut answers = journey.going(data.direction().opposite()).filter_map(Trail::tcp);
    answers
        .any(|answer| answer.flags.has(TcpFlags::ACK) && !answer.flags.has(TcpFlags::RST) && after(answer.ack, tcp.seq))
}

fn repaired(journey: &Journey<'_>, lost: &Trail<'_>, tcp: &Tcp) -> bool {
    let others = journey.going(lost.direction()).filter(|other| other.got_through() && other.kind != Kind::Reset);
    let mut others = others.filter_map(Trail::tcp);
    if tcp.payload == 0 {
        return others.any(|other| {
            other.flags.has(TcpFlags::ACK) && !other.flags.has(TcpFlags::SYN) && !after(tcp.ack, other.ack)
        });
    }
    acknowledged(journey, lost, tcp) || others.any(|other| tcp.seq.wrapping_sub(other.seq) < other.payload)
}

/// The drop that the flow is stuck on: the last sending of the earliest data that is still missing.
fn unrepaired_drop<'a>(journey: &'a Journey<'a>) -> Option<&'a Trail<'a>> {
    let dropped = before_teardown(journey).filter(|(trail, _)| trail.fate == Fate::Dropped);
    let missing = dropped.filter(|(trail, tcp)| !repaired(journey, trail, tcp));
    let earlier = |one: (&'a Trail<'a>, &'a Tcp), other: (&'a Trail<'a>, &'a Tcp)| {
        let same_stream = one.0.direction() == other.0.direction();
        let data_over_ack = other.1.payload > 0 && one.1.payload == 0;
        let no_later = same_stream && one.0.kind == other.0.kind && !after(other.1.seq, one.1.seq);
        if data_over_ack || no_later { other } else { one }
    };
    missing.reduce(earlier).map(|(trail, _)| trail)
}

/// Data that was sent again and again with no drop in sight, and never acknowledged.
fn stall<'a>(journey: &'a Journey<'a>) -> Option<&'a Trail<'a>> {
    let mut data =
        before_teardown(journey).filter(|(trail, _)| trail.kind == Kind::Data && trail.fate != Fate::Dropped);
    let all = data.clone();
    let stuck = data.rfind(|(trail, tcp)| {
        let sendings =
            all.clone().filter(|(other, again)| other.direction() == trail.direction() && again.seq == tcp.seq);
        !acknowledged(journey, trail, tcp) && sendings.count() >= SENDINGS_IN_A_STALL
    });
    stuck.map(|(trail, _)| trail)
}

/// A far side that answers the first request with a reset, as a firewall does that looks at the data.
fn reset_from_outside<'a>(journey: &'a Journey<'a>) -> Option<Finding<'a>> {
    let mut replies = journey.going(Direction::Reply);
    let reset = replies.find(|trail| matches!(trail.kind, Kind::Reset | Kind::Data | Kind::Fin))?;
    let request =
        journey.going(Direction::Request).find(|trail| trail.kind == Kind::Data && trail.fate == Fate::Left)?;
    let closed_first =
        journey.going(Direction::Request).any(|trail| trail.closes() && trail.first().time < reset.first().time);
    let refused =
        reset.kind == Kind::Reset && reset.came_from_outside() && !closed_first && journey.unreported.is_none();
    refused.then_some(Finding { refusal: Some(reset), losses: 1, ..Finding::new(Outcome::Rejected, request) })
}
