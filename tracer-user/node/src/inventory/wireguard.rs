//! A WireGuard device's peers and their allowed IPs.
//!
//! The kernel has only one request for those, and its answer holds the device's keys as well. No attribute with a key is
//! decoded or copied here, and [`Netlink`](super::netlink::Netlink) wipes its buffer.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;

use super::generic_netlink::{self, attributes, command};
use super::netns::Netns;
use super::rtnetlink::{INET, address, address_of_family};
use lasthop_model::{Endpoint, Nearness, WireGuardPeer, WireGuardPeerFor};
use lasthop_rules::nla::Attributes;

const CMD_GET_DEVICE: u8 = 0;
const DEVICE_IFINDEX: u16 = 1;
const DEVICE_PEERS: u16 = 8;
const PEER_ENDPOINT: u16 = 4;
const PEER_ALLOWED_IPS: u16 = 9;
const PEER_PROTOCOL_VERSION: u16 = 10;
const ALLOWED_ADDRESS: u16 = 2;
const ALLOWED_LENGTH: u16 = 3;

/// The device must be one of WireGuard's, which shows that the module is loaded.
pub fn peer(netns: &Netns, query: &WireGuardPeerFor) -> io::Result<Option<WireGuardPeer>> {
    let (mut netlink, family) = generic_netlink::open(netns, "wireguard")?;
    let request = command(CMD_GET_DEVICE).u32(DEVICE_IFINDEX, query.device.0);
    let mut search = Search::default();
    netlink.dump(family, &request, |message| search.feed(attributes(message), query.address))?;
    Ok(search.result())
}

#[derive(Default)]
struct Search {
    peers: usize,
    /// That of the latest peer.
    endpoint: Option<Endpoint>,
    nearest: Option<(IpNet, Option<Endpoint>)>,
}

impl Search {
    fn feed(&mut self, device: Attributes<'_>, wanted: IpAddr) {
        let rank = |network: &IpNet| (network.contains(&wanted), network.bits_shared_with(wanted));
        for peer in list(device, DEVICE_PEERS) {
            // A peer with many allowed IPs goes on in the next message, without its other attributes.
            if peer.bytes(PEER_PROTOCOL_VERSION).is_some() {
                self.peers += 1;
                self.endpoint = peer.bytes(PEER_ENDPOINT).and_then(endpoint);
            }
            let networks = list(peer, PEER_ALLOWED_IPS).filter_map(network);
            for network in networks.filter(|network| network.addr().is_ipv4() == wanted.is_ipv4()) {
                if self.nearest.is_none_or(|(nearest, _)| rank(&network) > rank(&nearest)) {
                    self.nearest = Some((network, self.endpoint));
                }
            }
        }
    }

    fn result(self) -> Option<WireGuardPeer> {
        self.nearest.map(|(allowed, endpoint)| WireGuardPeer { endpoint, allowed, alone: self.peers == 1 })
    }
}

fn list(parent: Attributes<'_>, kind: u16) -> impl Iterator<Item = Attributes<'_>> {
    parent.nested(kind).unwrap_or_default().iter().map(|(_, item)| Attributes(item))
}

fn network(allowed: Attributes<'_>) -> Option<IpNet> {
    IpNet::new(address(allowed.bytes(ALLOWED_ADDRESS)?)?, allowed.u8(ALLOWED_LENGTH)?).ok()
}

/// From a `sockaddr_in` or a `sockaddr_in6`.
fn endpoint(socket: &[u8]) -> Option<Endpoint> {
    let &[f0, f1, p0, p1] = socket.first_chunk()?;
    let family = u16::from_ne_bytes([f0, f1]).try_into().ok()?;
    let address = address_of_family(family, socket.get(if family == INET { 4 } else { 8 }..)?)?;
    Some(Endpoint { address, port: Some(u16::from_be_bytes([p0, p1])) })
}

#[cfg(test)]
mod tests {
    use lasthop_rules::nla::Body;

    use super::*;

    /// A message with one peer. Without a `host` for its endpoint, it continues the peer before.
    fn message(host: Option<u8>, network: [u8; 4], length: u8) -> Body {
        let allowed = Body::default().bytes(ALLOWED_ADDRESS, &network).bytes(ALLOWED_LENGTH, &[length]);
        let mut peer = Body::default().nested(PEER_ALLOWED_IPS, Body::default().nested(0, allowed));
        if let Some(host) = host {
            let socket = [&u16::from(INET).to_ne_bytes()[..], &[0, 80, 192, 0, 2, host]].concat();
            peer = peer.u32(PEER_PROTOCOL_VERSION, 1).bytes(PEER_ENDPOINT, &socket);
        }
        Body::default().nested(DEVICE_PEERS, Body::default().nested(0, peer))
    }

    #[test]
    fn the_longest_network_that_holds_the_address_wins_and_else_the_nearest() {
        let messages = [
            message(Some(1), [10, 0, 0, 0], 8),
            message(Some(2), [172, 16, 1, 0], 24),
            message(None, [10, 1, 0, 0], 16),
            message(Some(3), [10, 2, 0, 0], 24),
        ];
        let found = |address: &str| {
            let mut search = Search::default();
            messages.iter().for_each(|message| search.feed(Attributes(&message.0), address.parse().unwrap()));
            search.result().map(|peer| format!("{} {} {}", peer.allowed, peer.endpoint.unwrap(), peer.alone))
        };
        assert_eq!(found("10.1.2.3").unwrap(), "10.1.0.0/16 192.0.2.2:80 false");
        assert_eq!(found("10.2.1.1").unwrap(), "10.0.0.0/8 192.0.2.1:80 false");
        assert_eq!(found("172.16.2.1").unwrap(), "172.16.1.0/24 192.0.2.2:80 false");
        assert_eq!(found("2001:db8::1"), None);
    }
}
