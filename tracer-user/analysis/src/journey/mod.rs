//! Groups a flow's sightings into one trail for each packet, and judges the flow's outcome from those trails.

mod copies;
mod datagrams;
mod finding;
mod packet_type;
mod tcp;
#[cfg(test)]
mod tests;
mod trail;

pub use finding::{Finding, Remark};
pub use packet_type::PacketType;
pub use trail::{Kind, Rewrite, Trail};

use lasthop_model::{Direction, Fate, Ip, Outcome, Protocol, Sighting, SocketId, Stage};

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
        let socket = sightings.iter().find_map(|sighting| match sighting.stage {
            Stage::Opened(socket) => Some(socket),
            _ => None,
        });
        let unreported = sightings.iter().rfind(|sighting| sighting.stage == Stage::Unreported).map(|last| last.time);
        let mut trails = copies::trails(sightings);
        // A listener answers a repeated SYN, and then frees it as if it dropped it.
        let answered = trails.iter().position(|trail| trail.kind == Kind::SynAck).unwrap_or(trails.len());
        for trail in trails[answered..].iter_mut().filter(|trail| trail.kind == Kind::Syn && trail.delivered()) {
            if trail.discard().is_some_and(|discard| discard.reason.is_none() && !discard.is_by_netfilter())
                && let Some(arrived) = Trail::new(trail.sightings[..trail.sightings.len() - 1].to_vec())
            {
                *trail = arrived;
            }
        }
        Self { trails, socket, unreported }
    }

    /// The header as the flow's sender wrote it. If only replies were seen, a reply's final header, reversed.
    pub fn original(&self) -> Option<Ip> {
        let own = |trail: &&Trail<'_>| trail.kind != Kind::Error && trail.kind != Kind::Fragment;
        let mut trails = self.trails.iter().filter(own);
        match trails.clone().find(|trail| trail.direction() == Direction::Request) {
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

    /// The dropped packets that someone was waiting for. Duplicates and a closed connection's stragglers are not.
    pub fn losses(&self) -> impl Iterator<Item = &Trail<'a>> + Clone {
        let reset = self.of_kind(Kind::Reset).next().map_or(u64::MAX, |reset| reset.first().time);
        self.trails.iter().filter(move |trail| {
            let wanted = !matches!(trail.kind, Kind::Ack | Kind::Fin | Kind::Reset | Kind::Error);
            let duplicate = trail.tcp().is_some() && trail.delivered() && !trail.is_turned_away_by_a_full_queue();
            trail.fate == Fate::Dropped && wanted && !duplicate && trail.first().time < reset
        })
    }

    /// None if no packet was seen.
    pub fn finding(&self) -> Option<Finding<'_>> {
        let finding =
            if self.original()?.protocol == Protocol::TCP { tcp::judge(self) } else { datagrams::judge(self) };
        finding.or_else(|| Some(Finding::new(Outcome::Unknown, self.trails.first()?)))
    }

    /// Whether both sides have closed, or one has reset.
    pub fn is_closed(&self) -> bool {
        let finished = |direction| self.going(direction).any(|trail| trail.closes() && trail.fate != Fate::Dropped);
        self.of_kind(Kind::Reset).next().is_some() || (finished(Direction::Request) && finished(Direction::Reply))
    }
}
