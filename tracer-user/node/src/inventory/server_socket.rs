//! The socket at one end of a flow, and the process and the cgroup that hold it.

use std::io;

use lasthop_model::{Endpoint, Private, Protocol, ServerSocket, ServerSocketAt};
use lasthop_rules::nla::Attributes;
use netlink_packet_core::{Emitable, Parseable};
use netlink_packet_sock_diag::inet::{InetResponseHeader, StateFlags};
use netlink_packet_sock_diag::{TCP_CLOSE, TCP_CLOSE_WAIT, TCP_ESTABLISHED, TCP_LISTEN, TCP_SYN_SENT};

use super::netns::Netns;
use super::{processes, sockets};

/// A socket, and the id of its cgroup.
type Found = (InetResponseHeader, Option<u64>);

/// The sockets at `local` that may take what `remote` sends, and the state of one that is not connected.
fn candidates(netns: &Netns, protocol: Protocol, local: Endpoint, remote: Endpoint) -> io::Result<(Vec<Found>, u8)> {
    const INET_DIAG_CGROUP_ID: u16 = 21;
    let bound = if protocol == Protocol::TCP { TCP_LISTEN } else { TCP_CLOSE };
    let (Protocol::TCP | Protocol::UDP, Some(port)) = (protocol, local.port) else { return Ok((Vec::new(), bound)) };
    let states = 1 << bound | 1 << TCP_SYN_SENT | 1 << TCP_ESTABLISHED | 1 << TCP_CLOSE_WAIT;
    let is_relevant = |socket: &InetResponseHeader| {
        let id = &socket.socket_id;
        let peer = Endpoint { address: id.destination_address.to_canonical(), port: Some(id.destination_port) };
        let own = id.source_address.to_canonical();
        id.source_port == port
            && (own == local.address || own.is_unspecified())
            && (socket.state == bound || peer == remote)
    };
    let parse = |message: &[u8]| {
        let socket = InetResponseHeader::parse(message).ok().filter(is_relevant)?;
        let cgroup = Attributes::after(message, socket.buffer_len()).array(INET_DIAG_CGROUP_ID).map(u64::from_ne_bytes);
        Some((socket, cgroup))
    };
    Ok((sockets::dump(netns, protocol, StateFlags::from_bits_truncate(states), port, parse)?, bound))
}

/// The id of the cgroup of the socket at `local` that talks to `remote`, or else listens there.
pub fn cgroup(netns: &Netns, protocol: Protocol, local: Endpoint, remote: Endpoint) -> io::Result<Option<u64>> {
    let (found, bound) = candidates(netns, protocol, local, remote)?;
    let best = found
        .iter()
        .min_by_key(|(socket, _)| (socket.state == bound, socket.socket_id.source_address.is_unspecified()));
    Ok(best.and_then(|(_, cgroup)| *cgroup))
}

pub fn find(netns: &Netns, asked: &ServerSocketAt) -> io::Result<Option<ServerSocket>> {
    let (found, bound) = candidates(netns, asked.protocol, asked.local, asked.remote)?;
    let found: Vec<InetResponseHeader> = found.into_iter().map(|(socket, _)| socket).collect();
    let connected = found.iter().find(|socket| socket.state != bound);
    let listeners = found.iter().filter(|socket| socket.state == bound);
    let listener = listeners.min_by_key(|socket| socket.socket_id.source_address.is_unspecified());
    // A connection has no file, and so no inode, until it is accepted.
    let held = connected.filter(|socket| socket.inode != 0).or(listener);
    let receiver = connected.or(listener.filter(|_| asked.protocol == Protocol::UDP));
    let holder = held.and_then(|socket| processes::holder_of_socket(netns.id(), socket.inode));
    Ok(connected.or(listener).map(|_| ServerSocket {
        process: holder.and_then(processes::name),
        unit: holder.and_then(processes::unit).map(Private),
        accepted: connected.map(|socket| socket.inode != 0),
        // An unread FIN counts as a byte.
        unread: receiver.map_or(0, |socket| socket.recv_queue.saturating_sub((socket.state == TCP_CLOSE_WAIT).into())),
    }))
}
