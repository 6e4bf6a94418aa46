//! The sockets that listen on a port.

use std::net::IpAddr;
use std::{fs, io};

use super::netns::Netns;
use super::rtnetlink::{INET, INET6, address, address_of_family, collect, optional, u32_at};
use lasthop_model::{Endpoint, Listener, Protocol};
use lasthop_rules::nla::{Attributes, Body};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const REQUEST: usize = 56;
const ANSWER: usize = 72;
const INET_DIAG_SKV6ONLY: u16 = 11;
const TCP_LISTEN: u8 = 10;
/// The state of a datagram socket that is not connected.
const TCP_CLOSE: u8 = 7;

pub fn listeners(netns: &Netns, protocol: Protocol, port: u16) -> io::Result<Vec<Listener>> {
    let state = match protocol {
        Protocol::TCP => TCP_LISTEN,
        Protocol::UDP => TCP_CLOSE,
        // Asking about SCTP would load it.
        _ => return Err(io::ErrorKind::Unsupported.into()),
    };
    by_netlink(netns, protocol, state, port).or_else(|_| netns.enter(|| by_proc(protocol, state, port)))
}

fn by_netlink(netns: &Netns, protocol: Protocol, state: u8, port: u16) -> io::Result<Vec<Listener>> {
    let mut netlink = netns.netlink(Some(rustix::net::netlink::SOCK_DIAG))?;
    let mut listeners = Vec::new();
    for family in [INET, INET6] {
        let mut request = [0; REQUEST];
        request[..2].copy_from_slice(&[family, protocol.0]);
        request[4..8].copy_from_slice(&(1u32 << state).to_ne_bytes());
        request[8..10].copy_from_slice(&port.to_be_bytes());
        listeners.extend(collect(&mut netlink, SOCK_DIAG_BY_FAMILY, &Body::new(&request), |message| {
            parse(message, protocol).filter(|listener| listener.local.port == Some(port))
        })?);
    }
    Ok(listeners)
}

fn parse(message: &[u8], protocol: Protocol) -> Option<Listener> {
    let &[family, _, _, _, high, low] = message.first_chunk()?;
    // For UDP, these two fields count bytes.
    let queue = |offset| if protocol == Protocol::TCP { u32_at(message, offset) } else { Some(0) };
    Some(Listener {
        local: Endpoint {
            address: address_of_family(family, message.get(8..)?)?.to_canonical(),
            port: Some(u16::from_be_bytes([high, low])),
        },
        v6_only: Attributes::after(message, ANSWER).u8(INET_DIAG_SKV6ONLY).is_some_and(|only| only != 0),
        backlog: queue(56)?,
        max_backlog: queue(60)?,
    })
}

/// For a kernel without socket diagnostics. `/proc` has no queue limits and no IPV6_V6ONLY, so this fails where
/// the answer would need them.
fn by_proc(protocol: Protocol, state: u8, port: u16) -> io::Result<Vec<Listener>> {
    let mut table = fs::read_to_string(format!("/proc/thread-self/net/{protocol}"))?;
    let ipv6 = fs::read_to_string(format!("/proc/thread-self/net/{protocol}6"));
    table += &optional(ipv6, &[libc::ENOENT])?.unwrap_or_default();
    let bound = table.lines().filter_map(proc_line).filter(|line| (line.1, line.2) == (port, state));
    bound
        .map(|(address, ..)| {
            if protocol == Protocol::TCP || address.is_ipv6() && address.is_unspecified() {
                return Err(io::ErrorKind::Unsupported.into());
            }
            let local = Endpoint { address, port: Some(port) };
            Ok(Listener { local, v6_only: address.is_ipv6(), backlog: 0, max_backlog: 0 })
        })
        .collect()
}

/// A socket's local address, port and state.
fn proc_line(line: &str) -> Option<(IpAddr, u16, u8)> {
    let mut fields = line.split_whitespace();
    let (words, port) = fields.nth(1)?.split_once(':')?;
    let state = u8::from_str_radix(fields.nth(1)?, 16).ok()?;
    let mut bytes = Vec::new();
    for word in words.as_bytes().chunks(8) {
        bytes.extend(u32::from_str_radix(str::from_utf8(word).ok()?, 16).ok()?.to_ne_bytes());
    }
    Some((address(&bytes)?.to_canonical(), u16::from_str_radix(port, 16).ok()?, state))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, UdpSocket};

    use super::*;

    #[test]
    fn proc_finds_a_udp_socket_and_will_not_guess_at_a_tcp_one() {
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        let local = udp.local_addr().unwrap();
        let found = by_proc(Protocol::UDP, TCP_CLOSE, local.port()).unwrap();
        assert!(found.iter().any(|listener| listener.local == local.into()), "{found:?}");

        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        assert!(by_proc(Protocol::TCP, TCP_LISTEN, tcp.local_addr().unwrap().port()).is_err());
    }
}
