//! A summary of an open flow's journey so far. The session decides from it when the flow is over.

use lasthop_analysis::journey::{Journey, Kind, Remark};
use lasthop_analysis::request::Exchange;
use lasthop_model::{Action, Direction, Fate, Observation, Outcome, Sighting, SocketId};

use super::clock::MILLISECOND;

/// So many losses of one segment in a row are not chance.
const LOST_SEGMENTS: usize = 4;
/// The same for a handshake or a datagram, whose tries are a second or more apart.
const LOST_REQUESTS: usize = 3;
/// Linux's first retransmission timeouts, for a SYN or SYN-ACK and for data, with the slack of its timers.
const HANDSHAKE_TIMEOUT: u64 = 1100 * MILLISECOND;
const DATA_TIMEOUT: u64 = 250 * MILLISECOND;

/// How long a proxy may take from a handshake to its own. A rule that redirects the flow shows that there is a proxy.
const SHORTEST_PROXY_WAIT: u64 = 20 * MILLISECOND;
const LONGEST_PROXY_WAIT: u64 = 500 * MILLISECOND;

#[derive(Clone, Copy, Debug)]
pub struct Status {
    pub outcome: Outcome,
    /// When the packet that the outcome is about was first seen.
    pub since: u64,
    /// The loss is final: waiting longer would only show it again.
    pub final_loss: bool,
    /// The same packet was lost more than once.
    pub repeated: bool,
    /// The sender has tried only a few times and may try again, so the losses so far may be chance.
    pub may_recover: bool,
    /// If a TCP segment was dropped just once, the time by which its retransmission is due.
    pub retry_due: Option<u64>,
    /// Its last packet is still on its way, as far as is known.
    pub in_flight: bool,
    pub closed: bool,
    /// It is closed, and not by a reset that left this node and may never have arrived.
    pub surely_closed: bool,
    pub tcp: bool,
    /// The outcome is about a TCP segment that came after the handshake.
    pub midstream: bool,
    /// An answer may still come.
    pub unanswered: bool,
    /// An end's last segment is an ACK that was lost. Only its next one shows whether that matters.
    pub ack_lost: bool,
    /// An end closed before the exchange was over.
    pub closed_early: bool,
    /// It lost a packet, even if a retransmission has repaired that.
    pub lossy: bool,
    /// Something other than a bare ACK, FIN, RST or ICMP error got through in each direction.
    pub exchanged_data: bool,
    pub socket: Option<SocketId>,
    /// Since when the client has been waiting for an answer, or for the rest of one.
    pub awaited_since: Option<u64>,
    /// A verdict may find fault with its answer.
    pub may_have_failed: bool,
    /// Its last response says that the request failed.
    pub refused: bool,
    /// If it reached a socket on this node and has carried no data: for how long its server may yet open a flow for it.
    pub proxy_wait: Option<u64>,
}

impl Status {
    /// Returns None if no packet was seen.
    pub fn of(sightings: &[Sighting], observations: &[Observation]) -> Option<Self> {
        let journey = Journey::new(sightings);
        let finding = journey.finding()?;
        let (tcp, repeated) = (finding.subject.tcp().is_some(), finding.losses >= 2);
        let refusal_arrived = finding.refusal.is_some_and(|refusal| refusal.got_through());
        let sent_data = |direction| {
            let mut trails = journey.going(direction).filter(|trail| trail.got_through());
            trails.any(|trail| !matches!(trail.kind, Kind::Ack | Kind::Fin | Kind::Reset | Kind::Error))
        };
        let ends_with_a_lost_ack = |direction| {
            let last = journey.going(direction).next_back().filter(|last| last.kind == Kind::Ack);
            last.and_then(|ack| ack.discard()).is_some_and(|discard| !discard.is_by_tcp())
        };
        let closed = journey.is_closed();
        let may_recover = match finding.subject.kind {
            _ if closed || finding.outcome != Outcome::Dropped => false,
            Kind::Data | Kind::Ack | Kind::Fin => finding.losses < LOST_SEGMENTS,
            _ => !refusal_arrived && finding.losses < LOST_REQUESTS,
        };
        let since = finding.subject.first().time;
        let dropped_once = (finding.outcome, finding.losses) == (Outcome::Dropped, 1);
        let will_retry = tcp && dropped_once && !closed && finding.refusal.is_none() && finding.remark.is_none();
        let is_handshake = matches!(finding.subject.kind, Kind::Syn | Kind::SynAck);
        let exchange = Exchange::new(&journey, observations);
        Some(Self {
            awaited_since: exchange.awaited_since().filter(|_| !closed),
            may_have_failed: exchange.may_have_failed(),
            refused: exchange.is_refused(),
            proxy_wait: proxy_wait(&journey, exchange).filter(|_| finding.outcome == Outcome::Delivered),
            outcome: finding.outcome,
            since,
            retry_due: will_retry.then(|| since + if is_handshake { HANDSHAKE_TIMEOUT } else { DATA_TIMEOUT }),
            final_loss: match finding.outcome {
                Outcome::Rejected => true,
                // An ICMP error ends a `connect`, but an established connection ignores it and retransmits.
                Outcome::Dropped => repeated || !tcp || (refusal_arrived && finding.subject.kind == Kind::Syn),
                _ => false,
            },
            repeated,
            may_recover,
            in_flight: journey.trails.last().is_some_and(|trail| trail.fate == Fate::Unknown),
            closed,
            surely_closed: closed && journey.of_kind(Kind::Reset).all(|reset| reset.fate != Fate::Left),
            tcp,
            midstream: tcp && !is_handshake,
            unanswered: matches!(finding.remark, Some(Remark::Unanswered | Remark::ReplyLeft)),
            ack_lost: !closed && (ends_with_a_lost_ack(Direction::Request) || ends_with_a_lost_ack(Direction::Reply)),
            closed_early: closed && journey.early_close().is_some(),
            lossy: journey.losses().next().is_some(),
            exchanged_data: sent_data(Direction::Request) && sent_data(Direction::Reply),
            socket: journey.socket,
        })
    }

    pub fn waiting_for(&self) -> &'static str {
        match self.outcome {
            Outcome::Dropped | Outcome::Rejected => "a packet was dropped; waiting to see if its retry is too",
            Outcome::LeftNode => "it left this node; waiting for an answer",
            Outcome::Delivered => "connected; waiting for the rest",
            Outcome::Unknown | Outcome::NotSent => "waiting to see where it ends",
        }
    }
}

fn proxy_wait(journey: &Journey<'_>, exchange: Exchange<'_>) -> Option<u64> {
    /// A slow machine needs as many handshakes' time to start a thread or a process.
    const HANDSHAKES: u64 = 20;
    exchange.data(Direction::Request).chain(exchange.data(Direction::Reply)).next().is_none().then_some(())?;
    let syn = journey.of_kind(Kind::Syn).rfind(|syn| syn.fate == Fate::Arrived)?;
    let handshake = journey.of_kind(Kind::SynAck).next()?.last().time.saturating_sub(syn.first().time);
    let redirected =
        syn.sightings.iter().filter_map(|sighting| sighting.rule()).any(|found| found.rule.action == Action::Redirect);
    Some(if redirected {
        LONGEST_PROXY_WAIT
    } else {
        (HANDSHAKES * handshake).clamp(SHORTEST_PROXY_WAIT, LONGEST_PROXY_WAIT)
    })
}
