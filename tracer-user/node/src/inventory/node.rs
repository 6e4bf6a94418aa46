//! Answers analysis's questions about the node, apart from those about rules.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;
use rustc_hash::FxHashMap;

use super::namespaces::Namespaces;
use super::netlink::Netlink;
use super::netns::Netns;
pub use super::procfs::has_nfqueue;
pub use super::tc::devices_with_tc;
use super::{ipsec, ipvs, links, neighbours, procfs, routes, sockets, tc};
use lasthop_model::{Answer, Holder, Holders, IfIndex, Link, Mac, NetnsId, Question};

/// `kube-ipvs0` holds every Service's address, and a recording has no use for them.
const MOST_ADDRESSES: usize = 64;

/// Every answer is read afresh, and no namespace is held between questions.
#[derive(Debug, Default)]
pub struct Node {
    /// Which namespace another one last meant by a number. It spares a search, and is checked before use.
    numbered: FxHashMap<(NetnsId, u32), NetnsId>,
}

impl Node {
    /// None if the node could not be asked, and for the questions about rules.
    pub fn answer(&mut self, namespaces: &mut Namespaces, question: &Question) -> Option<Answer> {
        self.read(namespaces, question).inspect_err(|error| log::debug!("cannot answer {question:?}: {error}")).ok()
    }

    fn read(&mut self, namespaces: &mut Namespaces, question: &Question) -> io::Result<Answer> {
        let mut open = |id| namespaces.get(id).ok_or_else(unreachable_namespace);
        Ok(match question {
            Question::NameOf(q) => Answer::NameOf(namespaces.describe(q.namespace).ok_or_else(unreachable_namespace)?),
            Question::LinkAt(q) => {
                let netns = open(q.namespace)?;
                Answer::LinkAt(self.link(namespaces, &netns, q.device)?)
            }
            Question::TunnelsIn(q) => Answer::TunnelsIn(tunnels(&mut open(q.namespace)?.netlink(None)?)?),
            Question::RouteTo(q) => Answer::RouteTo(routes::lookup(&mut open(q.namespace)?.netlink(None)?, q)?),
            Question::RoutesTo(q) => {
                Answer::RoutesTo(routes::covering(&mut open(q.namespace)?.netlink(None)?, q.destination)?)
            }
            Question::IpsecFor(q) => Answer::IpsecFor(ipsec::policies(&open(q.namespace)?, q)?),
            Question::NeighbourAt(q) => {
                Answer::NeighbourAt(neighbours::neighbour(&mut open(q.namespace)?.netlink(None)?, q.device, q.address)?)
            }
            Question::HoldersOf(q) => {
                Answer::HoldersOf(holders(namespaces, |netlink| with_address(netlink, q.address))?)
            }
            Question::HoldersOfMac(q) => Answer::HoldersOfMac(holders(namespaces, |netlink| with_mac(netlink, q.mac))?),
            Question::PeersOf(q) => {
                Answer::PeersOf(neighbours::peers(&mut open(q.namespace)?.netlink(None)?, q.device, q.mac)?)
            }
            Question::ListenersOn(q) => {
                Answer::ListenersOn(sockets::listeners(&open(q.namespace)?, q.protocol, q.port)?)
            }
            Question::VirtualServerAt(q) => {
                Answer::VirtualServerAt(ipvs::virtual_server(&open(q.namespace)?, q.protocol, q.endpoint)?)
            }
            Question::Sysctl(q) => Answer::Sysctl(procfs::sysctl(&open(q.namespace)?, &q.path)?),
            Question::TcFiltersOn(q) => Answer::TcFiltersOn(tc::filters(&open(q.namespace)?, q.device)?),
            _ => return Err(io::ErrorKind::Unsupported.into()),
        })
    }

    fn link(&mut self, namespaces: &mut Namespaces, netns: &Netns, device: IfIndex) -> io::Result<Option<Link>> {
        let mut netlink = netns.netlink(None)?;
        let Some(described) = links::one(&mut netlink, device)? else { return Ok(None) };
        let [peer, parent] = [described.peer, described.parent].map(|other| match other? {
            (index, Some(number)) => Some((self.numbered(namespaces, &mut netlink, netns.id(), number)?, index)),
            (index, None) => Some((netns.id(), index)),
        });
        let addresses = addresses_of(&links::addresses(&mut netlink)?, device);
        Ok(Some(Link { addresses, peer, parent, xdp: described.xdp.map(tc::program_name), ..described.link }))
    }

    /// The namespace that `netlink`'s own, which is `from`, calls `number`.
    fn numbered(
        &mut self,
        namespaces: &mut Namespaces,
        netlink: &mut Netlink,
        from: NetnsId,
        number: u32,
    ) -> Option<NetnsId> {
        let mut is_it = |other: &Netns| links::number_of(netlink, other) == Some(number);
        let remembered = self.numbered.get(&(from, number)).and_then(|&id| namespaces.get(id));
        let found = remembered.filter(&mut is_it).or_else(|| {
            namespaces.refresh();
            namespaces.each().find(&mut is_it)
        })?;
        self.numbered.insert((from, number), found.id());
        Some(found.id())
    }
}

fn unreachable_namespace() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "the namespace cannot be opened")
}

fn addresses_of(all: &[(IfIndex, IpNet)], device: IfIndex) -> Vec<IpNet> {
    all.iter().filter(|entry| entry.0 == device).map(|entry| entry.1).take(MOST_ADDRESSES).collect()
}

fn tunnels(netlink: &mut Netlink) -> io::Result<Vec<Link>> {
    let addresses = links::addresses(netlink)?;
    let tunnels = links::all(netlink)?.into_iter().filter(|link| link.tunnel.is_some());
    Ok(tunnels.map(|link| Link { addresses: addresses_of(&addresses, link.index), ..link }).collect())
}

/// Fails if any namespace cannot be read, since "nobody holds it" would then be a guess.
fn holders(namespaces: &mut Namespaces, find: impl Fn(&mut Netlink) -> io::Result<Vec<Link>>) -> io::Result<Holders> {
    namespaces.refresh();
    let mut holders = Holders { found: Vec::new(), searched: 0 };
    for netns in namespaces.each() {
        let holder =
            |link: Link| Holder { namespace: netns.id(), device: link.index, device_name: link.name, up: link.up };
        holders.found.extend(find(&mut netns.netlink(None)?)?.into_iter().map(holder));
        holders.searched += 1;
    }
    Ok(holders)
}

fn with_address(netlink: &mut Netlink, address: IpAddr) -> io::Result<Vec<Link>> {
    let mut found = Vec::new();
    for (device, _) in links::addresses(netlink)?.into_iter().filter(|entry| entry.1.addr() == address) {
        found.extend(links::one(netlink, device)?.map(|described| described.link));
    }
    found.dedup();
    Ok(found)
}

fn with_mac(netlink: &mut Netlink, mac: Mac) -> io::Result<Vec<Link>> {
    Ok(links::all(netlink)?.into_iter().filter(|link| link.mac == Some(mac)).collect())
}
