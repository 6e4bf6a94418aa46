//! One UDP datagram or one echo request, and its answer.

use std::net::IpAddr;

use lasthop_model::target::Target;
use lasthop_model::{
    DnsQuestion, Private,
    dns::{A, PORT},
};
use rustix::net::{SocketType, ipproto, sockopt};

use super::socket::{Deadline, Socket};
use super::{dns, ending::Ending, random::random};

const GREETING: &[u8] = b"lasthop\n";

pub fn ask(socket: &Socket<'_>, target: &Target) -> Result<(), Ending> {
    // A DNS server ignores anything but a query. It can answer one for `localhost` without asking another server.
    let query = dns::Query::new(&DnsQuestion { name: Private("localhost".into()), kind: A });
    socket.send(query.as_ref().filter(|_| target.port() == Some(PORT)).map_or(GREETING, |query| &query.bytes))?;
    socket.receive(&mut [0; 512]).map(drop)
}

/// Opens a ping socket where `ping_group_range` allows one, else a raw one.
pub fn echo_socket(peer: IpAddr, deadline: Deadline<'_>) -> Result<Socket<'_>, Ending> {
    let protocol = Some(if peer.is_ipv4() { ipproto::ICMP } else { ipproto::ICMPV6 });
    Socket::new(peer, SocketType::DGRAM, protocol, deadline)
        .or_else(|_| Socket::new(peer, SocketType::RAW, protocol, deadline))
}

pub fn echo(socket: &Socket<'_>, peer: IpAddr, full_size: bool) -> Result<(), Ending> {
    let (request, reply) = if peer.is_ipv4() { (8, 0) } else { (128, 129) };
    // The kernel replaces the id on a ping socket, so the reply is recognised by its payload.
    let mut payload = [GREETING, &random::<8>()].concat();
    if full_size {
        payload.resize(largest_payload(socket, peer)?.max(payload.len()), 0);
    }
    let mut message = [&[request, 0, 0, 0][..], &random::<2>(), &[0, 1], &payload].concat();
    let sum = checksum(&message);
    message[2..4].copy_from_slice(&sum.to_be_bytes());
    socket.send(&message)?;

    let with_ip_header = peer.is_ipv4() && sockopt::socket_type(socket)? == SocketType::RAW;
    let mut buffer = vec![0; payload.len() + 512];
    loop {
        let packet = socket.receive(&mut buffer)?;
        let start = packet.first().filter(|_| with_ip_header).map_or(0, |first| usize::from(first & 0xf) * 4);
        if packet.get(start) == Some(&reply) && packet.ends_with(&payload) {
            return Ok(());
        }
    }
}

/// The payload that makes an echo request fill the route's MTU. Linux marks a packet that fits as not to be fragmented.
fn largest_payload(socket: &Socket<'_>, peer: IpAddr) -> Result<usize, Ending> {
    const ECHO_HEADER: usize = 8;
    let (mtu, ip_header) =
        if peer.is_ipv4() { (sockopt::ip_mtu(socket)?, 20) } else { (sockopt::ipv6_mtu(socket)?, 40) };
    Ok((mtu.min(u16::MAX.into()) as usize).saturating_sub(ip_header + ECHO_HEADER))
}

/// The Internet checksum of bytes whose last, if their number is odd, is 0. For ICMPv6, the kernel computes its own.
fn checksum(bytes: &[u8]) -> u16 {
    let add = |sum: u16, word: &[u8; 2]| {
        let (sum, carry) = sum.overflowing_add(u16::from_be_bytes(*word));
        sum + u16::from(carry)
    };
    !bytes.as_chunks().0.iter().fold(0, add)
}
