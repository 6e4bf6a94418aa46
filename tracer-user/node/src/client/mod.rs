//! lasthop's own client: it opens the one connection that `trace TARGET` explains.
//!
//! Everything here blocks, and runs in the network namespace of the calling thread.

mod datagram;
mod dns;
mod etc;
mod http;
mod resolver;
mod socket;
mod tls;

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use lasthop_model::target::Scheme;
pub use lasthop_model::target::{ServiceName, Target};
pub use resolver::{resolve, resolve_service};
use rustix::net::SocketType;
use socket::{Deadline, Socket};

/// How a connection ended, as the client saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The server sent its whole answer, or closed the connection cleanly.
    Answered,
    /// A system call failed with this errno.
    Failed(i32),
    TimedOut,
    Cancelled,
}

#[derive(Debug)]
pub struct Attempt {
    pub ending: Ending,
    /// The socket, still open, so that the caller chooses when it closes. None if it could not be created.
    pub socket: Option<OwnedFd>,
}

/// Opens one connection to `address`, and waits until it is answered, `timeout` passes or `cancel` is set.
pub fn open(target: &Target, address: IpAddr, timeout: Duration, cancel: &AtomicBool) -> Attempt {
    let address = address.to_canonical();
    let deadline = Deadline::new(timeout, cancel);
    let socket = match Scheme::of(target) {
        Scheme::Tcp | Scheme::Http | Scheme::Https => Socket::new(address, SocketType::STREAM, None, deadline),
        Scheme::Udp => Socket::new(address, SocketType::DGRAM, None, deadline),
        Scheme::Icmp => datagram::echo_socket(address, deadline),
    };
    match socket {
        Ok(socket) => Attempt {
            ending: exchange(&socket, target, address).err().unwrap_or(Ending::Answered),
            socket: Some(socket.into()),
        },
        Err(ending) => Attempt { ending, socket: None },
    }
}

fn exchange(socket: &Socket<'_>, target: &Target, address: IpAddr) -> Result<(), Ending> {
    socket.connect(SocketAddr::new(address, target.port().unwrap_or(0)))?;
    match Scheme::of(target) {
        Scheme::Tcp => Ok(()),
        Scheme::Http => http::get(socket, target),
        Scheme::Https => tls::hello(socket, target),
        Scheme::Udp => datagram::ask(socket, target),
        Scheme::Icmp => datagram::echo(socket, address),
    }
}

/// Random bytes for ids and nonces. They are not fit for cryptography.
fn random<const N: usize>() -> [u8; N] {
    let keys = RandomState::new();
    std::array::from_fn(|index| keys.hash_one(index) as u8)
}

#[cfg(test)]
mod tests;
