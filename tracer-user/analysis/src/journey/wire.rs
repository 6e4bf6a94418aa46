//! Made-up sightings for tests: packets between a client and a server, by way of one node.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use lasthop_model::{
    Device, Direction, Discard, FlowId, Headers, IfIndex, Ip, NetnsId, Outcome, PacketId, PacketState, Protocol,
    Sighting, Stage, Tcp, TcpFlags, Transport, Udp,
};

use super::Journey;

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;
pub const MILLISECOND: u64 = 1_000_000;

pub const CLIENT: NetnsId = NetnsId(1);
pub const NODE: NetnsId = NetnsId(2);
const SERVER: NetnsId = NetnsId(3);
const BYSTANDER: NetnsId = NetnsId(4);

/// What becomes of a packet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Arrives,
    /// It arrives, though a bridge floods it and the copy at another pod dies there.
    ArrivesFlooded,
    /// Netfilter drops it in the node.
    Dropped,
    /// It arrives, and its protocol discards it for this reason. An empty one stands for none.
    Discarded(&'static str),
    /// It is sent by a card whose driver frees it as if it dropped it.
    Leaves,
}

#[derive(Default)]
pub struct Wire {
    pub sightings: Vec<Sighting>,
    packets: u64,
    now: u64,
}

fn device(kind: Option<&str>) -> Option<Arc<Device>> {
    Some(Arc::new(Device { index: IfIndex(2), name: "eth0".into(), kind: kind.map(str::to_owned), mtu: 1500 }))
}

impl Wire {
    pub fn tcp(flags: u8, (seq, ack): (u32, u32), payload: u32) -> Tcp {
        let flags = TcpFlags(flags);
        Tcp { source_port: 40000, destination_port: 80, seq, ack, flags, window: 1, header_length: 20, payload }
    }

    pub fn wait(&mut self, nanoseconds: u64) {
        self.now += nanoseconds;
    }

    /// Sends a TCP segment with these sequence and acknowledgement numbers.
    pub fn send(&mut self, direction: Direction, flags: u8, numbers: (u32, u32), payload: u32, end: End) {
        self.send_between(self.now..self.now + 500, direction, Self::tcp(flags, numbers, payload), end);
    }

    pub fn send_between(&mut self, time: Range<u64>, direction: Direction, tcp: Tcp, end: End) {
        self.carry(time, direction, Transport::Tcp(tcp), end);
    }

    pub fn send_datagram(&mut self, direction: Direction, payload: u32, end: End) {
        let udp = Udp { source_port: 40000, destination_port: 53, payload };
        self.carry(self.now..self.now + 500, direction, Transport::Udp(udp), end);
    }

    fn carry(&mut self, time: Range<u64>, direction: Direction, transport: Transport, end: End) {
        let (protocol, length, receive_function) = match transport {
            Transport::Tcp(tcp) => (Protocol::TCP, 40 + tcp.payload, "tcp_v4_rcv"),
            Transport::Udp(udp) => (Protocol::UDP, 28 + udp.payload, "__udp4_lib_rcv"),
            _ => unreachable!("only TCP and UDP are sent"),
        };
        let (source, destination) = ([192, 0, 2, 1].into(), [192, 0, 2, 2].into());
        let ip = Ip {
            source,
            destination,
            protocol,
            ttl: 64,
            tos: 0,
            id: 0,
            dont_fragment: true,
            length,
            fragment: None,
            transport,
        };
        let (ip, from, to) = if direction.is_reply() { (ip.reversed(), SERVER, CLIENT) } else { (ip, CLIENT, SERVER) };
        let dropped = |reason: &str, function: Option<&str>| {
            let reason = Some(reason.to_owned()).filter(|reason| !reason.is_empty());
            Stage::Dropped(Arc::new(Discard { reason, function: function.map(str::to_owned) }))
        };
        let (queue, receive) = (Stage::Queue { tc: false }, Stage::Receive { tc: false });
        // Each is the buffer's number, its namespace and the stage.
        let mut way = vec![(0, from, Stage::Output), (0, from, queue.clone()), (0, from, Stage::Transmit)];
        if end != End::Leaves {
            way.push((0, NODE, receive.clone()));
        }
        match end {
            End::Leaves => way.push((0, from, dropped("NOMEM", None))),
            End::Dropped => way.push((0, NODE, dropped("NETFILTER_DROP", None))),
            End::Arrives | End::Discarded(_) => {
                way.extend([(0, NODE, Stage::Transmit), (0, to, receive), (0, to, Stage::Local)])
            }
            End::ArrivesFlooded => way.extend([
                (1, NODE, queue.clone()),
                (1, NODE, Stage::Transmit),
                (0, NODE, queue),
                (0, NODE, Stage::Transmit),
                (1, to, receive.clone()),
                (1, to, Stage::Local),
                (0, BYSTANDER, receive),
                (0, BYSTANDER, dropped("OTHERHOST", None)),
            ]),
        }
        if let End::Discarded(reason) = end {
            way.push((0, to, dropped(reason, Some(receive_function))));
        }
        self.packets += 2;
        self.now = time.end + 500;
        let headers = Arc::new(Headers { link: None, ip, inner: None, quoted: None, encrypted: false });
        let state = Arc::new(PacketState { fingerprint: self.packets as u32, ..PacketState::default() });
        for (step, (buffer, namespace, stage)) in (0..).zip(way) {
            self.sightings.push(Sighting {
                time: if namespace == from { time.start } else { time.end } + step,
                flow: FlowId(1),
                packet: PacketId(self.packets + buffer),
                direction,
                namespace,
                device: device((end != End::Leaves).then_some("veth")),
                stage,
                headers: headers.clone(),
                state: state.clone(),
            });
        }
    }

    /// Leaves what the node would see if it reached the server by a card.
    pub fn hide_the_server(&mut self) {
        self.sightings.retain(|sighting| sighting.namespace != SERVER);
        for sighting in self.sightings.iter_mut().filter(|sighting| sighting.namespace == NODE) {
            if (sighting.stage == Stage::Transmit) != sighting.direction.is_reply() {
                sighting.device = device(None);
            }
        }
    }

    /// Leaves of these packets what the probes report of a busy flow's: a note that they go unreported, and their drops
    /// on the way.
    pub fn leave_unreported(&mut self, packets: &[PacketId]) {
        self.sightings.retain_mut(|sighting| {
            if packets.contains(&sighting.packet) && sighting.stage == Stage::Output {
                sighting.stage = Stage::Unreported;
                return true;
            }
            !packets.contains(&sighting.packet) || (sighting.discard().is_some() && sighting.namespace == NODE)
        });
    }

    pub fn outcome(&self) -> Option<Outcome> {
        Journey::new(&self.sightings).finding().map(|finding| finding.outcome)
    }
}

/// One line for each packet, for a failed test's message.
impl fmt::Display for Wire {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Journey::new(&self.sightings).trails.iter().try_for_each(|trail| {
            let (time, numbers) = (trail.first().time / 1000, trail.tcp().map(|tcp| (tcp.seq, tcp.ack, tcp.payload)));
            let reason = trail.discard().and_then(|discard| discard.reason.as_deref()).unwrap_or_default();
            writeln!(out, "{time} µs {:?} {:?} {numbers:?} {:?} {reason}", trail.direction(), trail.kind, trail.fate)
        })
    }
}
