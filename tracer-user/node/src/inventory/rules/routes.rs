//! The route lookup behind the `addrtype` and `fib` matches.

use std::net::IpAddr;

use crate::inventory::netlink::Netlink;
use lasthop_rules::address_bytes;
use lasthop_rules::nla::Body;

/// The address's `RTN_*` type.
pub fn address_type(socket: &mut Netlink, address: IpAddr) -> Option<u8> {
    let bytes = address_bytes(address);
    let family = if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
    let mut header = [0; 12];
    (header[0], header[1]) = (family as u8, bytes.len() as u8 * 8);
    match address {
        _ if address.is_multicast() => Some(libc::RTN_MULTICAST),
        IpAddr::V4(address) if address.is_broadcast() || address.octets()[0] == 0 => Some(libc::RTN_BROADCAST),
        _ => match socket.get(libc::RTM_GETROUTE, &Body::new(&header).bytes(libc::RTA_DST, &bytes)) {
            Ok(route) => route.get(7).copied(),
            Err(error) => match error.raw_os_error()? {
                // IPv4 looks only in the local table, and calls everything else unicast.
                libc::ENETUNREACH | libc::EHOSTUNREACH | libc::EACCES | libc::EINVAL => {
                    Some(if address.is_ipv4() { libc::RTN_UNICAST } else { libc::RTN_UNREACHABLE })
                }
                _ => None,
            },
        },
    }
}
