//! Groups a flow's sightings into one trail for each packet, and judges the flow's outcome from those trails.

mod arp;
mod copies;
mod datagrams;
mod finding;
mod flood;
mod other_source;
mod packet_type;
mod tcp;
#[cfg(test)]
mod tests;
mod trail;
#[cfg(test)]
mod wire;

pub use finding::{EarlyClose, Finding, Remark};
pub(crate) use other_source::OtherSource;
pub use packet_type::PacketType;
pub(crate) use tcp::may_close_tls;
pub use trail::{Kind, Rewrite, Trail};

use lasthop_model::{Direction, Facts, Fate, Ip, Outcome, Protocol, Sighting, SocketId, Stage};

use self::finding::{Judgement, Loss};

/// A flow's packets, in the order in which they were first seen.
#[derive(Debug)]
pub struct Journey<'a> {
    pub trails: Vec<Trail<'a>>,
    /// The traced socket that opened it.
    pub socket: Option<SocketId>,
    /// The last time that packets began to go unreported.
    pub unreported: Option<u64>,
}

impl<'a> Journey<'a> {
    pub fn new(sightings: &'a [Sighting]) -> Self {
        Self::from_trails(sightings, copies::trails(sightings, |_| ()))
    }

    /// As [`Self::new`], but a frame that a bridge passed only to hosts that it was not for ends at that bridge.
    pub fn with_facts(sightings: &'a [Sighting], facts: &Facts) -> Self {
        let journey = Self::new(sightings);
        // Healthy flows are flooded too, and should cost no question about the node.
        if journey.trails.iter().all(|trail| trail.turn_to_a_bystander(facts).is_none()) {
            return journey;
        }
        let end_at_the_bridge = |trail: &mut Trail<'a>| {
            if let Some(turn) = trail.turn_to_a_bystander(facts) {
                trail.cut(turn, Fate::Dropped);
            }
        };
        Self::from_trails(sightings, copies::trails(sightings, end_at_the_bridge))
    }

    fn from_trails(sightings: &'a [Sighting], mut trails: Vec<Trail<'a>>) -> Self {
        let socket = sightings.iter().find_map(|sighting| match sighting.stage {
            Stage::Opened(socket) => Some(socket),
            _ => None,
        });
        let unreported = sightings.iter().rfind(|sighting| sighting.stage == Stage::Unreported).map(|last| last.time);
        for index in 0..trails.len() {
            if is_answered_syn(&trails, index) {
                let drop = trails[index].sightings.len() - 1;
                trails[index].cut(drop, Fate::Arrived);
            }
        }
        Self { trails, socket, unreported }
    }

    /// The header as the flow's sender wrote it. If only replies were seen, a reply's final header, reversed.
    pub fn original(&self) -> Option<Ip> {
        let own = |trail: &&Trail<'_>| trail.kind != Kind::Error && trail.kind != Kind::Fragment;
        let mut trails = self.trails.iter().filter(own);
        let requests = trails.clone().filter(|trail| trail.direction() == Direction::Request);
        match requests.min_by_key(|trail| trail.is_reconstructed()) {
            Some(request) => Some(*request.ip()),
            None => {
                trails.next().map(|reply| reply.final_ip().reversed()).or(self.trails.first().map(|only| *only.ip()))
            }
        }
    }

    /// The packets that go in one direction.
    pub fn going(&self, direction: Direction) -> impl DoubleEndedIterator<Item = &Trail<'a>> + Clone {
        self.trails.iter().filter(move |trail| trail.direction() == direction)
    }

    pub fn of_kind(&self, kind: Kind) -> impl DoubleEndedIterator<Item = &Trail<'a>> + Clone {
        self.trails.iter().filter(move |trail| trail.kind == kind)
    }

    fn is_tcp(&self) -> bool {
        self.original().is_some_and(|ip| ip.protocol == Protocol::TCP)
    }

    fn losses_where(&self, wanted: fn(&Loss) -> bool) -> impl Iterator<Item = &Trail<'a>> + Clone {
        let losses = match self.trails.iter().any(|trail| trail.fate == Fate::Dropped) {
            false => Vec::new(),
            true if self.is_tcp() => tcp::losses(self),
            true => datagrams::losses(self),
        };
        losses.into_iter().filter(wanted).map(|loss| &self.trails[loss.trail])
    }

    /// The packets that were dropped on their way, except those of a kind that nobody waits for, such as an ACK.
    pub fn losses(&self) -> impl Iterator<Item = &Trail<'a>> + Clone {
        self.losses_where(|_| true)
    }

    /// The lost packets that were sent again, and then arrived.
    pub fn repaired_losses(&self) -> impl Iterator<Item = &Trail<'a>> + Clone {
        self.losses_where(|loss| loss.repaired)
    }

    /// The lost packets that were not repaired.
    pub fn unrepaired_losses(&self) -> impl Iterator<Item = &Trail<'a>> + Clone {
        self.losses_where(|loss| !loss.repaired)
    }

    fn judge(&self) -> Option<Judgement<'_>> {
        if self.trails.iter().all(Trail::is_reconstructed) {
            return Some(Finding::lost(self, self.trails.first()?).into());
        }
        match self.original()? {
            ip if ip.is_arp() => arp::judge(self).map(Judgement::from),
            ip if ip.protocol == Protocol::TCP => tcp::judge(self),
            _ => datagrams::judge(self),
        }
    }

    /// None if no packet was seen.
    pub fn finding(&self) -> Option<Finding<'_>> {
        self.judge().map(|judged| judged.finding).or_else(|| Some(Finding::new(Outcome::Unknown, self.trails.first()?)))
    }

    /// Which end closed too early, if the finding rests on that.
    pub fn early_close(&self) -> Option<EarlyClose> {
        self.judge()?.early_close
    }

    /// Whether both sides have closed, or one has accepted a reset.
    pub fn is_closed(&self) -> bool {
        tcp::is_closed(self)
    }

    /// Whether the server ended the connection by a reset, with no FIN from either side.
    pub fn was_reset_by_server(&self) -> bool {
        tcp::was_reset_by_server(self)
    }
}

/// Whether a SYN was freed as if it were dropped, though the server answered it. A listener does that with a repeated
/// SYN, and a socket in TIME_WAIT with any.
fn is_answered_syn(trails: &[Trail<'_>], index: usize) -> bool {
    let syn = &trails[index];
    if syn.kind != Kind::Syn || syn.sightings.len() < 2 || !syn.discard().is_some_and(|discard| discard.is_by_tcp()) {
        return false;
    }
    let from_there =
        |trail: &&Trail<'_>| trail.direction() != syn.direction() && trail.first().namespace == syn.last().namespace;
    let answer = trails[index..].iter().find(from_there);
    answer.is_some_and(|answer| answer.kind == Kind::Ack)
        || trails[..index].iter().any(|trail| trail.kind == Kind::SynAck)
}
