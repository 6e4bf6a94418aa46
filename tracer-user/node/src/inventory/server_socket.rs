//! The socket at the server's end of a flow, and the process that holds it.

use std::io;

use lasthop_model::{Endpoint, Protocol, ServerSocket, ServerSocketAt};
use netlink_packet_core::Parseable;
use netlink_packet_sock_diag::inet::{InetResponseHeader, StateFlags};
use netlink_packet_sock_diag::{TCP_CLOSE, TCP_CLOSE_WAIT, TCP_ESTABLISHED, TCP_LISTEN};

use super::netns::Netns;
use super::{processes, sockets};

pub fn find(netns: &Netns, asked: &ServerSocketAt) -> io::Result<Option<ServerSocket>> {
    let (Protocol::TCP | Protocol::UDP, Some(port)) = (asked.protocol, asked.local.port) else { return Ok(None) };
    let bound = if asked.protocol == Protocol::TCP { TCP_LISTEN } else { TCP_CLOSE };
    let states = StateFlags::from_bits_truncate(1 << bound | 1 << TCP_ESTABLISHED | 1 << TCP_CLOSE_WAIT);
    let is_relevant = |socket: &InetResponseHeader| {
        let id = &socket.socket_id;
        let remote = Endpoint { address: id.destination_address.to_canonical(), port: Some(id.destination_port) };
        let local = id.source_address.to_canonical();
        id.source_port == port
            && (local == asked.local.address || local.is_unspecified())
            && (socket.state == bound || remote == asked.remote)
    };
    let parse = |message: &[u8]| InetResponseHeader::parse(message).ok().filter(is_relevant);
    let found = sockets::dump(netns, asked.protocol, states, port, parse)?;

    let connected = found.iter().find(|socket| socket.state != bound);
    let listeners = found.iter().filter(|socket| socket.state == bound);
    let listener = listeners.min_by_key(|socket| socket.socket_id.source_address.is_unspecified());
    // A connection has no file, and so no inode, until it is accepted.
    let held = connected.filter(|socket| socket.inode != 0).or(listener);
    let receiver = connected.or(listener.filter(|_| asked.protocol == Protocol::UDP));
    Ok(connected.or(listener).map(|_| ServerSocket {
        process: held.and_then(|socket| processes::holder_of_socket(netns.id(), socket.inode)),
        accepted: connected.map(|socket| socket.inode != 0),
        // An unread FIN counts as a byte.
        unread: receiver.map_or(0, |socket| socket.recv_queue.saturating_sub((socket.state == TCP_CLOSE_WAIT).into())),
    }))
}
