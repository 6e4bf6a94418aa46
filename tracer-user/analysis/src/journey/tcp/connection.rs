//! Sorts a flow's segments into connections.
//!
//! The probes know a flow by its addresses and ports, which an earlier connection may have had too. That connection's
//! segments carry numbers outside the client's sequence space, as does the ACK with which a server in TIME_WAIT answers
//! a new SYN. Only the client's space is tested, because a SYN proxy shifts the server's on the way.

use lasthop_model::Direction;

use super::segment::{Segment, after, later};
use crate::journey::{Journey, Kind};

/// How far a client's segment may be ahead of those seen so far, if the ones between were lost or overtaken.
const MAX_GAP: u32 = 1 << 24;

pub struct Connection<'a> {
    pub journey: &'a Journey<'a>,
    /// In the order in which they were first seen.
    pub segments: Vec<Segment<'a>>,
    /// The segments that have this connection's addresses and another's numbers.
    pub strays: Vec<Segment<'a>>,
    /// None if the connection was open before the recording began.
    client: Option<SequenceSpace>,
    /// More than the client's SYNs has been seen.
    synchronized: bool,
}

/// The sequence numbers that the client has used.
#[derive(Clone, Copy)]
struct SequenceSpace {
    initial: u32,
    next: u32,
}

impl<'a> Connection<'a> {
    /// The journey's connections, in order. A SYN with another initial sequence number begins a new one.
    pub fn all(journey: &'a Journey<'a>) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::new();
        for segment in journey.trails.iter().enumerate().filter_map(|(index, trail)| Segment::new(index, trail)) {
            let opens = segment.is(Kind::Syn) && segment.sender() == Direction::Request;
            let initial = opens.then_some(segment.tcp.seq);
            let continues = |last: &&mut Self| !opens || last.client.map(|client| client.initial) == initial;
            match all.last_mut().filter(continues) {
                Some(connection) => connection.add(segment),
                None => all.push(Self {
                    journey,
                    segments: vec![segment],
                    strays: Vec::new(),
                    client: initial.map(|initial| SequenceSpace { initial, next: segment.end() }),
                    synchronized: false,
                }),
            }
        }
        all.iter_mut().for_each(Self::recognise_discards);
        all
    }

    fn add(&mut self, segment: Segment<'a>) {
        if !self.has_its_numbers(&segment) {
            return self.strays.push(segment);
        }
        self.synchronized |= !segment.is(Kind::Syn) && !segment.is(Kind::Reset);
        if let Some(client) = &mut self.client
            && segment.sender() == Direction::Request
            && !segment.is(Kind::Reset)
        {
            let before_cutting = segment.trail.tcp().map_or(segment.end(), |tcp| tcp.seq.wrapping_add(tcp.payload));
            client.next = later(client.next, later(segment.end(), before_cutting));
        }
        self.segments.push(segment);
    }

    fn has_its_numbers(&self, segment: &Segment<'_>) -> bool {
        let Some(SequenceSpace { initial, next }) = self.client else { return true };
        if self.synchronized && self.journey.unreported.is_some() {
            return true;
        }
        let used = next.wrapping_sub(initial);
        match (segment.sender(), segment.ack()) {
            (Direction::Request, _) => {
                let gap = if self.synchronized { MAX_GAP } else { 0 };
                segment.tcp.seq.wrapping_sub(initial) <= used.saturating_add(gap)
            }
            (Direction::Reply, Some(ack)) => after(ack, initial) && ack.wrapping_sub(initial) <= used,
            (Direction::Reply, None) => self.synchronized,
        }
    }

    /// A segment is not lost if the receiver's own TCP discarded it: as a duplicate, as outside its window, or because
    /// its socket is closed. It is lost if it went astray, and some other host's TCP discarded it.
    fn recognise_discards(&mut self) {
        // Any host answers a segment that it does not know with a reset without ACK, so that shows nothing of an end.
        let is_own = |one: &&Segment<'_>| one.was_seen_leaving() && (!one.is(Kind::Reset) || one.ack().is_some());
        let [client, server] =
            [Direction::Request, Direction::Reply].map(|end| self.sent_by(end).find(is_own).map(|first| first.trail));
        for segment in self.segments.iter_mut().filter(|segment| segment.trail.was_discarded_by_tcp()) {
            let receiver = if segment.sender() == Direction::Request { server } else { client };
            // The kernel gives a reason if there is no socket at all, and none if it finds one that has been closed.
            let has_reason = segment.trail.discard().is_some_and(|discard| discard.reason.is_some());
            segment.lost = match receiver {
                _ if segment.is(Kind::Syn) => segment.trail.met_a_closed_port(),
                Some(own) => !segment.trail.came_back_to(own),
                None => segment.trail.met_a_closed_port() && has_reason,
            };
        }
        self.strays.iter_mut().for_each(|stray| stray.lost &= !stray.trail.was_discarded_by_tcp());
    }

    pub fn sent_by(&self, sender: Direction) -> impl DoubleEndedIterator<Item = &Segment<'a>> + Clone {
        self.segments.iter().filter(move |segment| segment.sender() == sender)
    }

    pub fn of_kind(&self, kind: Kind) -> impl DoubleEndedIterator<Item = &Segment<'a>> + Clone {
        self.segments.iter().filter(move |segment| segment.is(kind))
    }

    /// An end's segments since packets last went unreported. An unreported packet may have repaired any earlier loss.
    pub fn lately_sent_by(&self, sender: Direction) -> impl DoubleEndedIterator<Item = &Segment<'a>> + Clone {
        self.sent_by(sender).filter(|segment| self.journey.unreported.is_none_or(|since| segment.sent > since))
    }

    /// The first FIN of an end.
    pub fn fin(&self, sender: Direction) -> Option<&Segment<'a>> {
        self.sent_by(sender).find(|segment| segment.trail.closes())
    }
}
