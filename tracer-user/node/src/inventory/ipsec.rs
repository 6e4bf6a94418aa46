//! IPsec policies: what `ip xfrm policy` lists.

use std::{fs, io};

use ipnet::IpNet;

use super::netns::Netns;
use super::rtnetlink::{address_of_family, collect, u32_at};
use lasthop_model::{Endpoint, IpsecFor, IpsecPolicy, IpsecWay};
use lasthop_rules::nla::{Attributes, Body};

const GET_POLICY: u16 = 0x15;
/// The size of `xfrm_userpolicy_info`.
const POLICY: usize = 168;
const XFRMA_TMPL: u16 = 5;
const XFRMA_MARK: u16 = 21;
const XFRMA_IF_ID: u16 = 31;

/// For each direction (in, out, fwd), the policy that the packet matches, unless that policy lets it pass unencrypted.
pub fn policies(netns: &Netns, query: &IpsecFor) -> io::Result<Vec<IpsecPolicy>> {
    // Opening an XFRM socket would load the module. If the module is loaded, its own kernel socket is in this list.
    let sockets = netns.enter(|| fs::read_to_string("/proc/thread-self/net/netlink"))?;
    let family = libc::NETLINK_XFRM.to_string();
    if !sockets.lines().any(|line| line.split_whitespace().nth(1) == Some(&family)) {
        return Ok(Vec::new());
    }
    let mut netlink = netns.netlink(Some(rustix::net::netlink::XFRM))?;
    let mut met = collect(&mut netlink, GET_POLICY, &Body::default(), |message| parse(message, query))?;
    met.sort_by_key(|&(way, priority, _)| (way, priority));
    met.dedup_by_key(|policy| policy.0);
    Ok(met.into_iter().filter_map(|policy| policy.2).collect())
}

/// A policy's direction, priority and effect. Returns None if its selector does not match the packet.
fn parse(message: &[u8], query: &IpsecFor) -> Option<(IpsecWay, u32, Option<IpsecPolicy>)> {
    let (info, attributes) = (message.get(..POLICY)?, Attributes::after(message, POLICY));
    let family = u16::from_ne_bytes([info[40], info[41]]).try_into().ok()?;
    let side = |end: Endpoint, address: usize, length: usize, port: usize| {
        let network = IpNet::new(address_of_family(family, &info[address..])?, info[length]).ok()?;
        let [port, mask] = [port, port + 2].map(|at| u16::from_be_bytes([info[at], info[at + 1]]));
        (network.contains(&end.address) && (end.port.unwrap_or(0) ^ port) & mask == 0).then_some(network)
    };
    let (to, from) = (side(query.destination, 0, 42, 32)?, side(query.source, 16, 43, 36)?);
    let mark = attributes.bytes(XFRMA_MARK).and_then(|mark| u32_at(mark, 0).zip(u32_at(mark, 4)));
    let for_one_device = u32_at(info, 48)? != 0 || attributes.u32(XFRMA_IF_ID).is_some_and(|id| id != 0);
    let marked = mark.is_none_or(|(value, mask)| query.mark & mask == value);
    if for_one_device || !marked || ![0, query.protocol.0].contains(&info[44]) {
        return None;
    }
    let way = *[IpsecWay::In, IpsecWay::Out, IpsecWay::Forward].get(usize::from(info[160]))?;
    let (blocks, template) = (info[161] != 0, attributes.bytes(XFRMA_TMPL));
    let required = template.is_some_and(|template| template.get(50) == Some(&0));
    let policy = (blocks || required).then_some(IpsecPolicy { way, source: from, destination: to, blocks });
    Some((way, u32_at(info, 152)?, policy))
}
