//! lasthop's own client: it opens the one connection that `trace TARGET` explains.
//!
//! Everything here blocks, and runs in the network namespace of the calling thread.

mod datagram;
mod dns;
mod etc;
mod http;
mod resolver;
mod service_name;
mod socket;
mod target;
mod tls;

use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use resolver::{resolve, resolve_service};
use rustix::net::SocketType;
pub use service_name::ServiceName;
use socket::{Patience, Socket};
use target::Scheme;
pub use target::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The far end said all that it had to say, or closed the connection in good order.
    Answered,
    /// With this errno.
    Failed(i32),
    TimedOut,
    Cancelled,
}

#[derive(Debug)]
pub struct Attempt {
    pub ending: Ending,
    /// Still open, so that the caller chooses when it closes. None if none could be made.
    pub socket: Option<OwnedFd>,
}

/// Opens one connection to `address`, and waits until it is answered, `timeout` passes or `cancel` is set.
pub fn open(target: &Target, address: IpAddr, timeout: Duration, cancel: &AtomicBool) -> Attempt {
    let address = address.to_canonical();
    let patience = Patience::new(timeout, cancel);
    let socket = match target.scheme {
        Scheme::Tcp | Scheme::Http | Scheme::Https => Socket::new(address, SocketType::STREAM, None, patience),
        Scheme::Udp => Socket::new(address, SocketType::DGRAM, None, patience),
        Scheme::Icmp => datagram::echo_socket(address, patience),
    };
    match socket {
        Ok(socket) => Attempt {
            ending: converse(&socket, target, address).err().unwrap_or(Ending::Answered),
            socket: Some(socket.into()),
        },
        Err(ending) => Attempt { ending, socket: None },
    }
}

fn converse(socket: &Socket<'_>, target: &Target, address: IpAddr) -> Result<(), Ending> {
    socket.connect(SocketAddr::new(address, target.port().unwrap_or(0)))?;
    match target.scheme {
        Scheme::Tcp => Ok(()),
        Scheme::Http => http::get(socket, target),
        Scheme::Https => tls::greet(socket, target),
        Scheme::Udp => datagram::ask(socket, target),
        Scheme::Icmp => datagram::echo(socket, address),
    }
}

/// For ids and nonces that guard no secret.
fn random<const N: usize>() -> [u8; N] {
    let keys = RandomState::new();
    std::array::from_fn(|index| keys.hash_one(index) as u8)
}

#[cfg(test)]
mod tests;
