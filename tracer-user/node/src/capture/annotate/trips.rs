//! The signs of loss that `top`'s tripwire reports.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::Arc;

use lasthop_model::{
    Direction, Discard, Endpoint, FlowId, Headers, IfIndex, Ip, NetnsId, PacketId, PacketState, Protocol, Sighting,
    Stage, Tcp, TcpFlags, Transport, Udp,
};
use tracer_common::tripwire::{self as raw, sign};

use super::{Annotator, reconstruct, stages};
use crate::inventory::Inventory;

/// The first sign that one flow has lost a packet at one place.
#[derive(Clone, Debug)]
pub struct Trip {
    /// The packet's last steps, as far as they are quickly inferred. For a sign other than a drop, its sending.
    pub way: Vec<Sighting>,
    /// The flow's ends, as the client addressed it if conntrack knows that.
    pub client: Endpoint,
    pub server: Endpoint,
    /// For TCP, the number of the segment that is sent again.
    pub sequence: Option<u32>,
    /// It is a retransmission, whose packet may yet turn out to have been dropped here.
    pub is_retry: bool,
    /// If false, the kernel only let go of a packet that nobody needed.
    pub is_a_loss: bool,
    /// It happened on another node that shares this kernel.
    pub is_elsewhere: bool,
    pub site: u32,
    pub keys: [u32; 4],
    pub strata: [u16; 2],
    input: Option<IfIndex>,
}

impl Trip {
    /// Its last sighting but for a reset. There is always one.
    pub fn end(&self) -> &Sighting {
        self.way.iter().rfind(|one| one.discard().is_some()).unwrap_or(&self.way[0])
    }

    pub fn discard(&self) -> Option<&Arc<Discard>> {
        self.end().discard()
    }
}

fn address(words: [u32; 4]) -> IpAddr {
    Ipv6Addr::from_bits(words.iter().fold(0, |bits, word| bits << 32 | u128::from(u32::from_be(*word)))).to_canonical()
}

/// `ip`, between other ends.
fn between(ip: Ip, source: Endpoint, destination: Endpoint) -> Ip {
    let (source_port, destination_port) = (source.port.unwrap_or(0), destination.port.unwrap_or(0));
    let transport = match ip.transport {
        Transport::Tcp(tcp) => Transport::Tcp(Tcp { source_port, destination_port, ..tcp }),
        Transport::Udp(udp) => Transport::Udp(Udp { source_port, destination_port, ..udp }),
        other => other,
    };
    Ip { source: source.address, destination: destination.address, transport, ..ip }
}

impl Annotator {
    pub(super) fn trip(&mut self, inventory: &mut Inventory, event: &raw::Trip) -> Option<()> {
        let seen = &event.sighting;
        let time = seen.time.checked_sub(self.began)?;
        let is_elsewhere =
            self.boundary.as_mut().is_some_and(|boundary| boundary.excludes(&mut inventory.namespaces, seen));
        let end = |index: usize| Endpoint {
            address: address(event.ends.addresses[index]),
            port: Some(event.ends.ports[index]),
        };
        let (mut client, mut server) = (end(0), end(1));
        let direction = if event.reply == 0 { Direction::Request } else { Direction::Reply };
        let sighting = |headers: Arc<Headers>, state: PacketState| Sighting {
            time,
            flow: FlowId(0),
            packet: PacketId(0),
            direction,
            namespace: NetnsId(seen.namespace),
            device: None,
            stage: Stage::Output,
            headers,
            state: Arc::new(PacketState { reconstructed: true, ..state }),
        };
        let (mut is_a_loss, mut input) = (true, None);
        let way = if event.sign == sign::DROP {
            let discard = stages::discard(&self.layout, &mut self.functions, seen.args[0], seen.args[1] as u32);
            let mut drop = sighting(self.last_headers.decode(seen)?, self.state(seen));
            if drop.headers.own().ports().is_none() {
                (client.port, server.port) = (None, None);
            }
            // TCP gives no reason when it lets go of a repeated SYN, though it does for a closed port.
            let is_repeated =
                self.layout.has_drop_reasons() && discard.reason.is_none() && drop.headers.ip.tcp().is_some();
            is_a_loss = discard.is_a_loss_by_itself(!is_repeated && (event.opens != 0 || drop.headers.tunnelled()));
            let by_netfilter = discard.is_by_netfilter() && !is_elsewhere;
            (drop.device, drop.stage) =
                (self.devices.get(seen.namespace, &seen.device), Stage::Dropped(Arc::new(discard)));
            stages::add_drop_note(&mut drop, seen);
            input = reconstruct::input_of(seen);
            if by_netfilter { self.fatal_visit(inventory, seen, drop) } else { vec![drop] }
        } else {
            let ends = if direction.is_reply() { (server, client) } else { (client, server) };
            sendings(event, ends, |ip| {
                sighting(
                    Arc::new(Headers { link: None, ip, inner: None, quoted: None, encrypted: false }),
                    PacketState::default(),
                )
            })
        };
        let sequence = way[0].headers.own().tcp().map(|_| event.sequence);
        let raw::Trip { site, keys, strata, .. } = *event;
        let is_retry = event.sign == sign::RETRY;
        self.trips.push(Trip {
            way,
            client,
            server,
            sequence,
            is_retry,
            is_a_loss,
            is_elsewhere,
            site,
            keys,
            strata,
            input,
        });
        Some(())
    }

    /// All that can be inferred of a lost packet's way, as the sightings of a new flow.
    pub fn flow_of(&mut self, inventory: &mut Inventory, trip: &Trip) -> (FlowId, Vec<Sighting>) {
        let end = trip.end();
        let mut way = match end.direction {
            _ if end.discard().is_none() => trip.way.clone(),
            Direction::Request if !end.headers.tunnelled() => {
                self.with_start(inventory, &trip.way, trip.input, between(end.headers.ip, trip.client, trip.server))
            }
            _ => self.with_start(inventory, &trip.way, trip.input, end.headers.ip),
        };
        self.last_flow += 1;
        let first_packet = self.last_packet + 1;
        for sighting in &mut way {
            (sighting.flow, sighting.packet) = (FlowId(self.last_flow), PacketId(first_packet + sighting.packet.0));
            self.last_packet = self.last_packet.max(sighting.packet.0);
        }
        (FlowId(self.last_flow), way)
    }
}

/// The segment that a socket had sent, and the reset if one answered it. Only their ends and numbers are known.
fn sendings(event: &raw::Trip, (from, to): (Endpoint, Endpoint), sighting: impl Fn(Ip) -> Sighting) -> Vec<Sighting> {
    let segment = |flags: TcpFlags, seq: u32, ack: u32| {
        let payload = u32::from(flags == TcpFlags::ACK);
        let tcp = Tcp { source_port: 0, destination_port: 0, seq, ack, flags, window: 0, header_length: 20, payload };
        let length = if from.address.is_ipv4() { 40 } else { 60 } + payload;
        let ip = Ip {
            protocol: Protocol::TCP,
            length,
            transport: Transport::Tcp(tcp),
            ..Ip::for_arp(from.address, to.address)
        };
        between(ip, from, to)
    };
    let sent = sighting(segment(if event.opens != 0 { TcpFlags::SYN } else { TcpFlags::ACK }, event.sequence, 0));
    let reset = (event.sign == sign::REFUSAL).then(|| {
        let flags = TcpFlags(TcpFlags::RST.0 | TcpFlags::ACK.0);
        let reset = sighting(segment(flags, 0, event.sequence.wrapping_add(1)).reversed());
        Sighting { packet: PacketId(1), direction: Direction::Reply, stage: Stage::Local, ..reset }
    });
    std::iter::once(sent).chain(reset).collect()
}
