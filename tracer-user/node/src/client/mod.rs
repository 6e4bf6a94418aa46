//! lasthop's own client: it makes the one request that `trace TARGET` explains.
//!
//! Everything here blocks, and runs in the network namespace of the calling thread.

mod datagram;
mod dns;
mod ending;
mod etc;
mod http;
mod random;
mod resolver;
mod response;
mod socket;
#[cfg(test)]
mod tests;
mod tls;

use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

pub use ending::Ending;
pub(crate) use http::TOKEN_HEADER;
use lasthop_model::target::Scheme;
pub use lasthop_model::target::{ServiceName, Target};
use lasthop_model::{Attempted, ClientEnding, Reply, dns::NOERROR};
pub(crate) use resolver::{Unresolved, addresses_of, cluster_dns};
pub use resolver::{resolve, resolve_service};
use rustix::net::SocketType;
pub(crate) use socket::observe_sockets;
use socket::{Deadline, Socket};

#[derive(Debug)]
pub struct Attempt {
    pub ending: Ending,
    /// The socket, still open, so that the caller chooses when it closes. None if it could not be created.
    pub socket: Option<OwnedFd>,
}

/// Opens one connection to `address`, and waits until it is answered, `timeout` passes or `cancel` is set.
pub fn open(target: &Target, address: IpAddr, timeout: Duration, cancel: &AtomicBool) -> Attempt {
    request(target, address, timeout, cancel).0
}

/// As [`open`], and also tells what the server answered.
pub fn request(target: &Target, address: IpAddr, timeout: Duration, cancel: &AtomicBool) -> (Attempt, Attempted) {
    let peer = SocketAddr::new(address.to_canonical(), target.port().unwrap_or(0));
    let deadline = Deadline::new(timeout, cancel);
    let socket = match Scheme::of(target) {
        Scheme::Tcp | Scheme::Http | Scheme::Https => Socket::new(peer.ip(), SocketType::STREAM, None, deadline),
        Scheme::Udp | Scheme::Dns => Socket::new(peer.ip(), SocketType::DGRAM, None, deadline),
        Scheme::Icmp => datagram::echo_socket(peer.ip(), deadline),
    };
    let mut seen = Attempted::default();
    let result = socket.as_ref().map_err(|ending| *ending).and_then(|socket| exchange(socket, target, peer, &mut seen));
    seen.ending = match result {
        Ok(()) => seen.ending,
        Err(Ending::TimedOut) => ClientEnding::TimedOut,
        Err(Ending::Failed(libc::ECONNRESET | libc::EPIPE)) => ClientEnding::Reset,
        Err(_) => ClientEnding::Failed,
    };
    seen.refused = match &seen.reply {
        Some(Reply::Http { status }) => *status >= 400,
        Some(Reply::Dns(response)) => response.code != NOERROR || response.empty,
        Some(_) => true,
        None => false,
    };
    (Attempt { ending: result.err().unwrap_or(Ending::Answered), socket: socket.ok().map(OwnedFd::from) }, seen)
}

fn exchange(socket: &Socket<'_>, target: &Target, peer: SocketAddr, seen: &mut Attempted) -> Result<(), Ending> {
    socket.connect(peer)?;
    match Scheme::of(target) {
        Scheme::Tcp => Ok(()),
        Scheme::Http => http::get(&mut &*socket, target, seen),
        Scheme::Https => tls::get(socket, target, seen),
        Scheme::Udp => datagram::ask(socket, target),
        Scheme::Dns => {
            let mut queries: Vec<dns::Query> = target.question().and_then(dns::Query::new).into_iter().collect();
            let result = dns::ask(socket, peer, &mut queries);
            seen.reply = queries.pop().and_then(|query| query.response).map(Reply::Dns);
            result
        }
        Scheme::Icmp => datagram::echo(socket, peer.ip(), target.is_full_size()),
    }
}
