//! Flows, the tuples by which their packets are known, and which of those packets are reported.
//!
//! A *background* flow is tracked but not reported: it was shed, or under `--losses` it has lost nothing yet. Such
//! flows have maps of their own, so that thousands of them a second cannot evict a flow that is reported.

use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;
use tracer_common::settings;

use crate::headers::{ACK, FIN, Layer, RST, SYN, TCP, Tuple};
use crate::kernel::{now, random_id};
use crate::shared::{count, entry, only_losses, watching};
use crate::{hints, history, outline, ring};

const MILLISECOND: u64 = 1_000_000;
/// A flow may have this many packets reported in a row. It earns one more for each interval of a pause, so a stalled
/// sender's retries are reported, and a bulk transfer's packets are not.
const BURST: u64 = 48;
const INTERVAL: u64 = 50 * MILLISECOND;
const PAUSE: u64 = 2 * INTERVAL;
/// How many packets are reported after an unreported one was dropped, or went a new way.
const A_FEW_MORE: u64 = 3;
/// A handshake, a request, an answer, and their ACKs.
const AN_EXCHANGE: u64 = 8;
/// A segment that comes again this late is a retry, not a copy. TCP waits twice as long.
const TCP_RETRY: u64 = 100 * MILLISECOND;
const DATAGRAM_RETRY: u64 = 900 * MILLISECOND;

/// What becomes of a flow's or a packet's events.
pub mod reporting {
    /// Every event goes to the ring buffer.
    pub const FULL: u8 = 0;
    /// A packet of a reported flow, which is reported only if it is dropped.
    pub const DROPS_ONLY: u8 = 1;
    /// Events go to the flow's history, until the flow loses a packet.
    pub const HISTORY: u8 = 2;
    /// The flow began while user space was behind, and nothing of it is reported.
    pub const SHED: u8 = 3;

    #[inline(always)]
    pub fn is_background(reporting: u8) -> bool {
        reporting >= HISTORY
    }
}

/// The flow and the direction that a tuple belongs to.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Member {
    pub flow: u64,
    pub reply: u32,
    /// A bit for each device by which a packet with this tuple has left.
    devices: u32,
}

impl Member {
    #[inline(always)]
    pub fn new(flow: u64, reply: u32) -> Self {
        Self { flow, reply, devices: 0 }
    }
}

/// One direction of a flow that has a history.
#[repr(C)]
#[derive(Clone, Copy)]
struct Side {
    /// The tuple of its first packet, in the namespace where that was first seen. A retransmission appears there too.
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
    /// How many more packets may be reported now.
    allowance: u64,
    /// When the allowance for drops of unreported packets will be full again.
    drops_full_at: u64,
    /// A SYN with another sequence number is another connection.
    first_sequence: u32,
    /// The index of its latest event in the history.
    pub latest: u32,
    /// User space has been told that packets go unreported.
    pub gap_announced: u32,
    pub reporting: u8,
    /// 1 while it is reported in [`outline`].
    pub outlined: u8,
    _pad: [u8; 2],
}

const NO_SIDE: Side = Side { origin: Tuple::NONE, advanced: 0, sequence: 0, has_sent_data: 0 };
static NEW_FLOW: Flow = Flow {
    sides: [NO_SIDE; 2],
    last_packet: 0,
    allowance: BURST,
    drops_full_at: 0,
    first_sequence: 0,
    latest: 0,
    gap_announced: 0,
    reporting: reporting::FULL,
    outlined: 0,
    _pad: [0; 2],
};

#[map]
static TUPLES: LruHashMap<Tuple, Member> = LruHashMap::with_max_entries(settings::TUPLES, 0);
#[map]
static FLOWS: LruHashMap<u64, Flow> = LruHashMap::with_max_entries(8192, 0);
// User space gives these two their sizes.
#[map]
static BACKGROUND_TUPLES: LruHashMap<Tuple, Member> = LruHashMap::with_max_entries(1, 0);
#[map]
static BACKGROUND_FLOWS: LruHashMap<u64, Flow> = LruHashMap::with_max_entries(1, 0);

#[inline(always)]
pub fn reported(id: u64) -> Option<&'static mut Flow> {
    entry(&FLOWS, &id)
}

#[inline(always)]
pub fn with_history(id: u64) -> Option<&'static mut Flow> {
    entry(&BACKGROUND_FLOWS, &id).filter(|flow| flow.reporting == reporting::HISTORY)
}

#[inline(always)]
pub fn find(id: u64) -> Option<&'static mut Flow> {
    reported(id).or_else(|| if watching() { entry(&BACKGROUND_FLOWS, &id) } else { None })
}

#[inline(always)]
pub fn member(tuple: &Tuple) -> Option<Member> {
    entry(&TUPLES, tuple).or_else(|| if watching() { entry(&BACKGROUND_TUPLES, tuple) } else { None }).copied()
}

#[inline(always)]
pub fn open(first: &Layer) -> Option<Member> {
    let reporting = if only_losses() { reporting::HISTORY } else { reporting_for_a_new_flow() };
    let (id, map) = (random_id(), if reporting::is_background(reporting) { &BACKGROUND_FLOWS } else { &FLOWS });
    map.insert(id, &NEW_FLOW, 0).ok()?;
    let flow = entry(map, &id)?;
    (flow.reporting, flow.first_sequence) = (reporting, first.sequence);
    if watching() && reporting == reporting::FULL {
        (flow.outlined, flow.last_packet) = (outline::begins_with(first).into(), now());
    }
    Some(Member::new(id, 0))
}

/// A new flow is shed while the ring is busy. That leaves the rest of the ring to the open flows, which stay complete.
#[inline(always)]
fn reporting_for_a_new_flow() -> u8 {
    if watching() && ring::is_busy() {
        count(|counters| &mut counters.shed);
        return reporting::SHED;
    }
    reporting::FULL
}

/// Reports a flow that has a history: that history now, and its packets from here on. Returns whether this call did it.
#[inline(always)]
pub fn start_reporting(id: u64) -> bool {
    let Some(flow) = with_history(id) else { return false };
    (flow.reporting, flow.allowance) = (reporting_for_a_new_flow(), BURST);
    if flow.reporting == reporting::SHED || FLOWS.insert(id, &*flow, 0).is_err() {
        return false;
    }
    for (reply, side) in [(0, &flow.sides[0]), (1, &flow.sides[1])] {
        if side.advanced != 0 {
            add_tuple(&side.origin, id, reply, 0, false);
        }
    }
    let latest = flow.latest;
    // Two processors may get here at once. Only one succeeds in removing the flow, and that one sends the history.
    let first = BACKGROUND_FLOWS.remove(id).is_ok();
    if first {
        history::recall(id, latest);
    }
    first
}

/// Notes a tuple, and the devices that it left by. Returns whether any of that is new.
#[inline(always)]
pub fn add_tuple(tuple: &Tuple, flow: u64, reply: u32, devices: u32, background: bool) -> bool {
    let map = if background { &BACKGROUND_TUPLES } else { &TUPLES };
    if let Some(member) = entry(map, tuple).filter(|member| member.flow == flow) {
        let new = devices & !member.devices != 0;
        if new {
            member.devices |= devices;
        }
        if only_losses() && background {
            hints::set_quiet(tuple.ports(), false);
        }
        return new;
    }
    if !background {
        count(|counters| &mut counters.learnt);
    } else if hints::may_be_known(tuple.ports()).0 {
        // `TUPLES` is searched first, so an earlier connection's entry there would hide this one.
        let _ = TUPLES.remove(tuple);
    }
    hints::note_ports(tuple.ports(), background);
    let _ = map.insert(tuple, Member { flow, reply, devices }, 0);
    true
}

impl Flow {
    /// Whether a packet with one of its tuples belongs to it. A SYN with a new sequence number does not.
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
            self.outlined = 0;
        }
        let allowed = self.allowance > 0 || tcp_flags & (SYN | FIN | RST) != 0;
        self.allowance = self.allowance.saturating_sub(1);
        allowed
    }

    /// Cuts a new flow's allowance to one short exchange.
    #[inline(always)]
    pub fn allow_only_an_exchange(&mut self) {
        (self.allowance, self.last_packet) = (AN_EXCHANGE, now());
    }

    /// A fragment uses up allowance too, but leaves a little, so that the answer to one huge datagram is reported.
    #[inline(always)]
    pub fn count_fragment(&mut self) {
        self.outlined = 0;
        if self.allowance > A_FEW_MORE {
            self.allowance -= 1;
        }
    }

    #[inline(always)]
    pub fn allow_a_few_more(&mut self) {
        self.allowance = self.allowance.max(A_FEW_MORE);
    }

    /// Whether the drop of a packet that was not being reported is reported.
    #[inline(always)]
    pub fn allows_drop(&mut self) -> bool {
        // Whether a retransmission repairs this drop may go unreported too, which user space must hear.
        self.gap_announced = 0;
        let now = now();
        let allowed = self.drops_full_at <= now + BURST * INTERVAL;
        if allowed {
            self.drops_full_at = now.max(self.drops_full_at) + INTERVAL;
            self.allow_a_few_more();
        }
        allowed
    }

    /// Notes a new packet of a flow that has a history. Returns whether it is a retry or a refusal.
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
