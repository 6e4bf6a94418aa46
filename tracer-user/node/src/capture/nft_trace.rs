//! One namespace's nftables trace messages, grouped into walks: a walk is one packet's pass through one base chain.
//!
//! A message has no skb address. The first of each walk holds the packet's headers, by which [`TraceStream::take`] joins
//! the walk to the hook visit that a probe reported. The kernel queues a hook's messages before the packet moves on,
//! so they are all here by the time its next sighting is.

use std::collections::VecDeque;
use std::io;

use rustix::io::Errno;
use rustix::net::netlink::{NETFILTER, SocketAddrNetlink};
use rustix::net::{RecvFlags, sockopt};

use super::headers;
use super::trace_table::TABLE_PREFIX;
use super::walk::{self, Base, Step};
use crate::inventory::netlink::{Netlink, messages};
use crate::inventory::netns::Netns;
use lasthop_model::{Family, Ip, Transport};
use lasthop_rules::nla::Attributes;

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

/// One packet's walk through one base chain.
#[derive(Debug)]
pub struct Walk {
    pub base: Base,
    /// Each with the packet's mark after it.
    pub steps: Vec<(Step, u32)>,
    id: u32,
    ip: Ip,
    /// It has IPv6 extension headers, which a message leaves out, so its protocol is unknown.
    extended: bool,
}

impl Walk {
    pub fn drops(&self) -> bool {
        self.steps.last().is_some_and(|step| step.0.drops())
    }

    /// Whether its packet is the one that came to a hook as `ip`. NAT in that hook may have changed one end.
    fn is_of(&self, ip: &Ip) -> bool {
        if self.extended {
            return self.ip.length == ip.length
                && (self.ip.source == ip.source || self.ip.destination == ip.destination);
        }
        let same_transport = match (self.ip.transport, ip.transport) {
            (Transport::Tcp(one), Transport::Tcp(other)) => (one.seq, one.ack) == (other.seq, other.ack),
            _ => true,
        };
        let same_end = self.ip.from() == ip.from() || self.ip.to() == ip.to() || self.ip.ports().is_none();
        same_transport && same_end && (self.ip.protocol, self.ip.id) == (ip.protocol, ip.id)
    }
}

#[derive(Debug)]
pub struct TraceStream {
    socket: Netlink,
    waiting: VecDeque<Walk>,
    /// Times that the socket overflowed.
    pub overflows: u64,
}

impl TraceStream {
    pub fn open(netns: &Netns) -> io::Result<Self> {
        let socket = netns.netlink(Some(NETFILTER))?;
        sockopt::set_socket_recv_buffer_size_force(&socket, BUFFER_BYTES)?;
        rustix::net::bind(&socket, &SocketAddrNetlink::new(0, 1 << (TRACE_GROUP - 1)))?;
        Ok(Self { socket, waiting: VecDeque::new(), overflows: 0 })
    }

    /// Reads the waiting messages, but no further ahead of the probes' events than there is room for.
    pub fn receive(&mut self, make_room: bool) {
        if make_room {
            self.waiting.drain(..self.waiting.len().saturating_sub(MAX_WAITING / 2));
        }
        let mut buffer = [0; 4096];
        while self.waiting.len() < MAX_WAITING {
            match rustix::net::recv(&self.socket, &mut buffer, RecvFlags::DONTWAIT) {
                Ok((length, _)) => messages(&buffer[..length]).for_each(|message| _ = self.add(message.body)),
                Err(Errno::NOBUFS) => self.overflows += 1,
                Err(_) => break,
            }
        }
    }

    pub fn is_full(&self) -> bool {
        self.waiting.len() >= MAX_WAITING
    }

    fn add(&mut self, body: &[u8]) -> Option<()> {
        let (family, attributes) = (Family::from_kernel(*body.first()?)?, Attributes::after(body, 4));
        let table = attributes.text(attribute::TABLE).filter(|table| !table.starts_with(TABLE_PREFIX))?;
        let id = attributes.be32(attribute::ID)?;
        if let Some(network) = attributes.bytes(attribute::NETWORK_HEADER) {
            let base =
                Base { family, table: table.clone(), table_handle: None, chain: attributes.text(attribute::CHAIN)? };
            let bytes = [network, attributes.bytes(attribute::TRANSPORT_HEADER).unwrap_or_default()].concat();
            let extended = network.first()? >> 4 == 6 && matches!(network.get(6), Some(0 | 43 | 44 | 60));
            self.waiting.push_back(Walk { base, steps: Vec::new(), id, ip: headers::decode(&bytes, 0)?.ip, extended });
        }
        let step = if attributes.be32(attribute::KIND)? == walk::POLICY {
            Step::Policy(walk::verdict(attributes.be32(attribute::POLICY)?.cast_signed(), String::new))
        } else if let Some(handle) = attributes.be64(attribute::HANDLE) {
            let verdict = attributes.nested(attribute::VERDICT)?;
            let target = || verdict.text(2).unwrap_or_default();
            Step::Rule { handle, verdict: walk::verdict(verdict.be32(1)?.cast_signed(), target) }
        } else {
            Step::EndOfChain
        };
        let walk = self.waiting.iter_mut().rev().find(|walk| walk.id == id).filter(|walk| walk.base.table == table)?;
        walk.steps.push((step, attributes.be32(attribute::MARK).unwrap_or(0)));
        Some(())
    }

    /// Takes the oldest walks of a packet that `belongs` accepts, as far as they can be one visit to a hook.
    pub fn take(&mut self, ip: &Ip, mut belongs: impl FnMut(&Walk) -> bool) -> Vec<Walk> {
        let mut taken: Vec<Walk> = Vec::new();
        let mut index = 0;
        while let Some(walk) = self.waiting.get(index) {
            if !walk.is_of(ip) || !belongs(walk) {
                index += 1;
            } else if taken.iter().any(|earlier| earlier.base == walk.base || earlier.drops()) {
                break;
            } else {
                taken.extend(self.waiting.remove(index));
            }
        }
        taken
    }
}
