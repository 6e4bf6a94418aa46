//! How an open flow stands, which is all that deciding when to end it takes.

use lasthop_analysis::journey::{Journey, Kind, Remark};
use lasthop_model::{Direction, Fate, Outcome, Sighting, SocketId};

#[derive(Clone, Copy, Debug)]
pub struct Status {
    pub outcome: Outcome,
    /// When the packet that the outcome is about was first seen.
    pub since: u64,
    /// Waiting longer would show only the same loss again.
    pub lost_for_good: bool,
    /// The same packet was lost more than once.
    pub repeated: bool,
    /// Its last packet is still on its way, as far as is known.
    pub in_flight: bool,
    pub closed: bool,
    pub tcp: bool,
    /// An answer may still come.
    pub unanswered: bool,
    /// It lost a packet, if only for a while.
    pub lossy: bool,
    /// More than acknowledgements went both ways.
    pub conversed: bool,
    pub socket: Option<SocketId>,
}

impl Status {
    /// None if no packet was seen.
    pub fn of(sightings: &[Sighting]) -> Option<Self> {
        let journey = Journey::new(sightings);
        let finding = journey.finding()?;
        let (tcp, repeated) = (finding.subject.tcp().is_some(), finding.losses >= 2);
        let told = finding.refusal.is_some_and(|refusal| refusal.got_through());
        let speaks = |direction| {
            let mut trails = journey.going(direction).filter(|trail| trail.got_through());
            trails.any(|trail| !matches!(trail.kind, Kind::Ack | Kind::Fin | Kind::Reset | Kind::Error))
        };
        Some(Self {
            outcome: finding.outcome,
            since: finding.subject.first().time,
            lost_for_good: match finding.outcome {
                Outcome::Rejected => true,
                // A connection that is open outlives an ICMP error, and retries.
                Outcome::Dropped => repeated || !tcp || (told && finding.subject.kind == Kind::Syn),
                _ => false,
            },
            repeated,
            in_flight: journey.trails.last().is_some_and(|trail| trail.fate == Fate::Unknown),
            closed: journey.is_closed(),
            tcp,
            unanswered: matches!(finding.remark, Some(Remark::Unanswered | Remark::ReplyLeft)),
            lossy: journey.losses().next().is_some(),
            conversed: speaks(Direction::Request) && speaks(Direction::Reply),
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
