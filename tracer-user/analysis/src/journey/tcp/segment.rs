//! One TCP segment: its place in the sequence space, and whether it reached the other end.

use lasthop_model::{Direction, Fate, Tcp, TcpFlags};

use crate::journey::{Kind, Trail};

/// What is sent again this many nanoseconds later was sent because a timer ran out. Linux waits at least twice as long.
pub const TIMEOUT: u64 = 100_000_000;

/// No segment carries more, even with BIG TCP. The limit keeps a damaged recording from wrapping the sequence space.
const MAX_PAYLOAD: u32 = 1 << 20;

/// The sizes of TLS's close_notify alert under the AEAD ciphers, and of an encrypted HTTP/2 GOAWAY frame.
const TLS_CLOSE_SIZES: [u32; 5] = [23, 24, 31, 39, 46];

/// Whether `one` is after `other` in the sequence space, which wraps.
pub fn after(one: u32, other: u32) -> bool {
    one.wrapping_sub(other).cast_signed() > 0
}

/// The later of two places in the sequence space.
pub fn later(one: u32, other: u32) -> u32 {
    if after(one, other) { one } else { other }
}

/// Whether `reset` has the numbers that a host puts in its answer to `segment`.
pub fn refuses_segment(reset: &Tcp, segment: &Tcp) -> bool {
    if segment.flags.has(TcpFlags::ACK) {
        return reset.seq == segment.ack;
    }
    reset.flags.has(TcpFlags::ACK) && reset.ack.wrapping_sub(segment.seq).wrapping_sub(1) <= segment.payload
}

/// Whether a segment has the size of the record with which TLS ends a connection. Nothing waits for that record, and it
/// routinely meets an end that has closed already.
pub fn may_close_tls(tcp: &Tcp) -> bool {
    TLS_CLOSE_SIZES.contains(&tcp.payload)
}

#[derive(Clone, Copy, Debug)]
pub struct Segment<'a> {
    pub trail: &'a Trail<'a>,
    /// The trail's index in its journey.
    pub index: usize,
    /// The header as it was last seen. The first sighting may be of the large packet that the segment was cut from.
    pub tcp: &'a Tcp,
    /// When it was first seen.
    pub sent: u64,
    /// It was dropped before the other end's TCP could consider it. What that TCP itself discards is not lost.
    pub lost: bool,
}

impl<'a> Segment<'a> {
    /// None if the packet is no TCP segment.
    pub fn new(index: usize, trail: &'a Trail<'a>) -> Option<Self> {
        let tcp = trail.final_ip().tcp().or(trail.tcp())?;
        Some(Self { trail, index, tcp, sent: trail.first().time, lost: trail.fate == Fate::Dropped })
    }

    pub fn sender(&self) -> Direction {
        self.trail.direction()
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.trail.kind == kind
    }

    /// How many sequence numbers it takes. SYN and FIN take one each.
    pub fn length(&self) -> u32 {
        let flag = |flag| u32::from(self.tcp.flags.has(flag));
        if self.is(Kind::Reset) {
            0
        } else {
            self.tcp.payload.min(MAX_PAYLOAD) + flag(TcpFlags::SYN) + flag(TcpFlags::FIN)
        }
    }

    /// The sequence number that follows it.
    pub fn end(&self) -> u32 {
        self.tcp.seq.wrapping_add(self.length())
    }

    /// The sequence number that follows its last byte of data.
    pub fn data_end(&self) -> u32 {
        self.end().wrapping_sub(u32::from(self.trail.closes()))
    }

    pub fn contains(&self, number: u32) -> bool {
        number.wrapping_sub(self.tcp.seq) < self.length()
    }

    /// Whether it carries data, as a SYN does under Fast Open.
    pub fn has_data(&self) -> bool {
        self.tcp.payload > 0 && !self.is(Kind::Reset)
    }

    /// The sequence number that its sender expects next.
    pub fn ack(&self) -> Option<u32> {
        self.tcp.flags.has(TcpFlags::ACK).then_some(self.tcp.ack)
    }

    /// Whether it was seen before it ended. Of an unreported packet only the drop is seen, so `sent` is too late.
    pub fn was_seen_leaving(&self) -> bool {
        self.trail.first().discard().is_none()
    }

    pub fn may_close_tls(&self) -> bool {
        may_close_tls(self.tcp)
    }
}
