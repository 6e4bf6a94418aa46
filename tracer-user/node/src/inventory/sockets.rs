//! The sockets that listen on a port.

use std::net::IpAddr;
use std::{fs, io};

use netlink_packet_core::{Emitable, NlasIterator, Parseable};
use netlink_packet_sock_diag::inet::nlas::Nla;
use netlink_packet_sock_diag::inet::{ExtensionFlags, InetRequest, InetResponseHeader, SocketId, StateFlags};
use netlink_packet_sock_diag::{SOCK_DIAG_BY_FAMILY, TCP_CLOSE, TCP_LISTEN};

use super::netns::Netns;
use super::rtnetlink::{INET, INET6, address, collect, optional};
use lasthop_model::{Endpoint, IfIndex, Listener, Protocol};
use lasthop_rules::nla::Body;

pub fn listeners(netns: &Netns, protocol: Protocol, port: u16) -> io::Result<Vec<Listener>> {
    let state = listening_state(protocol)?;
    by_netlink(netns, protocol, state, port).or_else(|_| netns.enter(|| by_proc(protocol, state, port)))
}

/// Every port on which a socket takes what is sent to `address`.
pub fn ports(netns: &Netns, protocol: Protocol, address: IpAddr) -> io::Result<Vec<u16>> {
    const ANY_PORT: u16 = 0;
    let states = StateFlags::from_bits_truncate(1 << listening_state(protocol)?);
    let port = |message: &[u8]| parse(message, protocol).filter(|listener| listener.takes(address))?.local.port;
    let mut ports = dump(netns, protocol, states, ANY_PORT, port)?;
    ports.sort_unstable();
    ports.dedup();
    Ok(ports)
}

fn listening_state(protocol: Protocol) -> io::Result<u8> {
    match protocol {
        Protocol::TCP => Ok(TCP_LISTEN),
        // This is the state of a datagram socket that is not connected.
        Protocol::UDP => Ok(TCP_CLOSE),
        // Asking about SCTP would load its kernel module.
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}

fn by_netlink(netns: &Netns, protocol: Protocol, state: u8, port: u16) -> io::Result<Vec<Listener>> {
    let on_the_port = |message: &[u8]| parse(message, protocol).filter(|listener| listener.local.port == Some(port));
    dump(netns, protocol, StateFlags::from_bits_truncate(1 << state), port, on_the_port)
}

/// What `parse` gives for each socket of either family that has this local port and one of these states.
pub(super) fn dump<T>(
    netns: &Netns,
    protocol: Protocol,
    states: StateFlags,
    port: u16,
    parse: impl Fn(&[u8]) -> Option<T>,
) -> io::Result<Vec<T>> {
    let mut netlink = netns.netlink(Some(rustix::net::netlink::SOCK_DIAG))?;
    let mut found = Vec::new();
    for (family, any_socket) in [(INET, SocketId::new_v4()), (INET6, SocketId::new_v6())] {
        let socket_id = SocketId { source_port: port, ..any_socket };
        let request = InetRequest {
            family,
            protocol: protocol.0,
            extensions: ExtensionFlags::empty(),
            states: states.clone(),
            socket_id,
        };
        let mut body = Body(vec![0; request.buffer_len()]);
        request.emit(&mut body.0);
        found.extend(collect(&mut netlink, SOCK_DIAG_BY_FAMILY, &body, &parse)?);
    }
    Ok(found)
}

/// Each attribute is parsed alone, so that one whose form differs on this kernel does not hide the socket.
fn parse(message: &[u8], protocol: Protocol) -> Option<Listener> {
    let header = InetResponseHeader::parse(message).ok()?;
    let mut attributes = NlasIterator::new(message.get(header.buffer_len()..)?).map_while(Result::ok);
    // A TCP listener's queue fields hold its backlog and the limit of that. For UDP they count bytes.
    let (backlog, max_backlog) =
        if protocol == Protocol::TCP { (header.recv_queue, header.send_queue) } else { (0, 0) };
    let SocketId { source_address, source_port, interface_id, .. } = header.socket_id;
    Some(Listener {
        local: Endpoint { address: source_address.to_canonical(), port: Some(source_port) },
        v6_only: attributes.any(|attribute| matches!(Nla::parse(&attribute), Ok(Nla::SkV6Only(true)))),
        device: (interface_id != 0).then_some(IfIndex(interface_id)),
        backlog,
        max_backlog,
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
            Ok(Listener { local, v6_only: address.is_ipv6(), device: None, backlog: 0, max_backlog: 0 })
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
    fn an_attribute_of_an_unexpected_size_does_not_hide_a_socket() {
        use netlink_packet_sock_diag::{INET_DIAG_MARK, INET_DIAG_SKV6ONLY};

        let socket_id = SocketId { source_port: 8080, ..SocketId::new_v6() };
        let (family, state, timer) = (INET6, TCP_LISTEN, None);
        let header =
            InetResponseHeader { family, state, timer, socket_id, recv_queue: 3, send_queue: 128, uid: 0, inode: 1 };
        let mut message = Body(vec![0; header.buffer_len()]);
        header.emit(&mut message.0);
        let message = message.bytes(INET_DIAG_MARK, &[0; 8]).bytes(999, &[1; 3]).bytes(INET_DIAG_SKV6ONLY, &[1]);
        let found = parse(&message.0, Protocol::TCP).unwrap();
        assert_eq!(found.local.to_string(), "[::]:8080");
        assert_eq!((found.v6_only, found.backlog, found.max_backlog), (true, 3, 128));
    }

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
