//! Where the time of a slow flow went.

use std::cmp::Reverse;
use std::ops::Range;

use lasthop_model::{Direction, Fate, Stage};
use rustc_hash::FxHashMap;

use super::Exchange;
use super::timing::milliseconds;
use crate::journey::{Kind, Trail};
use crate::report::{Delay, DelayKind};

/// A wait of fewer nanoseconds is not worth a mention.
const SHORTEST: u64 = 100_000_000;

/// The longest first. Two kinds may overlap, as when a SYN is repeated while it waits for a neighbour.
pub fn delays(exchange: Exchange<'_>) -> Vec<Delay> {
    let trails = &exchange.journey.trails;
    let end = trails.iter().map(|trail| trail.last().time).max().unwrap_or(0);
    if trails.first().is_none_or(|first| end.saturating_sub(first.first().time) < SHORTEST) {
        return Vec::new();
    }
    let beyond = exchange.journey.going(Direction::Request).any(|trail| trail.fate == Fate::Left);
    let closed_windows = zero_windows(exchange, end);
    let unexplained = |wait: &Range<u64>| !closed_windows.iter().any(|closed| closed.contains(&wait.start));
    let repeats = |handshake| resendings(exchange, handshake).into_iter().filter(unexplained).collect();
    let kinds: [(DelayKind, Vec<Range<u64>>); 6] = [
        (DelayKind::RepeatedSyn, repeats(true)),
        (DelayKind::Retransmission, repeats(false)),
        (DelayKind::ZeroWindow, closed_windows.clone()),
        (DelayKind::Neighbour, held_at(trails, |stage| *stage == Stage::Neighbour)),
        (DelayKind::Queue, held_at(trails, |stage| matches!(stage, Stage::Queue { .. } | Stage::Transmit))),
        (
            if beyond { DelayKind::BeyondThisNode } else { DelayKind::Server },
            server_turns(exchange).filter(unexplained).collect(),
        ),
    ];
    let mut totals: Vec<(DelayKind, u64)> = kinds.into_iter().map(|(kind, waits)| (kind, covered(waits))).collect();
    totals.sort_by_key(|&(_, total)| Reverse(total));
    let long = totals.into_iter().filter(|&(_, total)| total >= SHORTEST);
    long.map(|(kind, total)| Delay { kind, milliseconds: milliseconds(total) }).collect()
}

/// How much time these waits cover between them.
fn covered(mut waits: Vec<Range<u64>>) -> u64 {
    waits.sort_by_key(|wait| wait.start);
    let add = |(total, until): (u64, u64), wait: Range<u64>| {
        (total + wait.end.saturating_sub(wait.start.max(until)), until.max(wait.end))
    };
    waits.into_iter().fold((0, 0), add).0
}

/// From the first sending of each SYN, or of each piece of data, to its last.
fn resendings(exchange: Exchange<'_>, handshake: bool) -> Vec<Range<u64>> {
    let mut sendings: FxHashMap<(Direction, u32), Range<u64>> = FxHashMap::default();
    let kinds = if handshake { [Kind::Syn, Kind::SynAck] } else { [Kind::Data; 2] };
    for trail in exchange.journey.trails.iter().filter(|trail| kinds.contains(&trail.kind)) {
        let (Some(tcp), time) = (trail.tcp(), trail.first().time) else { continue };
        // Data that had arrived kept nobody waiting, though it is sent again.
        if handshake || trail.fate != Fate::Arrived || sendings.contains_key(&(trail.direction(), tcp.seq)) {
            sendings.entry((trail.direction(), tcp.seq)).or_insert(time..time).end = time;
        }
    }
    let retry = |lost: &Trail<'_>| {
        exchange
            .data(Direction::Request)
            .map(|trail| trail.first().time)
            .find(|&time| time > lost.last().time + SHORTEST)
    };
    let datagrams = exchange.journey.repaired_losses().filter(|lost| !handshake && lost.kind == Kind::Datagram);
    sendings.into_values().chain(datagrams.filter_map(|lost| Some(lost.first().time..retry(lost)?))).collect()
}

fn zero_windows(exchange: Exchange<'_>, end: u64) -> Vec<Range<u64>> {
    let mut waits = Vec::new();
    for receiver in [Direction::Request, Direction::Reply] {
        let mut closed = None;
        for trail in exchange.journey.going(receiver) {
            match trail.tcp() {
                Some(tcp) if tcp.window == 0 && trail.kind != Kind::Reset => {
                    closed = closed.or(Some(trail.first().time))
                }
                _ => waits.extend(closed.take().map(|since| since..trail.first().time)),
            }
        }
        waits.extend(closed.map(|since| since..end));
    }
    waits
}

/// From each packet's sighting at such a stage to its next.
fn held_at(trails: &[Trail<'_>], holds: impl Fn(&Stage) -> bool) -> Vec<Range<u64>> {
    let pairs = trails.iter().filter(|trail| !trail.is_outlined()).flat_map(|trail| trail.sightings.windows(2));
    pairs.filter(|pair| holds(&pair[0].stage)).map(|pair| pair[0].time..pair[1].time).collect()
}

/// From the arrival of each request to the server's next data, and each pause within the answer to a known request.
fn server_turns(exchange: Exchange<'_>) -> impl Iterator<Item = Range<u64>> {
    let mut data: Vec<&Trail<'_>> = exchange.data(Direction::Request).chain(exchange.data(Direction::Reply)).collect();
    data.sort_by_key(|trail| trail.first().time);
    let is_new = |before: &Trail<'_>, next: &Trail<'_>| match (before.tcp(), next.tcp()) {
        _ if before.direction() == Direction::Request => true,
        (Some(before), Some(next)) => {
            exchange.last_word().is_some() && next.seq == before.seq.wrapping_add(before.payload)
        }
        _ => false,
    };
    let turns = data
        .windows(2)
        .filter(|pair| pair[1].direction() == Direction::Reply && pair[0].got_through() && is_new(pair[0], pair[1]));
    let seen = turns.filter(|pair| exchange.is_all_seen_since(pair[0].first().time));
    seen.map(|pair| pair[0].last().time..pair[1].first().time).collect::<Vec<_>>().into_iter()
}
