//! Network devices, with what takes more than one netlink request to learn: their addresses, peers and namespaces.

use std::net::IpAddr;
use std::os::unix::net::UnixDatagram;
use std::{fs, io};

use ipnet::IpNet;
use lasthop_model::{Device, Holder, Holders, IfIndex, Link, Mac};

use super::namespaces::Namespaces;
use super::netlink::Netlink;
use super::netns::Netns;
use super::{links, tc};

/// `kube-ipvs0` holds every Service's address, and a recording has no use for them.
const MAX_ADDRESSES: usize = 64;

/// The devices of the calling thread's namespace.
pub fn own() -> Vec<IfIndex> {
    let list = fs::read_to_string("/proc/thread-self/net/dev").unwrap_or_default();
    let Ok(socket) = UnixDatagram::unbound() else { return Vec::new() };
    let names = list.lines().filter_map(|line| Some(line.split_once(':')?.0.trim()));
    names.filter_map(|name| rustix::net::netdevice::name_to_index(&socket, name).ok().map(IfIndex)).collect()
}

/// One device, or None if the namespace has none with that index.
pub fn link(namespaces: &mut Namespaces, netns: &Netns, device: IfIndex) -> io::Result<Option<Link>> {
    let mut netlink = netns.netlink(None)?;
    let Some(described) = links::one(&mut netlink, device)? else { return Ok(None) };
    // The kernel names another namespace by its nsid, a number that has a meaning only within this namespace.
    let [peer, parent, lower] = [described.peer, described.parent, described.lower].map(|other| match other? {
        (index, Some(nsid)) => {
            namespaces.refresh();
            let found = namespaces.each().find(|other| links::number_of(&mut netlink, other) == Some(nsid))?;
            Some((found.id(), index))
        }
        (index, None) => Some((netns.id(), index)),
    });
    let addresses = addresses_of(&links::addresses(&mut netlink)?, device);
    let (xdp, xdp_id) = (described.xdp.map(tc::program_name), described.xdp);
    Ok(Some(Link { addresses, peer, parent, lower, xdp, xdp_id, ..described.link }))
}

/// The addresses by which others can know a namespace: not those of loopback, and not IPv6's link-local ones.
pub fn addresses(netns: &Netns) -> io::Result<Vec<IpAddr>> {
    let is_local =
        |address: &IpAddr| address.is_loopback() || matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local());
    let all = links::addresses(&mut netns.netlink(None)?)?.into_iter().map(|entry| entry.1.addr());
    Ok(all.filter(|address| !is_local(address)).collect())
}

/// A device as a sighting names it, or None if the namespace has none with that index.
pub fn device(netns: &Netns, index: IfIndex) -> io::Result<Option<Device>> {
    let link = links::one(&mut netns.netlink(None)?, index)?.map(|described| described.link);
    Ok(link.map(|Link { index, name, kind, mtu, .. }| Device { index, name, kind, mtu }))
}

/// A namespace's vxlan and geneve devices.
pub fn tunnels(netns: &Netns) -> io::Result<Vec<Link>> {
    let mut netlink = netns.netlink(None)?;
    let addresses = links::addresses(&mut netlink)?;
    let tunnels = links::all(&mut netlink)?.into_iter().filter(|link| link.tunnel.is_some());
    Ok(tunnels.map(|link| Link { addresses: addresses_of(&addresses, link.index), ..link }).collect())
}

/// The devices, in any namespace, that hold an address.
pub fn with_address(namespaces: &mut Namespaces, address: IpAddr) -> io::Result<Holders> {
    let mut holders = search(namespaces, |netlink| {
        let mut found = Vec::new();
        for (device, _) in links::addresses(netlink)?.into_iter().filter(|entry| entry.1.addr() == address) {
            found.extend(links::one(netlink, device)?.map(|described| described.link));
        }
        found.dedup();
        Ok(found)
    })?;
    for holder in holders.found.iter_mut().filter(|holder| holder.up && address.is_ipv6()) {
        let Some(netns) = namespaces.get(holder.namespace) else { continue };
        holder.tentative = links::tentative_on(&mut netns.netlink(None)?, address)?.contains(&holder.device);
    }
    Ok(holders)
}

/// The devices, in any namespace, that have a MAC.
pub fn with_mac(namespaces: &mut Namespaces, mac: Mac) -> io::Result<Holders> {
    search(namespaces, |netlink| Ok(links::all(netlink)?.into_iter().filter(|link| link.mac == Some(mac)).collect()))
}

/// Runs `find` in every namespace. Fails if any cannot be read, since "nobody holds it" would then be a guess.
fn search(namespaces: &mut Namespaces, find: impl Fn(&mut Netlink) -> io::Result<Vec<Link>>) -> io::Result<Holders> {
    namespaces.refresh();
    let mut holders = Holders { found: Vec::new(), searched: 0 };
    for netns in namespaces.each() {
        let holder = |link: Link| Holder {
            namespace: netns.id(),
            device: link.index,
            device_name: link.name,
            up: link.up,
            tentative: false,
        };
        holders.found.extend(find(&mut netns.netlink(None)?)?.into_iter().map(holder));
        holders.searched += 1;
    }
    Ok(holders)
}

fn addresses_of(all: &[(IfIndex, IpNet)], device: IfIndex) -> Vec<IpNet> {
    all.iter().filter(|entry| entry.0 == device).map(|entry| entry.1).take(MAX_ADDRESSES).collect()
}
