//! What clients and servers share: writing a message so that its fault strikes, and waiting for one.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send, sockopt};

use super::network::Family;
use super::plan::{Flow, Quirk, Victim};
use super::rules::DELAYED;
use crate::lab::in_guest;

/// How often a waiting thread asks whether it should go on waiting.
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };

/// What all threads of a batch see.
pub struct Shared {
    pub plan: Vec<Flow>,
    /// For each flow, when its victim was first sent to be dropped for good.
    doomed_at: Vec<OnceLock<Instant>>,
    /// Every client has ended.
    pub stop: AtomicBool,
    /// How long to wait for a packet that no rule is to drop for good.
    patience: Duration,
}

/// The start of every message, which tells the server what to do.
#[derive(Clone, Copy)]
pub struct Header {
    pub flow: usize,
    pub exchange: usize,
    /// The client has sent this datagram before.
    pub repeated: bool,
}

impl Header {
    pub const SIZE: usize = 4;

    pub fn parse(&[high, low, exchange, repeated]: &[u8; Self::SIZE]) -> Self {
        Self { flow: u16::from_be_bytes([high, low]).into(), exchange: exchange.into(), repeated: repeated != 0 }
    }

    /// The header, padded to the sum of `writes`.
    pub fn message(self, writes: &[usize]) -> Vec<u8> {
        let [high, low] = (self.flow as u16).to_be_bytes();
        let mut message = vec![low; writes.iter().sum()];
        message[..Self::SIZE].copy_from_slice(&[high, low, self.exchange as u8, self.repeated.into()]);
        message
    }
}

impl Shared {
    pub fn new(plan: Vec<Flow>) -> Self {
        let doomed_at = plan.iter().map(|_| OnceLock::new()).collect();
        let patience = Duration::from_secs(if in_guest() { 30 } else { 6 });
        Self { plan, doomed_at, stop: AtomicBool::new(false), patience }
    }

    /// Waits until the socket is `ready`. The client of `flow` gives up early once its victim is dropped for good.
    pub fn wait(&self, socket: impl AsFd, ready: PollFlags, flow: Option<&Flow>) -> io::Result<()> {
        let began = Instant::now();
        while rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&socket, ready)], Some(&TICK)))? == 0 {
            let early = |flow: &Flow| Some(*self.doomed_at[flow.number].get()? + flow.fault?.gives_up_after?);
            let deadline = flow.and_then(early).unwrap_or(began + self.patience);
            if Instant::now() >= deadline || self.stop.load(Ordering::Relaxed) {
                return Err(ErrorKind::TimedOut.into());
            }
        }
        Ok(())
    }

    /// Reads up to `size` bytes, and fewer only if the stream ends.
    pub fn read(&self, socket: &OwnedFd, size: usize, flow: Option<&Flow>) -> io::Result<Vec<u8>> {
        let (mut bytes, mut filled) = (vec![0; size], 0);
        while filled < size {
            match recv(socket, &mut bytes[filled..], RecvFlags::DONTWAIT) {
                Ok((0, _)) => break,
                Ok((count, _)) => filled += count,
                Err(Errno::AGAIN) => self.wait(socket, PollFlags::IN, flow)?,
                Err(error) => return Err(error.into()),
            }
        }
        bytes.truncate(filled);
        Ok(bytes)
    }

    /// Sends a message on a stream. `victim` names each of its writes as the plan does.
    pub fn write(
        &self,
        socket: &OwnedFd,
        header: Header,
        writes: &[usize],
        victim: impl Fn(usize) -> Victim,
    ) -> io::Result<()> {
        let (flow, message) = (&self.plan[header.flow], header.message(writes));
        let mut rest = &message[..];
        for (index, &size) in writes.iter().enumerate() {
            let bytes = rest.split_off(..size).expect("a message is as long as its writes");
            let delayed = index == 0 && flow.has(Quirk::Reordering);
            self.sending(socket, flow, victim(index), delayed, || self.write_all(socket, bytes))?;
        }
        Ok(())
    }

    pub fn write_all(&self, socket: &OwnedFd, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match send(socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                Ok(count) => bytes = &bytes[count..],
                Err(Errno::AGAIN) => self.wait(socket, PollFlags::OUT, None)?,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Runs `send` with the DSCP of the flow's rule, if `packet` is its victim. A drop for good keeps that DSCP.
    pub fn sending<T>(
        &self,
        socket: &OwnedFd,
        flow: &Flow,
        packet: Victim,
        delayed: bool,
        send: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        // A SYN-ACK gets its DSCP from the SYN.
        let is_victim = |victim| victim == packet || (victim, packet) == (Victim::SynAck, Victim::Syn);
        let fault = flow.fault.filter(|fault| is_victim(fault.victim));
        let Some(dscp) = fault.map(|fault| fault.rule.dscp()).or(delayed.then_some(DELAYED)) else { return send() };
        set_dscp(socket, flow.route.family, dscp)?;
        let sent = send();
        if fault.is_some_and(|fault| fault.gives_up_after.is_some()) {
            self.doomed_at[flow.number].get_or_init(Instant::now);
        } else {
            set_dscp(socket, flow.route.family, 0)?;
        }
        sent
    }
}

pub fn set_dscp(socket: &OwnedFd, family: Family, dscp: u8) -> io::Result<()> {
    Ok(match family {
        Family::V4 => sockopt::set_ip_tos(socket, dscp << 2),
        Family::V6 => sockopt::set_ipv6_tclass(socket, u32::from(dscp << 2)),
    }?)
}

/// Makes closing the socket send a reset.
pub fn reset_on_close(socket: &OwnedFd) -> io::Result<()> {
    Ok(sockopt::set_socket_linger(socket, Some(Duration::ZERO))?)
}

/// A socket that never blocks.
pub fn socket(family: Family, tcp: bool) -> io::Result<OwnedFd> {
    use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
    let family = if family == Family::V4 { AddressFamily::INET } else { AddressFamily::INET6 };
    let kind = if tcp { SocketType::STREAM } else { SocketType::DGRAM };
    let socket = socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    if tcp {
        sockopt::set_socket_reuseaddr(&socket, true)?;
        // Each write is then sent at once, with the DSCP that the socket has at that moment.
        sockopt::set_tcp_nodelay(&socket, true)?;
    }
    Ok(socket)
}
