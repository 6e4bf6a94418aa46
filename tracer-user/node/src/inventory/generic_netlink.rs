//! Generic netlink, by which IPVS and WireGuard are asked.

use std::io;

use super::netlink::Netlink;
use super::netns::Netns;
use super::rtnetlink::malformed;
use lasthop_rules::nla::{Attributes, Body};

const GENLMSGHDR: usize = 4;

/// A socket, and the number of the family with this name. Asking for a family loads its module, so the caller must
/// know that it is loaded already.
pub fn open(netns: &Netns, family: &str) -> io::Result<(Netlink, u16)> {
    let mut netlink = netns.netlink(Some(rustix::net::netlink::GENERIC))?;
    let by_name = command(libc::CTRL_CMD_GETFAMILY as u8).text(libc::CTRL_ATTR_FAMILY_NAME as u16, family);
    let answer = netlink.get(libc::GENL_ID_CTRL as u16, &by_name)?;
    let number = attributes(&answer).u16(libc::CTRL_ATTR_FAMILY_ID as u16).ok_or_else(malformed)?;
    Ok((netlink, number))
}

pub fn command(number: u8) -> Body {
    Body::new(&[number, 1, 0, 0])
}

pub fn attributes(message: &[u8]) -> Attributes<'_> {
    Attributes::after(message, GENLMSGHDR)
}
