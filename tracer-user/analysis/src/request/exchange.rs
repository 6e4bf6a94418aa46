//! Whose turn it is on a flow, from its packets and from what was read in them.

use lasthop_model::{Attempted, Body, ClientEnding, Direction, Observation, Observed, PartialBody, Transport, dns};

use crate::journey::{Journey, Kind, Trail, may_close_tls};

/// The most bytes in a record that holds only an alert, or one of HTTP/2's control frames.
const LONGEST_TLS_HOUSEKEEPING: u32 = 60;

#[derive(Clone, Copy)]
pub struct Exchange<'a> {
    pub(super) journey: &'a Journey<'a>,
    pub(super) observations: &'a [Observation],
}

fn is_after(one: u32, other: u32) -> bool {
    one.wrapping_sub(other).cast_signed() > 0
}

impl<'a> Exchange<'a> {
    pub fn new(journey: &'a Journey<'a>, observations: &'a [Observation]) -> Self {
        Self { journey, observations }
    }

    /// The packets in which one end sent data, whatever became of them.
    pub fn data(&self, sender: Direction) -> impl DoubleEndedIterator<Item = &'a Trail<'a>> + Clone + use<'a> {
        self.journey.going(sender).filter(|trail| match trail.ip().transport {
            Transport::Tcp(tcp) => tcp.payload > 0 && trail.kind != Kind::Reset,
            _ => trail.kind == Kind::Datagram,
        })
    }

    /// The first FIN or reset of one end.
    pub fn close(&self, sender: Direction) -> Option<&'a Trail<'a>> {
        // A server in TIME_WAIT makes the client send a reset, before their connection begins.
        let opened = self.journey.of_kind(Kind::SynAck).next_back().map_or(0, |trail| trail.first().time);
        self.journey
            .going(sender)
            .find(|trail| (trail.closes() || trail.kind == Kind::Reset) && trail.first().time > opened)
    }

    pub fn is_tls(&self) -> bool {
        self.observations.iter().any(|one| one.what == Observed::TlsHello)
    }

    /// As [`Self::data`], without the small records with which TLS and HTTP/2 keep house. Nobody answers those.
    pub(super) fn messages(
        &self,
        sender: Direction,
    ) -> impl DoubleEndedIterator<Item = &'a Trail<'a>> + Clone + use<'a> {
        let (is_tls, first) = (self.is_tls(), self.data(sender).next().map(|first| first.first().time));
        self.data(sender).filter(move |trail| match trail.tcp().filter(|_| Some(trail.first().time) != first) {
            Some(tcp) if is_tls && sender == Direction::Request => tcp.payload > LONGEST_TLS_HOUSEKEEPING,
            // Other systems' keepalive probe has one byte.
            Some(tcp) if is_tls || sender == Direction::Request => tcp.payload > 1 && !may_close_tls(tcp),
            _ => true,
        })
    }

    /// The client's first message that no message from the server has followed. None if an unreported packet may have.
    pub(super) fn unanswered(&self) -> Option<&'a Trail<'a>> {
        let answer = self.messages(Direction::Reply).next_back();
        let is_later = |request: &&Trail<'_>| match (answer, request.tcp()) {
            (None, _) => true,
            (Some(answer), None) => request.first().time > answer.first().time,
            (Some(answer), Some(tcp)) => {
                answer.tcp().is_some_and(|answer| is_after(tcp.seq.wrapping_add(tcp.payload), answer.ack))
            }
        };
        self.messages(Direction::Request).find(is_later).filter(|request| self.is_all_seen_since(request.first().time))
    }

    pub(super) fn is_all_seen_since(&self, time: u64) -> bool {
        self.journey.unreported.is_none_or(|gap| gap < time)
    }

    /// The last request that was recognised, or the response or alert that followed it.
    pub(super) fn last_word(&self) -> Option<&'a Observation> {
        self.observations.iter().rfind(|one| {
            matches!(one.what, Observed::HttpRequest | Observed::HttpResponse { .. } | Observed::TlsHello)
                || matches!(one.what, Observed::TlsAlert { .. } | Observed::DnsQuery(_) | Observed::DnsResponse(_))
        })
    }

    pub(super) fn attempted(&self) -> Option<&'a Attempted> {
        self.observations
            .iter()
            .find_map(|one| if let Observed::Attempted(seen) = &one.what { Some(seen) } else { None })
    }

    /// How much of the last response's body the client has, if that is known to be less than all.
    pub(super) fn partial_body(&self) -> Option<PartialBody> {
        let Observed::HttpResponse { body: Some(Body { start, length }), .. } = self.last_word()?.what else {
            return None;
        };
        // After a gap, only the server's last segments show how far it got, and only if the numbers have not wrapped.
        let lately =
            self.journey.going(Direction::Reply).filter(|trail| trail.got_through() && trail.kind != Kind::Reset);
        let sent = lately.filter(|trail| self.is_all_seen_since(trail.first().time)).filter_map(Trail::tcp);
        let end = sent.map(|tcp| tcp.seq.wrapping_add(tcp.payload).wrapping_sub(start).cast_signed()).max()?;
        // An acknowledgement tells of a hole that later data does not.
        let acknowledged = self.journey.going(Direction::Request).next_back().filter(|last| last.kind != Kind::Reset);
        let has_hole = self.journey.unrepaired_losses().any(|lost| lost.direction() == Direction::Reply);
        let end = acknowledged
            .and_then(Trail::tcp)
            .filter(|_| has_hole)
            .map_or(end, |tcp| tcp.ack.wrapping_sub(start).cast_signed());
        // The ACK of the client's FIN comes after the server's own FIN, which takes a number.
        let fin = self.close(Direction::Reply).filter(|close| close.closes()).and_then(Trail::tcp);
        let end = fin
            .filter(|_| !has_hole)
            .map_or(end, |fin| fin.seq.wrapping_add(fin.payload).wrapping_sub(start).cast_signed());
        let received = u64::try_from(end).unwrap_or(0);
        (received < length && length < 1 << 31).then_some(PartialBody { received, expected: Some(length) })
    }

    /// Since when the client has been waiting: for an answer to its last data, or for the rest of a body.
    pub fn awaited_since(&self) -> Option<u64> {
        let body = || self.partial_body().and(self.data(Direction::Reply).next_back());
        let query = || super::lookup::unanswered(self.observations).filter(|&time| self.is_all_seen_since(time));
        self.unanswered().or_else(body).map(|trail| trail.first().time).or_else(query)
    }

    /// Whether the server's last answer was read, and says that the request failed.
    pub fn is_refused(&self) -> bool {
        self.last_word().is_some_and(|last| match &last.what {
            Observed::HttpResponse { status, .. } => *status >= 400,
            Observed::DnsResponse(response) => response.code != dns::NOERROR,
            what => matches!(what, Observed::TlsAlert { .. }),
        })
    }

    /// Whether the last thing that was read is a request, or a ClientHello to which the server has said nothing.
    pub fn ends_with_a_request(&self) -> bool {
        self.last_word().is_some_and(|last| match last.what {
            Observed::TlsHello => self.data(Direction::Reply).all(|reply| reply.first().time < last.time),
            _ => matches!(last.what, Observed::HttpRequest | Observed::DnsQuery(_)),
        })
    }

    /// The status of the last response that blames the server, of however many the connection carried.
    pub(super) fn server_error(&self) -> Option<u16> {
        self.observations.iter().rev().find_map(|one| match one.what {
            Observed::HttpResponse { status: status @ 500.., .. } => Some(status),
            _ => None,
        })
    }

    /// False if a verdict would surely find no fault with the answer. It is quicker to tell than the verdict.
    pub fn may_have_failed(&self) -> bool {
        self.is_refused() || self.server_error().is_some() || self.awaited_since().is_some()
    }

    /// What keeps the answer from being known, if a request was recognised and something does.
    pub(crate) fn unread_answer(&self) -> Option<&'static str> {
        match (self.attempted(), self.last_word()) {
            (Some(seen), _) => {
                let stopped = seen.ending == ClientEnding::Answered && seen.partial_body.is_some();
                stopped.then_some("the rest of the body, which was still arriving when --timeout ran out")
            }
            (None, Some(last)) if last.what == Observed::HttpRequest && !self.is_all_seen_since(last.time) => {
                Some("the response's status, which came after more packets than are reported")
            }
            _ => None,
        }
    }
}
