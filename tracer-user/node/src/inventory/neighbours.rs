//! Link addresses: the neighbour table, and a vxlan device's forwarding table.

use std::io;
use std::net::IpAddr;

use super::netlink::Netlink;
use super::rtnetlink::{address, collect, family, header, malformed, octets, optional, u32_at};
use lasthop_model::{IfIndex, Mac, Neighbour};
use lasthop_rules::nla::Attributes;

const NDMSG: usize = 12;
const IFINFOMSG: usize = 16;
const NDA_NH_ID: u16 = 13;
/// The names of the `NUD_*` states, in the order of their bits.
const STATES: [&str; 8] = ["INCOMPLETE", "REACHABLE", "STALE", "DELAY", "PROBE", "FAILED", "NOARP", "PERMANENT"];

pub fn neighbour(netlink: &mut Netlink, device: IfIndex, address: IpAddr) -> io::Result<Option<Neighbour>> {
    let request = header(NDMSG, family(address), device.0).bytes(libc::NDA_DST, &octets(address));
    let Some(message) = optional(netlink.get(libc::RTM_GETNEIGH, &request), &[libc::ENOENT, libc::ENODEV])? else {
        return Ok(None);
    };
    let state =
        message.get(8..).and_then(<[u8]>::first_chunk).copied().map(u16::from_ne_bytes).ok_or_else(malformed)?;
    Ok(Some(Neighbour {
        mac: mac(Attributes::after(&message, NDMSG)),
        state: STATES.get(state.trailing_zeros() as usize).copied().unwrap_or("NONE").into(),
    }))
}

/// Where a vxlan device sends a frame: to the MAC's own entries or, if it has none, to those of the all-zero MAC.
pub fn peers(netlink: &mut Netlink, device: IfIndex, wanted: Mac) -> io::Result<Vec<IpAddr>> {
    // Given an `ifinfomsg` in place of an `ndmsg`, the kernel dumps only that device's entries.
    let request = header(IFINFOMSG, libc::AF_BRIDGE as u8, device.0);
    let entries = collect(netlink, libc::RTM_GETNEIGH, &request, |message| {
        let attributes = Attributes::after(message, NDMSG);
        let mac = mac(attributes).filter(|mac| [wanted, Mac::default()].contains(mac))?;
        let peer = attributes.bytes(libc::NDA_DST).and_then(address);
        let remote = peer.is_some() || attributes.bytes(NDA_NH_ID).is_some();
        (remote && u32_at(message, 4)? == device.0).then_some((mac, peer))
    })?;
    let key = if entries.iter().any(|entry| entry.0 == wanted) { wanted } else { Mac::default() };
    let peers: Option<Vec<IpAddr>> = entries.iter().filter(|entry| entry.0 == key).map(|entry| entry.1).collect();
    peers.ok_or_else(|| io::Error::other("the entry names a group of next hops"))
}

fn mac(attributes: Attributes<'_>) -> Option<Mac> {
    attributes.bytes(libc::NDA_LLADDR)?.try_into().ok().map(Mac)
}
