//! One namespace's nftables trace messages, grouped into walks: a walk is one packet's pass through one base chain.
//!
//! A message has no skb address. The first of each walk holds the packet's headers, by which [`TraceStream::take`] joins
//! the walk to the hook visit that a probe reported. The kernel queues a hook's messages before the packet moves on,
//! so they are all here by the time its next sighting is.

use std::io;
use std::os::fd::AsFd;

use rustix::net::netlink::{NETFILTER, SocketAddrNetlink};
use rustix::net::sockopt;

use super::clock::monotonic;
use super::datagrams::Datagrams;
use super::trace_table::TABLE_PREFIX;
use super::traced_packet::TracedPacket;
use super::waiting_walks::{WaitingWalks, Walk};
use super::walk::{self, Base, Step};
use crate::inventory::netlink::{Netlink, messages};
use crate::inventory::netns::Netns;
use lasthop_model::{Family, Ip};
use lasthop_rules::nla::{Attributes, c_text};

const TRACE_GROUP: u32 = 9;
/// Room for the messages about all the events that may be queued. The kernel takes the memory only as messages wait.
const BUFFER_BYTES: usize = 48 << 20;
/// Walks that nothing claims, such as another tracer's, are forgotten beyond this many.
const MAX_WAITING: usize = 8192;

mod attribute {
    pub const TABLE: u16 = 1;
    pub const CHAIN: u16 = 2;
    pub const HANDLE: u16 = 3;
    pub const KIND: u16 = 4;
    pub const VERDICT: u16 = 5;
    pub const ID: u16 = 6;
    pub const NETWORK_HEADER: u16 = 8;
    pub const TRANSPORT_HEADER: u16 = 9;
    pub const MARK: u16 = 14;
    pub const POLICY: u16 = 16;
}

/// The attributes of one message, by their type. They are found in one pass, as a flow makes hundreds of messages.
struct Fields<'a>([Option<&'a [u8]>; attribute::POLICY as usize + 1]);

impl<'a> Fields<'a> {
    fn new(attributes: Attributes<'a>) -> Self {
        let mut fields = Self(Default::default());
        for (kind, value) in attributes.iter() {
            fields.0.get_mut(usize::from(kind)).into_iter().for_each(|field| *field = Some(value));
        }
        fields
    }

    fn bytes(&self, kind: u16) -> Option<&'a [u8]> {
        self.0[usize::from(kind)]
    }

    fn be32(&self, kind: u16) -> Option<u32> {
        self.bytes(kind)?.first_chunk().copied().map(u32::from_be_bytes)
    }
}

#[derive(Debug)]
pub struct TraceStream {
    socket: Netlink,
    waiting: WaitingWalks,
    /// Every message that was sent before this time, on the probes' clock, has been received.
    received_until: u64,
    /// Times that the socket overflowed.
    pub overflows: u64,
}

impl TraceStream {
    pub fn open(netns: &Netns) -> io::Result<Self> {
        let socket = netns.netlink(Some(NETFILTER))?;
        sockopt::set_socket_recv_buffer_size_force(&socket, BUFFER_BYTES)?;
        rustix::net::bind(&socket, &SocketAddrNetlink::new(0, 1 << (TRACE_GROUP - 1)))?;
        Ok(Self { socket, waiting: WaitingWalks::default(), received_until: 0, overflows: 0 })
    }

    /// Receives the messages that were sent up to `time`, and any later ones, for as long as there is room.
    pub fn receive(&mut self, time: u64, datagrams: &mut Datagrams) {
        while self.received_until <= time && !self.is_full() {
            let before = monotonic();
            match datagrams.receive(self.socket.as_fd()) {
                Ok(()) => datagrams.iter().flat_map(messages).for_each(|message| _ = self.add(message.body)),
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => self.overflows += 1,
                Err(_) => {
                    self.received_until = before;
                    break;
                }
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.waiting.count() >= MAX_WAITING
    }

    /// Forgets the older of the waiting walks.
    pub fn make_room(&mut self) {
        self.waiting.forget_oldest(MAX_WAITING as u64 / 2);
    }

    fn add(&mut self, body: &[u8]) -> Option<()> {
        let attributes = Attributes::after(body, 4);
        let table = attributes.bytes(attribute::TABLE).filter(|table| !table.starts_with(TABLE_PREFIX.as_bytes()))?;
        let fields = Fields::new(attributes);
        let id = fields.be32(attribute::ID)?;
        let (network, transport) = (fields.bytes(attribute::NETWORK_HEADER), fields.bytes(attribute::TRANSPORT_HEADER));
        if network.or(transport).is_some() {
            let (family, chain) = (Family::from_kernel(*body.first()?)?, c_text(fields.bytes(attribute::CHAIN)?));
            let base = Base { family, table: c_text(table), table_handle: None, chain };
            self.waiting.push(Walk { base, steps: Vec::new(), id, packet: TracedPacket::decode(network, transport)? });
        }
        let step = if fields.be32(attribute::KIND)? == walk::POLICY {
            Step::Policy(walk::verdict(fields.be32(attribute::POLICY)?.cast_signed(), String::new))
        } else if let Some(handle) = fields.bytes(attribute::HANDLE) {
            let (handle, verdict) =
                (u64::from_be_bytes(*handle.first_chunk()?), Attributes(fields.bytes(attribute::VERDICT)?));
            let target = || verdict.text(2).unwrap_or_default();
            Step::Rule { handle, verdict: walk::verdict(verdict.be32(1)?.cast_signed(), target) }
        } else {
            Step::EndOfChain
        };
        let is_table = |name: &str| table.strip_suffix(&[0]) == Some(name.as_bytes()) || name == c_text(table);
        let walk = self.waiting.latest(id).filter(|walk| is_table(&walk.base.table))?;
        walk.steps.push((step, fields.be32(attribute::MARK).unwrap_or(0)));
        Some(())
    }

    /// See [`WaitingWalks::take`].
    pub fn take(&mut self, ip: &Ip, belongs: impl FnMut(&Walk) -> bool) -> Vec<Walk> {
        self.waiting.take(ip, belongs)
    }
}
