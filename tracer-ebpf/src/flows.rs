//! Flows, the tuples by which their packets are known, and which of those packets are reported.
//!
//! Quiet flows have maps of their own, so that thousands of them a second cannot push out one that is reported.

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use tracer_common::settings;

use crate::headers::{ACK, FIN, Layer, RST, SYN, TCP, Tuple};
use crate::kernel::{now, random_id};
use crate::select::Fields;
use crate::shared::{count, entry, only_losses, watching};
use crate::{emit, hints, history};

const MILLISECOND: u64 = 1_000_000;
/// A flow may have this many packets reported in a row. It earns one more for each interval of a pause, so a stalled
/// sender's retries are reported, and a bulk transfer's packets are not.
const BURST: u64 = 48;
const INTERVAL: u64 = 50 * MILLISECOND;
const PAUSE: u64 = 2 * INTERVAL;
/// How many packets are reported after an unreported one was dropped, or went a new way.
const AFTER_NEWS: u64 = 3;
/// A segment that comes again this late is a retry, not a copy. TCP waits twice as long.
const TCP_RETRY: u64 = 100 * MILLISECOND;
const DATAGRAM_RETRY: u64 = 900 * MILLISECOND;

/// What becomes of a flow's or a packet's events.
pub mod voice {
    pub const REPORTED: u8 = 0;
    /// A packet of a reported flow, which is reported only if it is dropped.
    pub const SILENT: u8 = 1;
    /// They go to the history, until the flow loses a packet.
    pub const REMEMBERED: u8 = 2;
    /// It came when user space was behind, and nothing of it is reported.
    pub const SHED: u8 = 3;

    #[inline(always)]
    pub fn is_quiet(voice: u8) -> bool {
        voice >= REMEMBERED
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Member {
    pub flow: u64,
    pub reply: u32,
    /// A bit for each device by which a packet with this tuple has left.
    devices: u32,
}

/// One direction of a remembered flow.
#[repr(C)]
#[derive(Clone, Copy)]
struct Side {
    /// Its first packet's tuple where it was first seen, which is where a retry will appear.
    origin: Tuple,
    /// When it last sent something new, and that segment's sequence number. 0 if it has sent nothing.
    advanced: u64,
    sequence: u32,
    has_sent_data: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Flow {
    sides: [Side; 2],
    last_packet: u64,
    allowance: u64,
    /// When the allowance for silent packets' drops will be full again.
    drops_full_at: u64,
    /// A SYN with another sequence number is another connection.
    first_sequence: u32,
    /// The place of its latest event in the history.
    pub latest: u32,
    /// User space has been told that packets go unreported.
    pub told: u32,
    pub voice: u8,
    _pad: [u8; 3],
}

const NO_SIDE: Side = Side { origin: Tuple::NONE, advanced: 0, sequence: 0, has_sent_data: 0 };
static NEW_FLOW: Flow = Flow {
    sides: [NO_SIDE; 2],
    last_packet: 0,
    allowance: BURST,
    drops_full_at: 0,
    first_sequence: 0,
    latest: 0,
    told: 0,
    voice: voice::REPORTED,
    _pad: [0; 3],
};

#[map]
static TUPLES: LruHashMap<Tuple, Member> = LruHashMap::with_max_entries(settings::TUPLES, 0);
#[map]
static FLOWS: LruHashMap<u64, Flow> = LruHashMap::with_max_entries(8192, 0);
// User space gives these two their sizes.
#[map]
static QUIET_TUPLES: LruHashMap<Tuple, Member> = LruHashMap::with_max_entries(1, 0);
#[map]
static QUIET_FLOWS: LruHashMap<u64, Flow> = LruHashMap::with_max_entries(1, 0);

#[inline(always)]
pub fn reported(id: u64) -> Option<&'static mut Flow> {
    entry(&FLOWS, &id)
}

#[inline(always)]
pub fn remembered(id: u64) -> Option<&'static mut Flow> {
    entry(&QUIET_FLOWS, &id).filter(|flow| flow.voice == voice::REMEMBERED)
}

#[inline(always)]
pub fn find(id: u64) -> Option<&'static mut Flow> {
    reported(id).or_else(|| if watching() { entry(&QUIET_FLOWS, &id) } else { None })
}

#[inline(always)]
pub fn member(tuple: &Tuple) -> Option<Member> {
    entry(&TUPLES, tuple).or_else(|| if watching() { entry(&QUIET_TUPLES, tuple) } else { None }).copied()
}

#[inline(always)]
pub fn open(first: &Layer) -> Option<Member> {
    let voice = if only_losses() { voice::REMEMBERED } else { voice_of_a_newcomer() };
    let (id, map) = (random_id(), if voice::is_quiet(voice) { &QUIET_FLOWS } else { &FLOWS });
    map.insert(id, &NEW_FLOW, 0).ok()?;
    let flow = entry(map, &id)?;
    (flow.voice, flow.first_sequence) = (voice, first.sequence);
    hints::activate();
    Some(Member { flow: id, reply: 0, devices: 0 })
}

/// The flows that are being reported get the rest of the ring, and so stay whole.
#[inline(always)]
fn voice_of_a_newcomer() -> u8 {
    if watching() && emit::is_busy() {
        count(|counters| &mut counters.shed);
        return voice::SHED;
    }
    voice::REPORTED
}

/// Reports a remembered flow: its history now, and its packets from here on. Returns whether this call did it.
#[inline(always)]
pub fn raise(id: u64) -> bool {
    let Some(flow) = remembered(id) else { return false };
    flow.voice = voice_of_a_newcomer();
    if flow.voice == voice::SHED || FLOWS.insert(id, &*flow, 0).is_err() {
        return false;
    }
    for (reply, side) in [(0, &flow.sides[0]), (1, &flow.sides[1])] {
        if side.advanced != 0 {
            remember(&side.origin, id, reply, 0, false);
        }
    }
    let latest = flow.latest;
    // Of two processors that came this far, one removes it.
    let first = QUIET_FLOWS.remove(id).is_ok();
    if first {
        history::recall(id, latest);
    }
    first
}

/// Notes a tuple, and the devices that it left by. Returns whether any of that is new.
#[inline(always)]
pub fn remember(tuple: &Tuple, flow: u64, reply: u32, devices: u32, quiet: bool) -> bool {
    let map = if quiet { &QUIET_TUPLES } else { &TUPLES };
    if let Some(member) = entry(map, tuple).filter(|member| member.flow == flow) {
        let new = devices & !member.devices != 0;
        if new {
            member.devices |= devices;
        }
        return new;
    }
    if !quiet {
        count(|counters| &mut counters.learnt);
    } else if hints::may_be_known(tuple.ports())[0] {
        // An earlier connection's would be found first.
        let _ = TUPLES.remove(tuple);
    }
    hints::know(tuple.ports(), quiet);
    let _ = map.insert(tuple, Member { flow, reply, devices }, 0);
    true
}

impl Flow {
    /// Whether a SYN or another packet with one of its tuples is its own.
    #[inline(always)]
    pub fn owns(&self, packet: &Layer) -> bool {
        packet.tcp_flags & (SYN | ACK) != SYN || self.first_sequence == packet.sequence
    }

    /// Whether its next packet is reported.
    #[inline(always)]
    pub fn allows(&mut self, tcp_flags: u8) -> bool {
        let now = now();
        let gap = now.saturating_sub(core::mem::replace(&mut self.last_packet, now));
        if gap >= PAUSE {
            self.allowance = BURST.min(self.allowance + gap / INTERVAL);
        }
        let allowed = self.allowance > 0 || tcp_flags & (SYN | FIN | RST) != 0;
        self.allowance = self.allowance.saturating_sub(1);
        allowed
    }

    #[inline(always)]
    pub fn has_news(&mut self) {
        self.allowance = self.allowance.max(AFTER_NEWS);
    }

    /// Whether a silent packet's drop is reported.
    #[inline(always)]
    pub fn allows_drop(&mut self) -> bool {
        // Whether a retransmission repairs this drop may go unreported too, which user space must hear.
        self.told = 0;
        let now = now();
        let allowed = self.drops_full_at <= now + BURST * INTERVAL;
        if allowed {
            self.drops_full_at = now.max(self.drops_full_at) + INTERVAL;
            self.has_news();
        }
        allowed
    }

    /// Notes a remembered flow's new packet. Returns whether it is a retry or a refusal, and so a sign of a loss.
    #[inline(always)]
    pub fn shows_a_loss(&mut self, packet: &Layer, reply: bool, from_outside: bool) -> bool {
        let (answered, has_data) = (self.sides[1].advanced != 0, self.sides[1].has_sent_data != 0);
        if packet.tcp_flags & RST != 0 {
            return reply && (!answered || (from_outside && !has_data));
        }
        let (now, side) = (now(), &mut self.sides[usize::from(reply)]);
        let sequence = u32::from_be(packet.sequence);
        if side.advanced == 0 {
            side.origin = packet.tuple;
        } else if packet.tuple.protocol != u32::from(TCP) {
            return !answered && now.wrapping_sub(side.advanced) > DATAGRAM_RETRY;
        } else if sequence.wrapping_sub(side.sequence).cast_signed() <= 0 {
            return now.wrapping_sub(side.advanced) > TCP_RETRY;
        }
        (side.advanced, side.sequence, side.has_sent_data) = (now, sequence, u32::from(!packet.tcp_flags & SYN));
        false
    }
}
