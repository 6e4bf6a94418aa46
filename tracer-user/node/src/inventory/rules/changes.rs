//! nftables' notifications of which chains and sets have changed.
//!
//! kube-proxy changes some chain every few seconds. Without these, every such change would make all earlier matches
//! unreadable, whichever chain they were in.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::netlink::{NETFILTER, SocketAddrNetlink};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, sockopt};

use super::OWN_TABLES;
use super::nftables::{HEADER, table_of};
use crate::inventory::netlink::{Message, messages};
use crate::inventory::netns::Netns;
use lasthop_rules::Table;
use lasthop_rules::nla::Attributes;

/// `NFNLGRP_NFTABLES`.
const GROUP: u32 = 7;
/// Room for the notifications of some thousands of rules. If it overflows, everything counts as changed.
const BUFFER: usize = 4 << 20;
/// How long to wait for notifications. The kernel raises the generation first, and sends them afterwards.
const TIMEOUT: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Chain,
    Set,
}

#[derive(Debug, Default)]
pub struct Changed {
    pub parts: FxHashSet<(Part, Table, String)>,
    /// One of the chains is on a hook.
    pub hooks: bool,
    pub tables: bool,
}

pub struct Listener {
    socket: OwnedFd,
    /// The last generation whose notifications have all been received.
    last_generation: Option<u32>,
}

impl Listener {
    pub fn open(netns: &Netns) -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let open = || Ok(rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, Some(NETFILTER))?);
        let socket = netns.enter(open)?;
        sockopt::set_socket_recv_buffer_size_force(&socket, BUFFER)?;
        rustix::net::bind(&socket, &SocketAddrNetlink::new(0, 1 << (GROUP - 1)))?;
        Ok(Self { socket, last_generation: None })
    }

    /// Returns all that has changed up to a generation, and perhaps more. Returns None if a notification was lost.
    pub fn until(&mut self, generation: u32) -> Option<Changed> {
        let (mut changed, mut whole) = (Changed::default(), true);
        let mut buffer: Vec<u8> = Vec::with_capacity(64 * 1024);
        let start = Instant::now();
        loop {
            buffer.clear();
            match rustix::net::recv(&self.socket, rustix::buffer::spare_capacity(&mut buffer), RecvFlags::empty()) {
                Ok(_) => messages(&buffer).for_each(|message| self.note(message, &mut changed).unwrap_or(())),
                Err(Errno::INTR) => {}
                Err(Errno::NOBUFS) => whole = false,
                Err(Errno::AGAIN)
                    if self.last_generation.is_some_and(|last| last.wrapping_sub(generation).cast_signed() >= 0) =>
                {
                    return whole.then_some(changed);
                }
                Err(Errno::AGAIN) if whole => {
                    let left = Timespec::try_from(TIMEOUT.checked_sub(start.elapsed())?).ok()?;
                    rustix::event::poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&left)).ok()?;
                }
                Err(_) => return None,
            }
        }
    }

    fn note(&mut self, message: Message<'_>, changed: &mut Changed) -> Option<()> {
        let fields = Attributes::after(message.body, HEADER);
        // The NEW, DEL and DESTROY of `NFT_MSG_*`, each with the attribute that names its chain or set.
        let (part, name) = match message.kind & 0xff {
            15 => {
                self.last_generation = fields.be32(1);
                return Some(());
            }
            0 | 2 | 26 => (None, 1),
            3 | 5 | 27 => (Some(Part::Chain), 3),
            6 | 8 | 28 => (Some(Part::Chain), 2),
            9 | 11 | 12 | 14 | 29 | 30 => (Some(Part::Set), 2),
            _ => return None,
        };
        let table = table_of(message.body).filter(|table| !table.name.starts_with(OWN_TABLES))?;
        changed.tables |= part.is_none();
        changed.hooks |= name == 3 && fields.nested(4).is_some();
        changed.parts.insert((part?, table, fields.text(name)?));
        Some(())
    }
}
