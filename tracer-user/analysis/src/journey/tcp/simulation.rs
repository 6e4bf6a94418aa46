//! A client and a server that speak TCP through a node, which may delay, repeat and drop their segments.
//!
//! The simulation yields the sightings that the probes would report, and the truth: whether the client got its answer.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use lasthop_model::Direction::{self, Reply, Request};

use crate::journey::wire::{ACK, End, FIN, MILLISECOND, RST, SYN, Wire};

const SEGMENT_SIZE: u32 = 100;
const RETRANSMISSION_TIMEOUT: u64 = 200 * MILLISECOND;
/// The client gives up after this long. It outlasts any run of occasional drops that the tests ask for.
const PATIENCE: u64 = 4000 * MILLISECOND;
const TICK: u64 = 10 * MILLISECOND;

/// How the application on each end finishes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// The client closes once it has the whole answer.
    ClientCloses,
    /// The same, with `SO_LINGER` 0.
    ClientAborts,
    /// The server closes after its answer, and the client reads until then.
    ServerCloses,
    /// The server closes with `SO_LINGER` 0 once its answer has been acknowledged.
    ServerAborts,
    /// The client shuts down its sending side after the request, and the server answers only then.
    HalfClose,
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// The client's and the server's initial sequence numbers.
    pub initial: [u32; 2],
    /// The bytes of the request and of the answer.
    pub sizes: [u32; 2],
    pub ending: Ending,
    pub fast_open: bool,
    /// The server is in TIME_WAIT from an earlier connection, whose client got this far past the new initial number.
    pub time_wait: Option<u32>,
    /// The server thinks for half a second, during which the client sends keepalive probes.
    pub keepalive: bool,
    /// The client's window is closed for its first second.
    pub zero_window: bool,
    /// Each segment's time on the way, in tenths of a millisecond. The list repeats.
    pub delays: Vec<u64>,
    /// The segments, by their number in sending order, that the node drops, and those that are sent twice.
    pub dropped: BTreeSet<usize>,
    pub repeated: BTreeSet<usize>,
    /// From the segment with this number on, the node drops all that go this way.
    pub blocked: Option<(usize, Direction)>,
}

/// Its numbers count from the initial ones, so a SYN has `seq` 0.
#[derive(Clone, Copy)]
struct Segment {
    from: Direction,
    flags: u8,
    seq: u32,
    ack: u32,
    payload: u32,
    window: u16,
}

#[derive(Default)]
struct Socket {
    /// It has the other end's SYN, and its own has been acknowledged.
    established: bool,
    /// The bytes that the application has written, and whether it has written its last.
    written: u32,
    shut_down: bool,
    /// SND.UNA, SND.NXT and RCV.NXT.
    unacknowledged: u32,
    next: u32,
    expected: u32,
    out_of_order: BTreeSet<u32>,
    /// The sequence number of the other end's FIN.
    fin: Option<u32>,
    retransmit_at: u64,
    gone: bool,
}

impl Socket {
    fn has_fin(&self) -> bool {
        self.fin.is_some_and(|fin| self.expected > fin)
    }
}

pub struct Simulation<'p> {
    plan: &'p Plan,
    now: u64,
    sockets: [Socket; 2],
    /// By the time of arrival and the segment's number: the segment, and when it was sent.
    in_flight: BTreeMap<(u64, usize), (Segment, u64)>,
    count: usize,
    time_wait: Option<u32>,
    /// When the server had the whole request.
    asked: Option<u64>,
    pub wire: Wire,
    pub client_succeeded: bool,
}

impl<'p> Simulation<'p> {
    pub fn run(plan: &'p Plan) -> Self {
        let (sockets, in_flight, wire) = Default::default();
        let time_wait = plan.time_wait;
        let mut this =
            Self { plan, now: 0, sockets, in_flight, count: 0, time_wait, asked: None, wire, client_succeeded: false };
        this.socket(Request).written = plan.sizes[0];
        this.socket(Request).shut_down = plan.ending == Ending::HalfClose;
        this.send_from(Request, 0);
        let mut ticks: VecDeque<u64> = (1..(PATIENCE + 1000 * MILLISECOND) / TICK).map(|tick| tick * TICK).collect();
        while let Some(&tick) = ticks.front() {
            if let Some(entry) = this.in_flight.first_entry().filter(|entry| entry.key().0 < tick) {
                let ((arrival, number), (segment, sent)) = entry.remove_entry();
                this.now = arrival;
                this.arrive(segment, number, sent);
            } else {
                this.now = tick;
                this.run_timers();
                ticks.pop_front();
            }
            this.run_applications();
        }
        this.wire.sightings.sort_by_key(|sighting| sighting.time);
        this
    }

    fn socket(&mut self, end: Direction) -> &mut Socket {
        &mut self.sockets[usize::from(end.is_reply())]
    }

    fn window(&self, end: Direction) -> u16 {
        u16::from(!(self.plan.zero_window && end == Request && self.now < 1000 * MILLISECOND))
    }

    fn send(&mut self, from: Direction, flags: u8, seq: u32, payload: u32) {
        let segment = Segment { from, flags, seq, ack: self.socket(from).expected, payload, window: self.window(from) };
        self.transmit(segment);
    }

    fn transmit(&mut self, segment: Segment) {
        for _ in 0..=usize::from(self.plan.repeated.contains(&self.count)) {
            let delay = (1 + self.plan.delays[self.count % self.plan.delays.len()]) * MILLISECOND / 10;
            self.now += 100;
            self.in_flight.insert((self.now + delay, self.count), (segment, self.now));
            self.count += 1;
        }
    }

    /// Sends all that an end may send from this sequence number on.
    fn send_from(&mut self, end: Direction, mut seq: u32) {
        let (fast_open, now) = (self.plan.fast_open && end == Request, self.now);
        let socket = self.socket(end);
        let (data_end, shut_down, established) = (1 + socket.written, socket.shut_down, socket.established);
        let first = seq;
        if seq == 0 {
            // Only the first SYN has data.
            let payload = if fast_open && socket.next == 0 { socket.written.min(SEGMENT_SIZE) } else { 0 };
            self.send(end, if end == Request { SYN } else { SYN | ACK }, 0, payload);
            seq = 1 + payload;
        }
        while established && seq < data_end {
            let payload = SEGMENT_SIZE.min(data_end - seq);
            self.send(end, ACK, seq, payload);
            seq += payload;
        }
        if established && shut_down && seq == data_end {
            self.send(end, FIN | ACK, seq, 0);
            seq += 1;
        }
        let socket = self.socket(end);
        socket.next = socket.next.max(seq);
        if seq > first {
            socket.retransmit_at = now + RETRANSMISSION_TIMEOUT;
        }
    }

    fn run_timers(&mut self) {
        for end in [Request, Reply] {
            let now = self.now;
            let socket = self.socket(end);
            if !socket.gone && socket.unacknowledged < socket.next && now >= socket.retransmit_at {
                let from = socket.unacknowledged;
                self.send_from(end, from);
            }
        }
        let client = &self.sockets[0];
        let idle = client.established && !client.gone && client.expected == 1 && client.unacknowledged == client.next;
        if self.plan.keepalive && idle && self.now.is_multiple_of(150 * MILLISECOND) {
            self.send(Request, ACK, client.next - 1, 0);
        }
    }

    fn run_applications(&mut self) {
        let Plan { sizes: [request, answer], ending, keepalive, .. } = *self.plan;
        let now = self.now;
        let [client, server] = &mut self.sockets;
        let answered = client.expected > answer
            && (client.has_fin() || !matches!(ending, Ending::ServerCloses | Ending::HalfClose));
        let leaves = !self.client_succeeded && (answered || now >= PATIENCE);
        self.client_succeeded |= answered && now < PATIENCE;
        client.shut_down |= leaves;

        if server.expected > request && (server.has_fin() || ending != Ending::HalfClose) {
            let asked = *self.asked.get_or_insert(now);
            if !keepalive || now > asked + 500 * MILLISECOND {
                server.written = answer;
                server.shut_down |= matches!(ending, Ending::ServerCloses | Ending::HalfClose) || server.has_fin();
            }
        }
        // A client that gives up during the handshake just forgets its socket.
        client.gone |= leaves && !client.established;
        let aborts = [
            leaves && ending == Ending::ClientAborts,
            ending == Ending::ServerAborts && server.unacknowledged > answer,
        ];
        for (end, aborts) in [Request, Reply].into_iter().zip(aborts) {
            let Socket { gone, next, .. } = *self.socket(end);
            if aborts && !gone {
                self.send(end, RST | ACK, next, 0);
                self.socket(end).gone = true;
            } else if !gone && next > 0 {
                self.send_from(end, next);
            }
        }
    }

    fn arrive(&mut self, segment: Segment, number: usize, sent: u64) {
        let blocked = self.plan.blocked.is_some_and(|(first, way)| number >= first && way == segment.from);
        let arrival = self.now;
        let end = match blocked || self.plan.dropped.contains(&number) {
            true => End::Dropped,
            false => self.receive(segment).map_or(End::Arrives, End::Discarded),
        };
        let [own, other] =
            [segment.from, segment.from.opposite()].map(|end| self.plan.initial[usize::from(end.is_reply())]);
        let ack = if segment.flags & ACK == 0 { 0 } else { other.wrapping_add(segment.ack) };
        let tcp = Wire::tcp(segment.flags, (own.wrapping_add(segment.seq), ack), segment.payload);
        self.wire.send_between(sent..arrival, segment.from, lasthop_model::Tcp { window: segment.window, ..tcp }, end);
    }

    /// Hands a segment to its receiver's TCP. Returns the reason for which Linux would discard it.
    fn receive(&mut self, segment: Segment) -> Option<&'static str> {
        let (end, has) = (segment.from.opposite(), |flag| segment.flags & flag != 0);
        let reset = Segment { from: end, flags: RST, seq: segment.ack, ack: 0, payload: 0, window: 0 };
        if let Some(old) = self.time_wait.filter(|_| end == Reply) {
            if has(RST) {
                self.time_wait = None;
            } else {
                self.transmit(Segment { from: Reply, flags: ACK, seq: u32::MAX / 2, ack: old, payload: 0, window: 1 });
            }
            return (!has(RST)).then_some("");
        }
        let window = self.window(end);
        let socket = self.socket(end);
        let acknowledges = has(ACK) && (1..=socket.next).contains(&segment.ack);
        if has(RST) {
            socket.gone |= socket.expected > 0 && segment.seq == socket.expected;
            if !socket.gone && socket.established && segment.seq.wrapping_sub(socket.expected) < 10_000 {
                let next = socket.next;
                self.send(end, ACK, next, 0);
            }
            return None;
        }
        if socket.gone || (!socket.established && has(ACK) && !acknowledges) {
            let reason = if socket.gone { "NO_SOCKET" } else { "TCP_INVALID_ACK_SEQUENCE" };
            if has(ACK) {
                self.transmit(reset);
            }
            return Some(reason).filter(|_| has(ACK));
        }
        if socket.expected == 0 && !has(SYN) {
            return Some("TCP_FLAGS");
        }
        if has(ACK) && !acknowledges {
            return Some("TCP_ACK_UNSENT_DATA");
        }
        if acknowledges {
            // What a SYN carried is sent again at once if the SYN-ACK does not cover it.
            socket.next = if socket.established { socket.next } else { segment.ack };
            (socket.established, socket.unacknowledged) = (true, socket.unacknowledged.max(segment.ack));
        }
        let segment_end = segment.seq + segment.payload + u32::from(has(SYN)) + u32::from(has(FIN));
        let refusal = match segment_end {
            _ if window == 0 && (segment.payload > 0 || has(FIN)) => Some("TCP_ZEROWINDOW"),
            last if last <= socket.expected && segment.seq < socket.expected => Some("TCP_OLD_DATA"),
            _ => None,
        };
        if refusal.is_none() {
            socket.fin = socket.fin.or(has(FIN).then(|| segment_end - 1));
            socket.out_of_order.extend(segment.seq..segment_end);
            while socket.out_of_order.contains(&socket.expected) {
                socket.expected += 1;
            }
        }
        let (next, established) = (socket.next, socket.established);
        if !established {
            self.send_from(end, 0);
        } else if segment_end > segment.seq || refusal.is_some() {
            self.send(end, ACK, next, 0);
        }
        refusal
    }
}
