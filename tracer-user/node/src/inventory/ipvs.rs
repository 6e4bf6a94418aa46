//! IPVS's virtual servers, and its timeout.

use std::io;
use std::path::Path;

use super::generic_netlink::{self, attributes, command};
use super::netlink::Netlink;
use super::netns::Netns;
use super::rtnetlink::{address_of_family, collect, family, malformed, octets, optional, u32_at};
use lasthop_model::{Endpoint, Protocol, RealServer, VirtualServer};
use lasthop_rules::nla::{Attributes, Body};

const CMD_GET_SERVICE: u8 = 4;
const CMD_GET_DEST: u8 = 8;
const CMD_GET_CONFIG: u8 = 13;
const CMD_ATTR_SERVICE: u16 = 1;
const CMD_ATTR_DEST: u16 = 2;
const CMD_ATTR_TIMEOUT_TCP: u16 = 4;
const SVC_ATTR_AF: u16 = 1;
const SVC_ATTR_PROTOCOL: u16 = 2;
const SVC_ATTR_ADDR: u16 = 3;
const SVC_ATTR_PORT: u16 = 4;
const SVC_ATTR_SCHED_NAME: u16 = 6;
const SVC_ATTR_FLAGS: u16 = 7;
const SVC_ATTR_TIMEOUT: u16 = 8;
const SVC_F_PERSISTENT: u32 = 1;
const DEST_ATTR_ADDR: u16 = 1;
const DEST_ATTR_PORT: u16 = 2;
const DEST_ATTR_WEIGHT: u16 = 4;
const DEST_ATTR_ADDR_FAMILY: u16 = 11;

/// A virtual server that exists, and the means to ask more about it.
struct Found {
    netlink: Netlink,
    /// IPVS's generic netlink family.
    ipvs: u16,
    /// The attributes that select it.
    key: Body,
    answer: Vec<u8>,
}

impl Found {
    fn attributes(&self) -> io::Result<Attributes<'_>> {
        attributes(&self.answer).nested(CMD_ATTR_SERVICE).ok_or_else(malformed)
    }
}

pub fn virtual_server(netns: &Netns, protocol: Protocol, endpoint: Endpoint) -> io::Result<Option<VirtualServer>> {
    let Some(mut found) = find(netns, protocol, endpoint)? else { return Ok(None) };
    let scheduler = found.attributes()?.text(SVC_ATTR_SCHED_NAME).ok_or_else(malformed)?;
    let request = command(CMD_GET_DEST).nested(CMD_ATTR_SERVICE, found.key);
    let mut backends = collect(&mut found.netlink, found.ipvs, &request, real_server)?;
    backends.sort_by_key(|backend| backend.endpoint);
    Ok(Some(VirtualServer { scheduler, backends }))
}

/// For how many seconds a virtual server keeps a client on one real server. None if it does not.
pub fn persistence(netns: &Netns, protocol: Protocol, endpoint: Endpoint) -> io::Result<Option<u32>> {
    let Some(found) = find(netns, protocol, endpoint)? else { return Ok(None) };
    let service = found.attributes()?;
    // The flags are followed by a mask.
    let flags = service.bytes(SVC_ATTR_FLAGS).and_then(|bytes| u32_at(bytes, 0)).ok_or_else(malformed)?;
    Ok(service.u32(SVC_ATTR_TIMEOUT).filter(|_| flags & SVC_F_PERSISTENT != 0))
}

/// After how many idle seconds an established TCP connection is forgotten.
pub fn tcp_timeout(netns: &Netns) -> io::Result<u32> {
    let (mut netlink, ipvs) = open(netns)?.ok_or(io::ErrorKind::NotFound)?;
    attributes(&netlink.get(ipvs, &command(CMD_GET_CONFIG))?).u32(CMD_ATTR_TIMEOUT_TCP).ok_or_else(malformed)
}

fn find(netns: &Netns, protocol: Protocol, endpoint: Endpoint) -> io::Result<Option<Found>> {
    let Some(port) = endpoint.port else { return Ok(None) };
    let Some((mut netlink, ipvs)) = open(netns)? else { return Ok(None) };
    let mut address = octets(endpoint.address);
    address.resize(16, 0);
    let key = Body::default()
        .bytes(SVC_ATTR_AF, &u16::from(family(endpoint.address)).to_ne_bytes())
        .bytes(SVC_ATTR_PROTOCOL, &u16::from(protocol.0).to_ne_bytes())
        .bytes(SVC_ATTR_ADDR, &address)
        .bytes(SVC_ATTR_PORT, &port.to_be_bytes());
    let request = command(CMD_GET_SERVICE).nested(CMD_ATTR_SERVICE, key.clone());
    let answer = optional(netlink.get(ipvs, &request), &[libc::ESRCH])?;
    Ok(answer.map(|answer| Found { netlink, ipvs, key, answer }))
}

/// None if the module is not loaded.
fn open(netns: &Netns) -> io::Result<Option<(Netlink, u16)>> {
    let loaded = netns.enter(|| Path::new("/proc/thread-self/net/ip_vs").try_exists())?;
    loaded.then(|| generic_netlink::open(netns, "IPVS")).transpose()
}

fn real_server(message: &[u8]) -> Option<RealServer> {
    let server = attributes(message).nested(CMD_ATTR_DEST)?;
    let family = server.u16(DEST_ATTR_ADDR_FAMILY)?.try_into().ok()?;
    let address = address_of_family(family, server.bytes(DEST_ATTR_ADDR)?)?;
    Some(RealServer {
        endpoint: Endpoint { address, port: server.be16(DEST_ATTR_PORT) },
        weight: server.u32(DEST_ATTR_WEIGHT)?,
    })
}
