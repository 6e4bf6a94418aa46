//! The entry of a vxlan device's forwarding table that may have been meant for a MAC which has none.

use std::io;
use std::net::IpAddr;

use rustc_hash::FxHashSet;

use super::links;
use super::netlink::Netlink;
use super::netns::Netns;
use super::rtnetlink::{address, collect, header, u32_at};
use lasthop_model::{ForwardingEntry, ForwardingMissFor, IfIndex, Mac};
use lasthop_rules::nla::Attributes;

const NDMSG: usize = 12;
const IFINFOMSG: usize = 16;

/// A neighbour's MAC and address, or a forwarding entry's MAC and node.
type Entry = (Mac, IpAddr);

/// Another vxlan device's entry for the MAC, or else the one entry of this device that is of use to no neighbour.
pub fn find(netns: &Netns, query: &ForwardingMissFor) -> io::Result<Option<ForwardingEntry>> {
    let mut netlink = netns.netlink(None)?;
    let mut unused = None;
    for link in links::all(&mut netlink)?.into_iter().filter(|link| link.kind.as_deref() == Some("vxlan")) {
        let table = forwarding_table(&mut netlink, link.index)?;
        let named = |(mac, node): Entry| ForwardingEntry { device_name: link.name.clone(), mac, node };
        if link.index == query.device {
            unused = sole_unused(&table, &neighbours(&mut netlink, link.index)?, query.mac).map(named);
        } else if let Some(&entry) = table.iter().find(|entry| entry.0 == query.mac) {
            return Ok(Some(named(entry)));
        }
    }
    Ok(unused)
}

/// An overlay's agent writes a neighbour and a forwarding entry for each node. So if just one of each lacks its partner,
/// the two may be one node's, from before and after its MAC changed.
fn sole_unused(table: &[Entry], neighbours: &[Entry], wanted: Mac) -> Option<Entry> {
    let unpaired = |these: &[Entry], those: &[Entry]| -> Vec<Entry> {
        let macs: FxHashSet<Mac> = those.iter().map(|entry| entry.0).collect();
        these.iter().filter(|entry| !macs.contains(&entry.0)).copied().collect()
    };
    let (unused, unserved) = (unpaired(table, neighbours), unpaired(neighbours, table));
    let [entry] = unused[..] else { return None };
    (!unserved.is_empty() && unserved.iter().all(|neighbour| neighbour.0 == wanted)).then_some(entry)
}

fn forwarding_table(netlink: &mut Netlink, device: IfIndex) -> io::Result<Vec<Entry>> {
    let request = header(IFINFOMSG, libc::AF_BRIDGE as u8, device.0);
    collect(netlink, libc::RTM_GETNEIGH, &request, |message| parse(message, device))
}

fn neighbours(netlink: &mut Netlink, device: IfIndex) -> io::Result<Vec<Entry>> {
    collect(netlink, libc::RTM_GETNEIGH, &header(NDMSG, 0, 0), |message| parse(message, device))
}

/// Leaves out other devices' entries, and those for a group of hosts.
fn parse(message: &[u8], device: IfIndex) -> Option<Entry> {
    let attributes = Attributes::after(message, NDMSG);
    let mac = Mac(attributes.bytes(libc::NDA_LLADDR)?.try_into().ok()?);
    let is_one_host = mac != Mac::default() && mac.0[0] & 1 == 0;
    (u32_at(message, 4)? == device.0 && is_one_host).then_some((mac, address(attributes.bytes(libc::NDA_DST)?)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_named_only_if_it_can_be_meant_for_no_other_neighbour() {
        let entry = |&number: &u8| (Mac([2, 0, 0, 0, 0, number]), IpAddr::from([192, 0, 2, number]));
        let all = |numbers: &[u8]| numbers.iter().map(entry).collect::<Vec<Entry>>();
        let found = |table, neighbours| sole_unused(&all(table), &all(neighbours), entry(&1).0);
        assert_eq!(found(&[2, 9], &[1, 2]), Some(entry(&9)));
        assert_eq!(found(&[2], &[1, 2]), None);
        assert_eq!(found(&[8, 9], &[1]), None);
        assert_eq!(found(&[9], &[1, 2]), None);
        assert_eq!(found(&[9], &[]), None);
    }
}
