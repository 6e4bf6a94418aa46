//! A socket whose every wait ends at a deadline, or when it is cancelled.

use std::cell::RefCell;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use lasthop_model::SocketId;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

use super::ending::Ending;

/// A wait checks whether it has been cancelled this often at first. It does so less often as it grows long, since a sweep
/// may have a thousand waits at once.
const POLL_INTERVALS: (Duration, Duration) = (Duration::from_millis(4), Duration::from_millis(200));

type SocketObserver = Box<dyn Fn(SocketId)>;

thread_local!(static OBSERVER: RefCell<Option<SocketObserver>> = const { RefCell::new(None) });

/// Has `observer` told of each socket that the client opens on this thread, before that sends anything.
pub(crate) fn observe_sockets(observer: impl Fn(SocketId) + 'static) {
    OBSERVER.set(Some(Box::new(observer)));
}

/// When to stop waiting: after a timeout, or as soon as `cancel` is set.
#[derive(Clone, Copy)]
pub struct Deadline<'a> {
    began: Instant,
    timeout: Duration,
    cancel: &'a AtomicBool,
}

impl<'a> Deadline<'a> {
    pub fn new(timeout: Duration, cancel: &'a AtomicBool) -> Self {
        Self { began: Instant::now(), timeout, cancel }
    }

    /// How long to wait before the next check.
    fn check(&self) -> Result<Timespec, Ending> {
        if self.cancel.load(Ordering::Relaxed) {
            return Err(Ending::Cancelled);
        }
        let waited = self.began.elapsed();
        let left = self.timeout.checked_sub(waited).ok_or(Ending::TimedOut)?;
        let interval = (waited / 4).clamp(POLL_INTERVALS.0, POLL_INTERVALS.1).min(left);
        Ok(Timespec { tv_sec: 0, tv_nsec: interval.subsec_nanos().into() })
    }
}

/// A connection that carries bytes: a socket, or TLS over one.
pub trait Stream {
    fn send(&mut self, bytes: &[u8]) -> Result<(), Ending>;
    /// Returns the bytes that were received, or none at the end of the stream.
    fn receive<'b>(&mut self, buffer: &'b mut [u8]) -> Result<&'b [u8], Ending>;
}

impl Stream for &Socket<'_> {
    fn send(&mut self, bytes: &[u8]) -> Result<(), Ending> {
        Socket::send(self, bytes)
    }

    fn receive<'b>(&mut self, buffer: &'b mut [u8]) -> Result<&'b [u8], Ending> {
        Socket::receive(self, buffer)
    }
}

pub struct Socket<'a> {
    fd: OwnedFd,
    deadline: Deadline<'a>,
}

impl<'a> Socket<'a> {
    pub fn new(
        peer: IpAddr,
        kind: SocketType,
        protocol: Option<Protocol>,
        deadline: Deadline<'a>,
    ) -> Result<Self, Ending> {
        let family = if peer.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let fd = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, protocol)?;
        OBSERVER.with_borrow(|observer| match observer {
            Some(observer) => rustix::fs::fstat(&fd).map(|status| observer(SocketId(status.st_ino))),
            None => Ok(()),
        })?;
        Ok(Self { fd, deadline })
    }

    pub fn connect(&self, peer: SocketAddr) -> Result<(), Ending> {
        match rustix::net::connect(&self.fd, &peer) {
            Err(Errno::INPROGRESS) => {
                self.wait(PollFlags::OUT)?;
                Ok(sockopt::socket_error(&self.fd)??)
            }
            result => Ok(result?),
        }
    }

    pub fn send(&self, mut bytes: &[u8]) -> Result<(), Ending> {
        while !bytes.is_empty() {
            match rustix::net::send(&self.fd, bytes, SendFlags::NOSIGNAL) {
                Err(Errno::AGAIN | Errno::INTR) => self.wait(PollFlags::OUT)?,
                sent => bytes = &bytes[sent?..],
            }
        }
        Ok(())
    }

    /// Returns the bytes that were received, or none at the end of a stream.
    pub fn receive<'b>(&self, buffer: &'b mut [u8]) -> Result<&'b [u8], Ending> {
        loop {
            self.wait(PollFlags::IN)?;
            match rustix::net::recv(&self.fd, &mut *buffer, RecvFlags::empty()) {
                Err(Errno::AGAIN | Errno::INTR) => {}
                received => return Ok(&buffer[..received?.0]),
            }
        }
    }

    /// A new TCP socket with the same deadline, connected to `peer`.
    pub fn stream_to(&self, peer: SocketAddr) -> Result<Self, Ending> {
        let socket = Self::new(peer.ip(), SocketType::STREAM, None, self.deadline)?;
        socket.connect(peer).map(|()| socket)
    }

    fn wait(&self, events: PollFlags) -> Result<(), Ending> {
        while !self.is_ready(events)? {}
        Ok(())
    }

    fn is_ready(&self, events: PollFlags) -> Result<bool, Ending> {
        let interval = self.deadline.check()?;
        match rustix::event::poll(&mut [PollFd::new(&self.fd, events)], Some(&interval)) {
            Err(Errno::INTR) => Ok(false),
            ready => Ok(ready? > 0),
        }
    }
}

impl AsFd for Socket<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl From<Socket<'_>> for OwnedFd {
    fn from(socket: Socket<'_>) -> Self {
        socket.fd
    }
}
