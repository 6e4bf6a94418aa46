//! The answer that a request got, or the way in which it got none.

use lasthop_model::{Attempted, ClientEnding, Direction, Facts, Observed, Outcome, PartialBody, Reply};

use super::{Exchange, lookup, silence, words};
use crate::journey::{EarlyClose, Kind};
use crate::report::{Answer, AnswerKind};

/// A server that has said nothing for this many nanoseconds is silent. It is just under the shortest usual timeout.
const PATIENCE: u64 = 900_000_000;
/// A client that closes sooner than this after its request has only half-closed, and still waits.
const HALF_CLOSE: u64 = 100_000_000;

#[derive(Clone, Copy)]
pub struct Circumstances<'a> {
    pub facts: &'a Facts,
    pub outcome: Outcome,
    /// When lasthop stopped waiting. None if events are missing, so that an answer may be among them.
    pub ended: Option<u64>,
    pub command_failed: bool,
    /// Nothing but the packets can tell how the client fared.
    pub watching: bool,
}

pub struct Judged {
    pub answer: Answer,
    /// What the server did, as a predicate such as `answered 503`. None if the verdict's summary needs no change.
    pub predicate: Option<String>,
}

fn failed(kind: AnswerKind, detail: String, predicate: String) -> Judged {
    Judged { answer: Answer { ok: false, kind, detail }, predicate: Some(predicate) }
}

/// None if nothing was asked, or if the answer is in a protocol that lasthop does not read.
pub fn judge(exchange: Exchange<'_>, circumstances: Circumstances<'_>) -> Option<Judged> {
    let attempted = exchange.attempted();
    let is_due = exchange.ends_with_a_request() || attempted.is_some() || circumstances.command_failed;
    let by_the_packets =
        |kind, detail: &str| Judged { answer: Answer { ok: false, kind, detail: detail.into() }, predicate: None };
    let unfinished = || attempted.map_or_else(|| exchange.partial_body(), |seen| seen.partial_body);
    match (exchange.journey.early_close(), circumstances.outcome) {
        (Some(EarlyClose::ServerBeforeRequest | EarlyClose::ServerBeforeAnswer), _) if !exchange.is_refused() => {
            Some(by_the_packets(server_ending(exchange).unwrap_or(AnswerKind::Reset), "before any answer"))
        }
        (Some(EarlyClose::ClientBeforeAnswer), _) => Some(by_the_packets(AnswerKind::Silent, "the client had closed")),
        (_, Outcome::Delivered) => {
            let own = attempted.and_then(|seen| of_own_client(exchange, seen));
            let read = || of_payload(exchange, circumstances).filter(|_| attempted.is_none());
            own.or_else(|| none_came(exchange, circumstances)).or_else(read)
        }
        (_, Outcome::Unknown) => None,
        // The server may have answered, but the verdict is about a packet that the client lacks.
        (_, outcome) => {
            exchange.data(Direction::Request).next().filter(|_| is_due || exchange.last_word().is_some())?;
            let reset = server_ending(exchange).filter(|_| outcome == Outcome::Rejected);
            Some(match unfinished().filter(|body| body.received > 0) {
                Some(body) => by_the_packets(reset.unwrap_or(AnswerKind::Stalled), &bytes(body)),
                None => by_the_packets(reset.unwrap_or(AnswerKind::Silent), "no whole answer reached the client"),
            })
        }
    }
}

/// How the server ended the connection, if it did so before the client.
fn server_ending(exchange: Exchange<'_>) -> Option<AnswerKind> {
    let close = exchange.close(Direction::Reply)?;
    let asked = exchange.messages(Direction::Request).next_back().map_or(0, |last| last.first().time);
    let gave_up = exchange
        .close(Direction::Request)
        .map(|own| own.first().time)
        .filter(|&own| own > asked.saturating_add(HALF_CLOSE));
    gave_up.is_none_or(|own| own > close.first().time).then_some(if close.kind == Kind::Reset {
        AnswerKind::Reset
    } else {
        AnswerKind::Closed
    })
}

fn bytes(body: PartialBody) -> String {
    let expected = body.expected.map(|expected| format!(" of {expected}")).unwrap_or_default();
    format!("{}{expected} bytes", body.received)
}

fn http(status: u16) -> Judged {
    let answer = Answer { ok: status < 400, kind: AnswerKind::Http, detail: status.to_string() };
    Judged { predicate: (!answer.ok).then(|| format!("answered {status}")), answer }
}

fn short_body(status: Option<u16>, kind: AnswerKind, body: PartialBody) -> Judged {
    let answered = status.map_or_else(|| "answered".into(), |status| format!("answered {status}"));
    let how = match kind {
        AnswerKind::Reset => "reset the connection",
        AnswerKind::Closed => "closed the connection",
        _ => "stalled",
    };
    failed(kind, bytes(body), format!("{answered}, and {how} after {} of the body", bytes(body)))
}

fn alert(sender: Direction, code: u8) -> Judged {
    let alert = words::alert(code);
    match sender {
        Direction::Reply => failed(AnswerKind::Tls, alert.clone(), format!("ended TLS with {alert}")),
        Direction::Request => failed(
            AnswerKind::Tls,
            format!("{alert} from the client"),
            format!("was refused by the client, with TLS {alert}"),
        ),
    }
}

/// `refused` says that lasthop's own client lacks the record that it asked for.
fn dns(exchange: Exchange<'_>, refused: bool) -> Option<Judged> {
    let mut answer = lookup::answer(exchange.observations)?;
    answer.ok &= !refused;
    Some(Judged { predicate: (!answer.ok).then(|| format!("answered {}", answer.detail)), answer })
}

fn hung_up(kind: AnswerKind) -> Judged {
    let verb = if kind == AnswerKind::Reset { "reset" } else { "closed" };
    failed(kind, "before any answer".into(), format!("{verb} the connection without an answer"))
}

/// lasthop's own client has read the whole answer, also under TLS. None if it knows no more than the packets show.
fn of_own_client(exchange: Exchange<'_>, seen: &Attempted) -> Option<Judged> {
    let status = if let Some(Reply::Http { status }) = seen.reply { Some(status) } else { None };
    let kind = match seen.ending {
        ClientEnding::Reset => AnswerKind::Reset,
        ClientEnding::Closed => AnswerKind::Closed,
        _ => AnswerKind::Stalled,
    };
    let own_kind = if seen.tls.is_none() && exchange.last_word().is_some_and(|last| last.what == Observed::TlsHello) {
        AnswerKind::Tls
    } else if exchange.journey.of_kind(Kind::Datagram).next().is_some() {
        AnswerKind::Dns
    } else {
        AnswerKind::Http
    };
    let judged = match (&seen.reply, seen.partial_body, seen.ending) {
        (Some(Reply::TlsAlert { code }), ..) => Some(alert(Direction::Reply, *code)),
        (Some(Reply::Dns(_)), _, ClientEnding::Answered) => dns(exchange, seen.refused),
        (_, Some(body), ending) if !seen.refused && ending != ClientEnding::Answered => {
            Some(short_body(status, kind, body))
        }
        (Some(Reply::Http { status }), ..) => Some(http(*status)),
        (None, ..) if seen.refused => {
            Some(failed(own_kind, "an error".into(), "answered with an error, which --no-payload leaves out".into()))
        }
        (None, _, ClientEnding::Answered) if seen.first_byte.is_some() => {
            let detail = "success, whose status --no-payload leaves out".into();
            Some(Judged { answer: Answer { ok: true, kind: AnswerKind::Http, detail }, predicate: None })
        }
        (.., ClientEnding::Reset | ClientEnding::Closed) => Some(hung_up(kind)),
        (.., ClientEnding::OtherProtocol) => Some(failed(
            own_kind,
            "another protocol".into(),
            "answered in another protocol than the target names".into(),
        )),
        (.., ClientEnding::TlsFailed) => {
            Some(failed(AnswerKind::Tls, "the handshake failed".into(), "failed to speak TLS".into()))
        }
        _ => None,
    };
    let Some(fault) = seen.certificate.map(words::certificate) else { return judged };
    Some(match judged {
        Some(Judged { answer, predicate: Some(predicate) }) => {
            Judged { answer, predicate: Some(format!("{predicate}; also, its certificate {fault}")) }
        }
        None if seen.ending != ClientEnding::Answered => return None,
        _ => {
            let answered = status.map_or_else(|| "answered".into(), |status| format!("answered {status}"));
            let detail = format!("the certificate {fault}; the server {answered}");
            failed(AnswerKind::Tls, detail, format!("{answered}, but its certificate {fault}"))
        }
    })
}

/// For how long the client waited from a time. None if that is too short to show anything.
fn waited(exchange: Exchange<'_>, since: u64, ended: u64) -> Option<u64> {
    let gave_up = exchange.close(Direction::Request).map(|close| close.first().time.saturating_sub(since));
    let is_known = exchange.ends_with_a_request() || exchange.partial_body().is_some();
    match gave_up.filter(|&waited| waited >= HALF_CLOSE) {
        Some(waited) => (is_known || waited >= PATIENCE).then_some(waited),
        None => Some(ended.saturating_sub(since)).filter(|&waited| waited >= PATIENCE),
    }
}

/// A close, a reset or silence in place of an answer.
fn none_came(exchange: Exchange<'_>, circumstances: Circumstances<'_>) -> Option<Judged> {
    let timed_out = exchange.attempted().is_some_and(|seen| seen.ending != ClientEnding::Answered);
    let is_encrypted_request = circumstances.watching && exchange.is_tls();
    let is_due = exchange.ends_with_a_request()
        || is_encrypted_request
        || (circumstances.command_failed && !exchange.is_refused());
    let query = lookup::unanswered(exchange.observations).filter(|&time| exchange.is_all_seen_since(time));
    let request = exchange.unanswered().map(|request| request.first().time).filter(|_| is_due).or(query);
    let last_sent = || exchange.messages(Direction::Request).next_back().map(|last| last.first().time);
    let asked =
        if timed_out { request.or_else(last_sent)? } else { request.filter(|_| exchange.attempted().is_none())? };
    let ended = circumstances.ended.or(timed_out.then_some(asked))?;
    if let Some(kind) = server_ending(exchange) {
        return Some(hung_up(kind));
    }
    let waited = waited(exchange, asked, ended).or(timed_out.then(|| ended.saturating_sub(asked)))?;
    let silent_for = format!("no answer in {}", words::nanoseconds(waited));
    Some(match silence::explain(exchange, circumstances.facts, asked) {
        Some(why) => failed(AnswerKind::Silent, format!("{silent_for}: the server {why}"), why),
        None => failed(AnswerKind::Silent, silent_for.clone(), format!("gave {silent_for}")),
    })
}

/// The answer that was read in the packets.
fn of_payload(exchange: Exchange<'_>, circumstances: Circumstances<'_>) -> Option<Judged> {
    if let Some(status) = exchange.server_error() {
        return Some(http(status));
    }
    let last = exchange.last_word()?;
    match last.what {
        // More requests followed, and their responses went unreported.
        Observed::HttpResponse { .. }
            if exchange.journey.unreported.is_some()
                && exchange.messages(Direction::Request).any(|next| next.first().time > last.time) =>
        {
            None
        }
        Observed::TlsAlert { sender, code } => Some(alert(sender, code)),
        Observed::HttpResponse { status, .. } => {
            let stopped = || {
                let last = exchange.data(Direction::Reply).next_back()?.first().time;
                let stalled = || waited(exchange, last, circumstances.ended?).map(|_| AnswerKind::Stalled);
                // A client that has seen enough closes at once, and its server follows.
                let client_first = exchange.close(Direction::Request).zip(exchange.close(Direction::Reply));
                let client_first = client_first.is_some_and(|(own, other)| own.first().time < other.first().time);
                server_ending(exchange).filter(|_| !client_first).or_else(stalled)
            };
            let body = exchange.partial_body().filter(|_| status < 400 && circumstances.ended.is_some());
            Some(body.and_then(|body| Some(short_body(Some(status), stopped()?, body))).unwrap_or_else(|| http(status)))
        }
        Observed::DnsQuery(_) | Observed::DnsResponse(_) => dns(exchange, false),
        _ => None,
    }
}
