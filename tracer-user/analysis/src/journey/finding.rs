//! A flow's outcome, and the packet that the verdict is to be about.

use super::{Journey, Kind, Trail, tcp};
use lasthop_model::{Action, DropSite, Fate, IpvsStep, Outcome, Stage};

/// A detail of an outcome, which the summary mentions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remark {
    /// The request reached its socket, and no answer was sent.
    Unanswered,
    /// The request reached its socket, and the reply left by a card.
    ReplyLeft,
    /// The connection was open before lasthop began.
    AlreadyOpen,
    /// It was refused, but the refusal was not sent or did not get back.
    RefusalLost,
}

/// One end closed its socket before the exchange was over, though the network lost nothing that it needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EarlyClose {
    ClientBeforeAnswer,
    /// The client had some of the server's data, and was gone when more came.
    ClientDuringAnswer,
    /// The server's socket was gone when the request came.
    ServerBeforeRequest,
    /// The server took the request, and reset the connection.
    ServerBeforeAnswer,
}

/// All that a protocol's judge concludes.
pub(super) struct Judgement<'a> {
    pub finding: Finding<'a>,
    pub early_close: Option<EarlyClose>,
}

impl<'a> From<Finding<'a>> for Judgement<'a> {
    fn from(finding: Finding<'a>) -> Self {
        Self { finding, early_close: None }
    }
}

/// A packet that was dropped on its way to an end that may have needed it.
#[derive(Clone, Copy)]
pub(super) struct Loss {
    /// Its index in the journey's trails.
    pub trail: usize,
    /// It was sent again, and arrived.
    pub repaired: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Finding<'a> {
    pub outcome: Outcome,
    /// The first packet that was lost in the way that decides the outcome; for a healthy flow, the first request.
    pub subject: &'a Trail<'a>,
    /// How many sendings of that packet were lost in that way.
    pub losses: usize,
    /// The reset or ICMP error that answered the subject.
    pub refusal: Option<&'a Trail<'a>>,
    pub remark: Option<Remark>,
}

impl<'a> Finding<'a> {
    pub fn new(outcome: Outcome, subject: &'a Trail<'a>) -> Self {
        Self { outcome, subject, losses: 0, refusal: None, remark: None }
    }

    #[must_use]
    pub fn with(self, remark: Remark) -> Self {
        Self { remark: Some(remark), ..self }
    }

    pub(super) fn closed(self, early_close: EarlyClose) -> Judgement<'a> {
        Judgement { finding: self, early_close: Some(early_close) }
    }

    /// The finding for a packet that was needed and did not get through, or got no answer.
    pub fn lost(journey: &'a Journey<'a>, lost: &'a Trail<'a>) -> Self {
        // An outlined packet shows no rule, but its retransmission does.
        let in_detail = |other: &&Trail<'_>| {
            let sending = |trail: &Trail<'_>| (trail.direction(), trail.got_through(), trail.tcp().map(|tcp| tcp.seq));
            sending(other) == sending(lost) && other.kind == lost.kind && !other.is_outlined()
        };
        let lost = journey.trails.iter().rfind(in_detail).filter(|_| lost.is_outlined()).unwrap_or(lost);
        // The kernel skips a kprobe while another runs on the same processor, so one sending may show its drop but no
        // hook or rule. A sending that shows them is the better subject.
        let better_seen = |other: &&Trail<'_>| {
            let place = |trail: &Trail<'_>| (trail.kind, trail.direction(), trail.last().namespace);
            place(other) == place(lost) && other.discard() == lost.discard() && other.fatal_visit().is_some()
        };
        let lost = journey.trails.iter().rfind(better_seen).filter(|_| lost.fatal_visit().is_none()).unwrap_or(lost);
        let alike = journey.trails.iter().filter(|trail| trail.ending == lost.ending);
        let same_data = |trail: &&Trail<'_>| trail.tcp().map(|tcp| tcp.seq) == lost.tcp().map(|tcp| tcp.seq);
        // An unreported packet has only one sighting, its drop, and so no path to show.
        let has_a_path =
            |trail: &&Trail<'_>| trail.sightings.len() > 1 && !trail.is_outlined() && !trail.is_reconstructed();
        let subject = alike.clone().filter(same_data).find(has_a_path).unwrap_or(lost);
        let answers =
            journey.going(lost.direction().opposite()).filter(|trail| trail.first().time >= subject.first().time);
        // The rules of an outlined packet are not known, but only a REJECT answers from where netfilter dropped it.
        let by_netfilter = subject.is_outlined() && subject.discard().is_some_and(|discard| discard.is_by_netfilter());
        let is_refused_by = move |answer: &Trail<'_>| {
            let from_there = answer.first().namespace == subject.last().namespace && !answer.came_from_outside();
            refuses(subject) || (by_netfilter && from_there)
        };
        let refusals = answers.filter(|trail| match trail.kind {
            Kind::Reset => {
                let fits =
                    trail.tcp().zip(subject.tcp()).is_some_and(|(reset, lost)| tcp::refuses_segment(reset, lost));
                fits && (lost.kind == Kind::Syn || subject.delivered() || is_refused_by(trail))
            }
            Kind::Error => trail.ip().mtu_named().is_none(),
            _ => false,
        });
        let told = refusals.clone().find(|trail| trail.got_through());
        let mut finding = Self {
            losses: alike.filter(same_data).count(),
            refusal: told.or_else(|| refusals.clone().next()),
            ..Self::new(Outcome::Unknown, subject)
        };
        finding.outcome = match (subject.fate, told) {
            (Fate::Dropped, Some(answer)) if is_refused_by(answer) => Outcome::Rejected,
            // Its refusal was not followed, and so is not known to be lost.
            (Fate::Dropped, None) if refuses(subject) && subject.is_reconstructed() => Outcome::Rejected,
            (Fate::Dropped, None) if refuses(subject) => {
                return Self { outcome: Outcome::Dropped, ..finding }.with(Remark::RefusalLost);
            }
            (Fate::Dropped, _) => Outcome::Dropped,
            (Fate::Left | Fate::Unknown, Some(error)) if error.ip().is_time_exceeded() => Outcome::Dropped,
            // The packet was waiting for ARP or NDP. The lookup failed, and the kernel skipped the probe that sees the drop.
            (Fate::Unknown, Some(error))
                if error.ip().is_host_unreachable() && subject.last().stage != Stage::Transmit =>
            {
                Outcome::Dropped
            }
            (_, Some(_)) => Outcome::Rejected,
            (Fate::Left, None) => Outcome::LeftNode,
            (Fate::Arrived, None) if subject.is_turned_away_by_a_full_queue() => Outcome::Dropped,
            (Fate::Arrived, None) => return finding.with(Remark::Unanswered),
            (Fate::Unknown, None) => Outcome::Unknown,
        };
        finding
    }
}

/// Whether the packet was dropped by something that answers with a reset or an ICMP error.
fn refuses(trail: &Trail<'_>) -> bool {
    let by_rule =
        trail.dropping_rule().and_then(|rule| rule.rule()).is_some_and(|found| found.rule.action == Action::Reject);
    by_rule || trail.ipvs(IpvsStep::NoBackend).is_some() || trail.met_a_closed_port()
}

impl Trail<'_> {
    /// Whether TCP or UDP found no socket for it.
    pub fn met_a_closed_port(&self) -> bool {
        self.dropped_at(DropSite::NoSocket) && self.receiver().is_none() && !self.last().headers.tunnelled()
    }

    #[deprecated(note = "use `was_misdelivered`")]
    pub fn came_to_a_stranger(&self) -> bool {
        self.was_misdelivered()
    }

    /// Whether the link layer did not take it to the host that it is for: it was dropped for its destination MAC, by a
    /// namespace that does not forward, or by a bridge that had no port for it.
    pub fn was_misdelivered(&self) -> bool {
        let sites = [DropSite::OtherHost, DropSite::NotForwarding, DropSite::BridgeForward, DropSite::BridgeDevice];
        self.was_flooded_in_vain() || sites.into_iter().any(|site| self.dropped_at(site))
    }

    /// Whether TCP had no use for it, or no socket.
    pub(super) fn was_discarded_by_tcp(&self) -> bool {
        let by_tcp = self.discard().is_some_and(|discard| discard.is_by_tcp()) && !self.last().headers.tunnelled();
        (by_tcp || self.met_a_closed_port()) && !self.is_turned_away_by_a_full_queue()
    }

    /// Whether it ended in the namespace that sent `sent`, with the same addresses and ports the other way round.
    pub(super) fn came_back_to(&self, sent: &Trail<'_>) -> bool {
        let (arrived, left) = (self.final_ip(), sent.ip());
        !sent.came_from_outside()
            && (self.last().namespace, arrived.to(), arrived.from()) == (sent.first().namespace, left.from(), left.to())
    }

    /// Whether it reached a listener whose accept queue was full.
    pub fn is_turned_away_by_a_full_queue(&self) -> bool {
        let full = self.receiver().is_some_and(|socket| socket.listening && socket.backlog > socket.max_backlog);
        full || self.dropped_at(DropSite::ListenOverflow)
    }
}

/// Of several sendings of a packet, the last whose fate is known, or else the first.
pub fn last_known<'a>(tries: impl DoubleEndedIterator<Item = &'a Trail<'a>> + Clone) -> Option<&'a Trail<'a>> {
    tries.clone().rfind(|trail| trail.fate != Fate::Unknown).or_else(|| tries.clone().next())
}
