//! How long each step of a request took.

use lasthop_model::{Direction, Observed};

use super::Exchange;
use crate::journey::Kind;
use crate::report::Timing;

/// Nanoseconds as milliseconds, to the microsecond.
pub(super) fn milliseconds(nanoseconds: u64) -> f64 {
    (nanoseconds / 1000) as f64 / 1e3
}

/// `gave_up` is when lasthop stopped waiting, for a request that never got its answer.
pub fn timing(exchange: Exchange<'_>, gave_up: Option<u64>) -> Timing {
    let journey = exchange.journey;
    let began = journey.trails.first().map_or(0, |first| first.first().time);
    let syn = journey.of_kind(Kind::Syn).next().map(|syn| syn.first().time);
    let connected = journey.of_kind(Kind::SynAck).find(|trail| trail.got_through()).map(|trail| trail.last().time);
    let asked = exchange.data(Direction::Request).next().map(|request| request.first().time);
    let answers =
        exchange.data(Direction::Reply).chain(journey.of_kind(Kind::EchoReply)).filter(|trail| trail.got_through());
    let mut arrivals = answers.map(|trail| trail.last().time);
    let answered = arrivals.clone().find(|&time| Some(time) > asked);
    let between = |from: Option<u64>, to: Option<u64>| to?.checked_sub(from?);

    let observed =
        |wanted: fn(&Observed) -> bool| exchange.observations.iter().find(|one| wanted(&one.what)).map(|one| one.time);
    let is_lookup = observed(|what| matches!(what, Observed::DnsQuery(_))).is_some();
    let hello = observed(|what| *what == Observed::TlsHello);
    // The client's second flight ends the handshake, but for one more round trip under TLS 1.2.
    let server_hello = arrivals.clone().find(|&time| Some(time) > hello);
    let mut sent = exchange.data(Direction::Request).map(|trail| trail.first().time);
    let second_flight = server_hello.and_then(|server_hello| sent.find(|&time| time > server_hello));

    let own = exchange.attempted();
    // What follows a response on an idle connection, such as the close of TLS, is no part of the request's time.
    let finished = arrivals.next_back().max(connected);
    let left = exchange.close(Direction::Reply).into_iter().chain(exchange.close(Direction::Request));
    let left = left.map(|close| close.first().time).filter(|&time| Some(time) > asked.max(finished)).min();
    let end = gave_up.map(|ended| left.unwrap_or(ended)).or(finished);
    Timing {
        dns: between(Some(began), finished).filter(|_| is_lookup && answered.is_some()).map(milliseconds),
        connect: between(syn, connected).map(milliseconds),
        tls: own.map_or_else(|| between(hello, second_flight), |own| own.tls).map(milliseconds),
        first_byte: own
            .and_then(|own| own.first_byte)
            .or(between(asked, answered)
                .filter(|_| hello.is_none() && !is_lookup && own.is_none_or(|own| own.tls.is_none())))
            .map(milliseconds),
        total: between(Some(began), end).map(milliseconds),
    }
}
