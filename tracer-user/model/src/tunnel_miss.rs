//! The IPsec policy or the tunnel's peer that came nearest to taking a packet.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Endpoint, IpsecWay, Mac, Protocol};

/// An xfrm policy that would have decided otherwise about a packet, but for one of its selectors.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IpsecMiss {
    pub way: IpsecWay,
    pub source: IpNet,
    pub destination: IpNet,
    /// False for a policy that lets packets pass in the clear.
    pub encrypts: bool,
    pub unmet: IpsecSelector,
}

/// One of a policy's selectors, with the value that it wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum IpsecSelector {
    Source,
    Destination,
    SourcePort(u16),
    DestinationPort(u16),
    Protocol(Protocol),
    Mark { value: u32, mask: u32 },
}

/// A peer of a WireGuard device. It is known by its endpoint, so that no key is recorded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WireGuardPeer {
    pub endpoint: Option<Endpoint>,
    /// Of its allowed IPs, the network that holds the address asked about, or else comes nearest to it.
    pub allowed: IpNet,
    /// The device has no other peer.
    pub alone: bool,
}

/// An entry of a vxlan device's forwarding table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForwardingEntry {
    pub device_name: String,
    pub mac: Mac,
    pub node: IpAddr,
}

/// How near an address is to a network.
pub trait Nearness {
    /// How many of the network's leading bits the address has too. None if it is of the other family.
    fn bits_shared_with(&self, address: IpAddr) -> Option<u8>;

    /// Whether both lie in one /16, or for IPv6 one /48, as the subnets of one cluster or site do.
    fn is_near(&self, address: IpAddr) -> bool {
        self.bits_shared_with(address) >= Some(if address.is_ipv4() { 16 } else { 48 })
    }
}

impl Nearness for IpNet {
    fn bits_shared_with(&self, address: IpAddr) -> Option<u8> {
        let mut wider = std::iter::successors(Some(*self), IpNet::supernet);
        wider.find(|network| network.contains(&address)).map(|network| network.prefix_len())
    }
}
