//! A netlink socket that asks the kernel and waits for its answer.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use netlink_packet_core::{NLM_F_ACK, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST};
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

use lasthop_rules::nla::Body;

const HEADER: usize = 16;
const NLMSG_ERROR: u16 = libc::NLMSG_ERROR as u16;
const NLMSG_DONE: u16 = libc::NLMSG_DONE as u16;
/// The kernel fills a dump's datagrams up to 32 KiB.
const DATAGRAM: usize = 64 * 1024;
const TIMEOUT: Duration = Duration::from_secs(5);

/// One message: its header's fields, and what follows the header.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    pub kind: u16,
    pub flags: u16,
    pub sequence: u32,
    pub body: &'a [u8],
}

/// The messages in one datagram.
pub fn messages(mut datagram: &[u8]) -> impl Iterator<Item = Message<'_>> {
    std::iter::from_fn(move || {
        let &[l0, l1, l2, l3, k0, k1, f0, f1, s0, s1, s2, s3, ..] = datagram.first_chunk::<HEADER>()?;
        let length = u32::from_ne_bytes([l0, l1, l2, l3]) as usize;
        let body = datagram.get(HEADER..length)?;
        datagram = datagram.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(Message {
            kind: u16::from_ne_bytes([k0, k1]),
            flags: u16::from_ne_bytes([f0, f1]),
            sequence: u32::from_ne_bytes([s0, s1, s2, s3]),
            body,
        })
    })
}

/// A receive buffer that leaves nothing in freed memory, since WireGuard's answers hold keys.
struct Wiped(Vec<u8>);

impl Wiped {
    fn wipe(&mut self) {
        self.0.fill(0);
        // This keeps the compiler from leaving out the writes to memory that is about to be freed.
        std::hint::black_box(&mut self.0).clear();
    }
}

impl Drop for Wiped {
    fn drop(&mut self) {
        self.wipe();
    }
}

/// A netlink socket. It stays in the network namespace of the thread that opened it, and keeps that namespace alive.
#[derive(Debug)]
pub struct Netlink {
    socket: OwnedFd,
    sequence: u32,
}

impl Netlink {
    /// `protocol` is one of `rustix::net::netlink`'s, or None for `NETLINK_ROUTE`.
    pub fn open(protocol: Option<Protocol>) -> io::Result<Self> {
        let socket = rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?;
        sockopt::set_socket_timeout(&socket, sockopt::Timeout::Recv, Some(TIMEOUT))?;
        Ok(Self { socket, sequence: 0 })
    }

    /// Sends one request, and returns the body of its answer, which is empty if it was only acknowledged.
    pub fn get(&mut self, kind: u16, body: &Body) -> io::Result<Vec<u8>> {
        let mut answer = Vec::new();
        self.exchange(&[(kind, NLM_F_ACK, body)], |message| answer = message.body.to_vec())?;
        Ok(answer)
    }

    /// Calls `each` with every body of a dump. Fails with `Interrupted` if the state changed meanwhile.
    pub fn dump(&mut self, kind: u16, body: &Body, mut each: impl FnMut(&[u8])) -> io::Result<()> {
        self.exchange(&[(kind, NLM_F_DUMP, body)], |message| each(message.body))
    }

    /// Sends requests, given as (type, flags, body), in one datagram. Waits for the last one that asks for an
    /// acknowledgement or a dump, and returns the first error.
    pub fn exchange(&mut self, requests: &[(u16, u16, &Body)], mut each: impl FnMut(Message<'_>)) -> io::Result<()> {
        let first = self.sequence.wrapping_add(1);
        let mut awaited = None;
        let mut datagram = Vec::new();
        for &(kind, flags, body) in requests {
            self.sequence = self.sequence.wrapping_add(1);
            if flags & NLM_F_ACK != 0 || flags & NLM_F_DUMP == NLM_F_DUMP {
                awaited = Some(self.sequence);
            }
            datagram.extend(((HEADER + body.0.len()) as u32).to_ne_bytes());
            datagram.extend(kind.to_ne_bytes());
            datagram.extend((flags | NLM_F_REQUEST).to_ne_bytes());
            datagram.extend(self.sequence.to_ne_bytes());
            datagram.extend([0; 4]);
            datagram.extend(&body.0);
            datagram.resize(datagram.len().next_multiple_of(4), 0);
        }
        rustix::net::send(&self.socket, &datagram, SendFlags::empty())?;

        let mut interrupted = false;
        let mut buffer = Wiped(Vec::with_capacity(DATAGRAM));
        while awaited.is_some() {
            buffer.wipe();
            rustix::io::retry_on_intr(|| {
                rustix::net::recv(&self.socket, rustix::buffer::spare_capacity(&mut buffer.0), RecvFlags::empty())
            })?;
            // Answers to an earlier request that failed half-way may still be queued.
            let ours = |message: &Message<'_>| (message.sequence.wrapping_sub(first) as usize) < requests.len();
            for message in messages(&buffer.0).filter(ours) {
                interrupted |= message.flags & NLM_F_DUMP_INTR != 0;
                if message.kind != NLMSG_ERROR && message.kind != NLMSG_DONE {
                    each(message);
                    continue;
                }
                match message.body.first_chunk().map_or(0, |code| i32::from_ne_bytes(*code)) {
                    code if code < 0 => return Err(io::Error::from_raw_os_error(-code)),
                    _ if awaited == Some(message.sequence) => awaited = None,
                    _ => {}
                }
            }
        }
        if interrupted { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
    }
}

impl AsFd for Netlink {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
