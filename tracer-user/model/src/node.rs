//! The node's state, as far as a flow touched it.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Endpoint, IfIndex, Mac, NetnsId, RouteKind};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Namespace {
    /// Its pod's name, else its name under `/run/netns`, else the host's name or a process in it.
    pub name: String,
    /// A file for `nsenter --net=`.
    pub path: Option<String>,
    /// This is the namespace in which lasthop ran.
    pub own: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub index: IfIndex,
    pub name: String,
    /// As `ip -d link` names it, or `loopback`. A real card has none.
    pub kind: Option<String>,
    pub mtu: u32,
    pub mac: Option<Mac>,
    pub up: bool,
    pub carrier: bool,
    /// The device's addresses, at most 64 of them.
    pub addresses: Vec<IpNet>,
    /// The bridge or bond that it is a port of.
    pub master: Option<IfIndex>,
    /// For a bridge port: whether hairpin mode is on.
    pub hairpin: Option<bool>,
    /// A bridge port's `BR_STATE_*`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port_state: Option<u8>,
    /// An isolated bridge port, which cannot reach other isolated ports.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub isolated: bool,
    /// The other end of a veth.
    pub peer: Option<(NetnsId, IfIndex)>,
    /// The lower device of a macvlan or ipvlan device.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<(NetnsId, IfIndex)>,
    /// A VLAN device's id, and the device that it tags frames for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vlan: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lower: Option<(NetnsId, IfIndex)>,
    pub tunnel: Option<Tunnel>,
    /// The root qdisc's kind.
    pub qdisc: Option<String>,
    /// The attached XDP program's name, or its id.
    pub xdp: Option<String>,
    /// That program's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xdp_id: Option<u32>,
}

impl Link {
    pub const FORWARDING: u8 = 3;
}

/// A vxlan or geneve device's settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tunnel {
    /// None if the device accepts any VNI (`external`).
    pub vni: Option<u32>,
    pub port: u16,
    pub local: Option<IpAddr>,
    pub remote: Option<IpAddr>,
}

/// The routing table's entry for a packet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Routing {
    /// The entry may be a blackhole, unreachable or prohibit route. If a policy rule had that action, the table is 0.
    Found(Route),
    /// The lookup failed with this errno, and no blackhole, unreachable or prohibit entry explains that.
    Failed(i32),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub kind: RouteKind,
    pub prefix: IpNet,
    pub table: u32,
    pub gateway: Option<IpAddr>,
    pub device: Option<IfIndex>,
    pub device_name: Option<String>,
    /// The policy rule that chose the table, as `ip rule` prints it. None for the three default rules.
    pub rule: Option<String>,
    /// Who added it, by the number behind `proto` in `ip route`. 0 if that is not known.
    #[serde(default)]
    pub origin: u8,
}

impl Route {
    pub const MAIN: u32 = 254;
}

/// Prints the route as `ip route show table all` does.
impl fmt::Display for Route {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.kind.dead_end().or((self.kind == RouteKind::Local).then_some("local"));
        let words = [
            kind.map(str::to_owned),
            Some(if self.prefix.prefix_len() == 0 { "default".into() } else { self.prefix.to_string() }),
            self.gateway.map(|gateway| format!("via {gateway}")),
            self.device_name.as_ref().map(|name| format!("dev {name}")),
            Some(match self.table {
                Self::MAIN => "table main".into(),
                255 => "table local".into(),
                table => format!("table {table}"),
            }),
        ];
        out.write_str(&words.into_iter().flatten().collect::<Vec<String>>().join(" "))
    }
}

/// A route that covers an address, whether or not a lookup finds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Covering {
    pub route: Route,
    /// The first few policy rules that look in its table, as `ip rule` prints them.
    pub rules: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum IpsecWay {
    In,
    Forward,
    Out,
}

/// An xfrm policy that does not let a packet pass unencrypted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IpsecPolicy {
    #[serde(rename = "direction")]
    pub way: IpsecWay,
    pub source: IpNet,
    pub destination: IpNet,
    /// The policy's action is `block`, so encrypted packets do not pass either.
    pub blocks: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Neighbour {
    pub mac: Option<Mac>,
    /// As `ip neigh` prints it: `REACHABLE`, `INCOMPLETE`, `FAILED`, `PERMANENT`.
    pub state: String,
}

impl Neighbour {
    /// Whether ARP or NDP was asked, and no answer has come.
    pub fn is_unresolved(&self) -> bool {
        matches!(&*self.state, "FAILED" | "INCOMPLETE")
    }
}

/// A device that holds an address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub namespace: NetnsId,
    pub device: IfIndex,
    pub device_name: String,
    pub up: bool,
    /// The address is IPv6, and has not passed duplicate address detection, so the device does not use it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tentative: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holders {
    pub found: Vec<Holder>,
    /// How many namespaces were searched.
    pub searched: u32,
}

/// A listening TCP socket, or a bound UDP one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listener {
    pub local: Endpoint,
    /// An IPv6 socket that takes no IPv4.
    pub v6_only: bool,
    /// The only device by which it takes packets, if it is bound to one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<IfIndex>,
    /// The length of the accept queue, and the queue's limit.
    pub backlog: u32,
    pub max_backlog: u32,
}

impl Listener {
    /// Whether the socket is bound to this address, or to a wildcard that covers it.
    pub fn takes(&self, destination: IpAddr) -> bool {
        let bound = self.local.address.to_canonical();
        let family = bound.is_ipv4() == destination.is_ipv4() || (bound.is_ipv6() && !self.v6_only);
        bound == destination || (bound.is_unspecified() && family)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VirtualServer {
    pub scheduler: String,
    pub backends: Vec<RealServer>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RealServer {
    pub endpoint: Endpoint,
    pub weight: u32,
}

/// A connection or a persistence template in IPVS's table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IpvsEntry {
    pub backend: Endpoint,
    /// As `ipvsadm -Lnc` prints it: `ESTABLISHED`, `TIME_WAIT`, `UDP`.
    pub state: String,
}

/// A tc filter or program on a device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TcFilter {
    pub ingress: bool,
    /// Its kind and, for a program, its name: `matchall pref 49152`, `bpf cil_from_container`.
    pub text: String,
    /// A program's id, as `bpftool prog show id` takes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<u32>,
}
