//! What the readers of links, routes, policy rules, neighbours and tc filters share.
//!
//! They pick the few attributes that they need out of each message. The `netlink-packet-route` crate decodes every
//! attribute of every kind of device, which adds 0.84 MB to a stripped release program, and the static lasthop has no
//! room for that. Reading only these few also means that no other attribute can make a message unreadable.

use std::io;
use std::net::IpAddr;

use super::netlink::Netlink;
use lasthop_rules::nla::Body;

pub const INET: u8 = libc::AF_INET as u8;
pub const INET6: u8 = libc::AF_INET6 as u8;
const ATTEMPTS: usize = 5;

pub fn family(address: IpAddr) -> u8 {
    if address.is_ipv4() { INET } else { INET6 }
}

pub fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().to_vec(),
        IpAddr::V6(address) => address.octets().to_vec(),
    }
}

/// An address of 4 bytes as IPv4, or one of 16 bytes as IPv6.
pub fn address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

/// An address at the start of a field that may be longer.
pub fn address_of_family(family: u8, bytes: &[u8]) -> Option<IpAddr> {
    match family {
        INET => address(bytes.get(..4)?),
        INET6 => address(bytes.get(..16)?),
        _ => None,
    }
}

pub fn u32_at(message: &[u8], offset: usize) -> Option<u32> {
    message.get(offset..)?.first_chunk().copied().map(u32::from_ne_bytes)
}

/// A request's header of `length` bytes. `ifinfomsg`, `ifaddrmsg`, `ndmsg` and `tcmsg` all start with the family, and
/// have the device's index at byte 4.
pub fn header(length: usize, family: u8, device: u32) -> Body {
    let mut bytes = vec![0; length];
    bytes[0] = family;
    bytes[4..8].copy_from_slice(&device.to_ne_bytes());
    Body(bytes)
}

/// Requests a dump, and keeps what `parse` gives for each message. The dump is repeated if the kernel's state changed
/// while it was read.
pub fn collect<T>(
    netlink: &mut Netlink,
    kind: u16,
    request: &Body,
    mut parse: impl FnMut(&[u8]) -> Option<T>,
) -> io::Result<Vec<T>> {
    for _ in 0..ATTEMPTS {
        let mut found = Vec::new();
        match netlink.dump(kind, request, |message| found.extend(parse(message))) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            result => return result.map(|()| found),
        }
    }
    Err(io::ErrorKind::Interrupted.into())
}

/// None if the kernel answers with one of the errnos that mean "there is none".
pub fn optional<T>(result: io::Result<T>, absent: &[i32]) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.raw_os_error().is_some_and(|errno| absent.contains(&errno)) => Ok(None),
        result => result.map(Some),
    }
}

pub fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the kernel's answer lacks a field")
}
