//! The bytes that one end sent, and which of them the other end got.

use lasthop_model::{Direction, Fate};

use super::connection::Connection;
use super::resets;
use super::segment::{Segment, TIMEOUT, after, later};
use crate::journey::{Kind, Trail};

/// A healthy sender may probe once for a slow acknowledgement, so a stall takes one sending more.
const SENDINGS_IN_A_STALL: usize = 3;

/// One direction of a connection, since packets last went unreported.
pub struct Stream<'c, 'a> {
    connection: &'c Connection<'a>,
    sender: Direction,
    /// The highest acknowledgement that the receiver sent. It proves what arrived, even if it was lost itself.
    acknowledged: Option<u32>,
    /// When the receiver stopped reading.
    pub reader_left: Option<u64>,
}

impl<'c, 'a> Stream<'c, 'a> {
    pub fn new(connection: &'c Connection<'a>, sender: Direction) -> Self {
        let acknowledged = connection.lately_sent_by(sender.opposite()).filter_map(Segment::ack).reduce(later);
        Self { connection, sender, acknowledged, reader_left: resets::stopped_reading(connection, sender.opposite()) }
    }

    /// Every sending of data, retransmissions included.
    pub fn data(&self) -> impl DoubleEndedIterator<Item = &'c Segment<'a>> + Clone + use<'c, 'a> {
        self.connection.lately_sent_by(self.sender).filter(|segment| segment.has_data())
    }

    pub fn is_acknowledged(&self, segment: &Segment<'_>) -> bool {
        self.acknowledged.is_some_and(|next| after(next, segment.tcp.seq))
    }

    fn was_being_read(&self, time: u64) -> bool {
        self.reader_left.is_none_or(|left| time < left)
    }

    /// The first sequence number of a segment that is neither acknowledged nor got through in any sending.
    pub fn first_missing(&self, segment: &Segment<'_>) -> Option<u32> {
        // A server may ignore the data in a SYN, so only an acknowledgement shows that it has that.
        let sendings = self.connection.lately_sent_by(self.sender).filter(|other| !other.is(Kind::Syn));
        let through = sendings.filter(|other| other.trail.got_through() && self.was_being_read(other.sent));
        let mut next = self.acknowledged.map_or(segment.tcp.seq, |next| later(next, segment.tcp.seq));
        while after(segment.end(), next) {
            match through.clone().find(|other| other.contains(next)) {
                Some(other) => next = other.end(),
                None => return Some(next),
            }
        }
        None
    }

    /// Whether the receiver has the sender's FIN, as far as is known.
    pub fn is_finished(&self) -> bool {
        self.connection.fin(self.sender).is_some_and(|fin| self.first_missing(fin).is_none())
    }

    /// The drop that the receiver is waiting on: a sending of the earliest data that it lacks. If the sendings were
    /// lost in several ways, it is the last of those that were lost in the commonest way.
    pub fn needed_loss(&self) -> Option<&'c Segment<'a>> {
        let lost = || self.data().filter(|segment| segment.lost && segment.is(Kind::Data));
        let gaps =
            lost().filter_map(|segment| self.first_missing(segment).filter(|&gap| after(segment.data_end(), gap)));
        let gap = gaps.reduce(|one, other| if after(one, other) { other } else { one })?;
        let sendings = lost().filter(|segment| segment.contains(gap));
        let (first, last) = (sendings.clone().next()?, sendings.clone().next_back()?);

        // A receiver that left before any retransmission was due was not waiting for this data.
        let due = first.sent.saturating_add(TIMEOUT);
        let abort = resets::abort(self.connection, self.sender.opposite());
        let awaited =
            self.was_being_read(due) || (last.sent > due && abort.is_some_and(|reset| reset.sent > last.sent));
        (awaited && !self.is_late_tls_close(first)).then_some(())?;
        sendings
            .clone()
            .max_by_key(|one| sendings.clone().filter(|other| other.trail.ending == one.trail.ending).count())
    }

    /// Whether a segment only ends TLS, after an exchange that the receiver had closed with all earlier data in hand.
    pub fn is_late_tls_close(&self, segment: &Segment<'_>) -> bool {
        let receiver = self.sender.opposite();
        let close = self.connection.fin(receiver).or_else(|| resets::abort(self.connection, receiver));
        let is_earlier = |other: &Segment<'_>| after(segment.tcp.seq, other.tcp.seq);
        let crossed = |close: &Segment<'_>| close.sent < segment.sent.saturating_add(TIMEOUT);
        self.data().all(|other| is_earlier(other) || other.may_close_tls())
            && self.data().any(is_earlier)
            && close.is_some_and(|close| crossed(close) && close.ack().is_none_or(|next| next == segment.tcp.seq))
    }

    /// Data that was sent again and again and never acknowledged, though no segment of it was seen to be lost.
    pub fn stall(&self) -> Option<&'a Trail<'a>> {
        // A receiver that has closed its window ignores data, and the sender probes it for as long as that lasts.
        let receiver = self.connection.lately_sent_by(self.sender.opposite()).rfind(|last| !last.is(Kind::Reset));
        if receiver.is_some_and(|last| last.tcp.window == 0) {
            return None;
        }
        let waiting = |segment: &&Segment<'_>| {
            segment.is(Kind::Data)
                && !segment.lost
                && !self.is_acknowledged(segment)
                && self.was_being_read(segment.sent)
        };
        let stuck = self.data().filter(waiting).rfind(|segment| {
            let sendings = self.data().filter(waiting).filter(|other| other.tcp.seq == segment.tcp.seq);
            sendings.count() >= SENDINGS_IN_A_STALL
        })?;
        // A segment that was fragmented on its way waits for ever if a later fragment is dropped.
        let mut fragments = self.connection.journey.going(self.sender).filter(|trail| trail.kind == Kind::Fragment);
        let fragment = fragments.rfind(|trail| trail.fate == Fate::Dropped && stuck.trail.fate == Fate::Unknown);
        Some(fragment.unwrap_or(stuck.trail))
    }
}

/// Whether all of a lost segment was sent again and arrived. The loss of a duplicate needs no repair, and gets none.
pub fn was_repaired(connection: &Connection<'_>, lost: &Segment<'_>) -> bool {
    let through = || connection.sent_by(lost.sender()).filter(|other| other.trail.got_through());
    if through().rfind(|other| other.contains(lost.tcp.seq)).is_some_and(|last| last.index < lost.index) {
        return false;
    }
    // A retransmission may have gone unreported, or have been cut or merged. The acknowledgement covers those.
    let acknowledged = connection.sent_by(lost.sender().opposite()).filter_map(Segment::ack).fold(lost.tcp.seq, later);
    // What left by a card may yet be lost. What arrived here needs no acknowledgement, which may not have been sent yet.
    let is_sure = |other: &&Segment<'_>| other.trail.fate == Fate::Arrived || !other.has_data();
    let mut next = acknowledged;
    while let Some(other) = through().filter(is_sure).find(|other| other.contains(next)) {
        next = other.end();
    }
    !after(lost.end(), next)
}
