//! What the kernel reported.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Endpoint, FlowId, Headers, IfIndex, NetnsId, PacketId, Protocol, RuleMatch, SocketId};

/// One packet, seen at one place.
///
/// Sightings of one packet are in the order in which they happened. What is equal between sightings is shared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    /// Nanoseconds since the recording began.
    pub time: u64,
    pub flow: FlowId,
    pub packet: PacketId,
    pub direction: Direction,
    pub namespace: NetnsId,
    pub device: Option<Arc<Device>>,
    pub stage: Stage,
    pub headers: Arc<Headers>,
    pub state: Arc<PacketState>,
}

impl Sighting {
    pub fn rule(&self) -> Option<&Arc<RuleMatch>> {
        if let Stage::Rule(rule) = &self.stage { Some(rule) } else { None }
    }

    pub fn discard(&self) -> Option<&Arc<Discard>> {
        if let Stage::Dropped(discard) = &self.stage { Some(discard) } else { None }
    }

    /// Whether a packet that this namespace has just made can be seen first here.
    pub fn is_local_output(&self) -> bool {
        match &self.stage {
            Stage::Hook(visit) => visit.hook == Hook::Output && visit.is_ip(),
            stage => *stage == Stage::Output,
        }
    }

    /// The route by which the packet is about to leave. It has lost that by the time it reaches a device.
    pub fn departure(&self) -> Option<&NextHop> {
        let leaving = match &self.stage {
            Stage::Hook(visit) => visit.is_ip() && visit.hook == Hook::Postrouting,
            stage => matches!(stage, Stage::Output | Stage::Neighbour),
        };
        self.state.route.as_ref().filter(|route| leaving && route.kind == RouteKind::Unicast)
    }

    /// Whether the outermost header has been handed to its protocol.
    pub fn is_delivery(&self) -> bool {
        matches!(self.stage, Stage::Local | Stage::Socket(_) | Stage::HookPassed(Hook::Input))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    /// From the side that opened the flow.
    Request,
    Reply,
}

impl Direction {
    pub fn is_reply(self) -> bool {
        self == Self::Reply
    }

    pub fn opposite(self) -> Self {
        match self {
            Self::Request => Self::Reply,
            Self::Reply => Self::Request,
        }
    }
}

/// A device as the kernel held it when the packet passed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Device {
    pub index: IfIndex,
    pub name: String,
    /// As `ip -d link` names it: `veth`, `bridge`, `vxlan`; also `loopback`. A real card has none.
    pub kind: Option<String>,
    pub mtu: u32,
}

impl Device {
    /// Whether it is a real card, or a tunnel program's device.
    pub fn leads_away(&self) -> bool {
        self.kind.is_none() || self.is("tun")
    }

    pub fn is(&self, kind: &str) -> bool {
        self.kind.as_deref() == Some(kind)
    }
}

/// What the kernel keeps beside a packet's bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct PacketState {
    /// A hash of what NAT and tunnels leave alone. Equal in copies of a packet, also on another node.
    pub fingerprint: u32,
    pub mark: u32,
    /// The size of the segments that it will be cut into, or 0.
    pub segment_size: u16,
    pub conntrack: Option<Conntrack>,
    pub route: Option<NextHop>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ConntrackState {
    New,
    Established,
    Related,
    Untracked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Conntrack {
    pub state: ConntrackState,
    pub reply: bool,
    /// The entry's `IPS_*` bits.
    pub status: u32,
}

impl Conntrack {
    pub const CONFIRMED: u32 = 1 << 3;
    pub const SRC_NAT: u32 = 1 << 4;
    pub const DST_NAT: u32 = 1 << 5;
    pub const SRC_NAT_DONE: u32 = 1 << 7;
    pub const DST_NAT_DONE: u32 = 1 << 8;

    /// The entry as the rules of the hook that made or found it saw it, given how it is after that hook.
    #[must_use]
    pub fn as_on_arrival(self) -> Self {
        let set_by_nat = Self::SRC_NAT | Self::DST_NAT | Self::SRC_NAT_DONE | Self::DST_NAT_DONE;
        if self.has(Self::CONFIRMED) { self } else { Self { status: self.status & !set_by_nat, ..self } }
    }

    pub fn has(&self, bit: u32) -> bool {
        self.status & bit != 0
    }
}

/// The route that the kernel attached to a packet.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct NextHop {
    pub kind: RouteKind,
    pub device: IfIndex,
    pub device_name: String,
    pub gateway: Option<IpAddr>,
    /// The errno of a route that leads nowhere, else 0.
    pub error: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RouteKind {
    Unicast,
    Local,
    Broadcast,
    Multicast,
    Blackhole,
    Unreachable,
    Prohibit,
    Other,
}

impl RouteKind {
    /// Its name, if it leads nowhere.
    pub fn dead_end(self) -> Option<&'static str> {
        match self {
            Self::Blackhole => Some("blackhole"),
            Self::Unreachable => Some("unreachable"),
            Self::Prohibit => Some("prohibit"),
            _ => None,
        }
    }

    /// From the kernel's `RTN_*` number.
    pub fn from_kernel(number: u8) -> Self {
        match number {
            1 => Self::Unicast,
            2 => Self::Local,
            3 => Self::Broadcast,
            5 => Self::Multicast,
            6 => Self::Blackhole,
            7 => Self::Unreachable,
            8 => Self::Prohibit,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Hook {
    Prerouting,
    Input,
    Forward,
    Output,
    Postrouting,
    Ingress,
    Egress,
}

impl fmt::Display for Hook {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Prerouting => "PREROUTING",
            Self::Input => "INPUT",
            Self::Forward => "FORWARD",
            Self::Output => "OUTPUT",
            Self::Postrouting => "POSTROUTING",
            Self::Ingress => "INGRESS",
            Self::Egress => "EGRESS",
        })
    }
}

/// A netfilter family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Family {
    Ip,
    Ip6,
    Inet,
    Bridge,
    Netdev,
    Arp,
}

impl Family {
    const NUMBERS: [(Self, u8); 6] =
        [(Self::Inet, 1), (Self::Ip, 2), (Self::Arp, 3), (Self::Netdev, 5), (Self::Bridge, 7), (Self::Ip6, 10)];

    /// From the kernel's `NFPROTO_*` number.
    pub fn from_kernel(number: u8) -> Option<Self> {
        Self::NUMBERS.iter().find(|row| row.1 == number).map(|row| row.0)
    }

    pub fn to_kernel(self) -> u8 {
        Self::NUMBERS.iter().find(|row| row.0 == self).map_or(0, |row| row.1)
    }

    /// The hook that this family calls `number`.
    pub fn hook(self, number: u8) -> Option<Hook> {
        use Hook::{Egress, Forward, Ingress, Input, Output, Postrouting, Prerouting};
        let hooks: &[Hook] = match self {
            Self::Netdev => &[Ingress, Egress],
            Self::Arp => &[Input, Output, Forward],
            _ => &[Prerouting, Input, Forward, Output, Postrouting, Ingress],
        };
        hooks.get(usize::from(number)).copied()
    }
}

impl fmt::Display for Family {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Ip => "ip",
            Self::Ip6 => "ip6",
            Self::Inet => "inet",
            Self::Bridge => "bridge",
            Self::Netdev => "netdev",
            Self::Arp => "arp",
        })
    }
}

/// A packet's arrival at a netfilter hook.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HookVisit {
    pub family: Family,
    pub hook: Hook,
    pub input: Option<Arc<Device>>,
    pub output: Option<Arc<Device>>,
}

impl HookVisit {
    /// Whether the hook is IPv4's or IPv6's own, not a bridge's or a device's.
    pub fn is_ip(&self) -> bool {
        matches!(self.family, Family::Ip | Family::Ip6)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum IpvsStep {
    /// A virtual server is choosing a backend for a new connection.
    Schedule,
    /// It found none.
    NoBackend,
    Nat,
    Direct,
    Tunnel,
}

/// Why and where the kernel discarded a packet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Discard {
    /// The kernel's name without its prefix, such as `NETFILTER_DROP`. None if the kernel gave no reason.
    pub reason: Option<String>,
    /// The kernel function that freed it.
    pub function: Option<String>,
}

impl Discard {
    /// Whether its reason is one of these. A kernel that gives none is judged by the function instead.
    pub fn is(&self, reasons: &[&str], functions: &[&str]) -> bool {
        match &self.reason {
            Some(reason) => reasons.contains(&reason.as_str()),
            None => self.is_in(functions),
        }
    }

    pub fn is_in(&self, functions: &[&str]) -> bool {
        self.function.as_deref().is_some_and(|function| functions.contains(&function))
    }

    pub fn is_by_netfilter(&self) -> bool {
        self.is(&["NETFILTER_DROP"], &["nf_hook_slow", "nft_do_chain", "nf_reinject", "nfqnl_reinject"])
    }

    /// A socket or a sniffer let go of a packet that it had taken, which is no loss.
    pub fn is_routine(&self) -> bool {
        let functions = [
            "skb_queue_purge",
            "skb_queue_purge_reason",
            "__skb_queue_purge",
            "inet_sock_destruct",
            "udp_destruct_sock",
            "udp_destruct_common",
            "sk_stream_kill_queues",
            "packet_rcv",
            "packet_rcv_spkt",
            "tpacket_rcv",
        ];
        self.is(&["QUEUE_PURGE", "PACKET_SOCK_ERROR"], &functions)
    }
}

/// The socket that took a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Receiver {
    pub listening: bool,
    /// Of a listener: connections that wait for `accept`, and how many may.
    pub backlog: u32,
    pub max_backlog: u32,
}

/// The place in the kernel at which a packet was seen.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// A traced process's socket sent it, and it opened the flow.
    Opened(SocketId),
    Hook(Arc<HookVisit>),
    /// Every rule of the hook let it pass.
    HookPassed(Hook),
    Rule(Arc<RuleMatch>),
    /// Conntrack is about to insert the packet's new entry.
    Confirm,
    Ipvs(IpvsStep),
    /// Routed, and on its way to POSTROUTING.
    Output,
    /// It waits for the next hop's link address.
    Neighbour,
    /// About to meet the device's egress tc programs and filters.
    TcEgress,
    /// Past the device's ingress tc programs and filters.
    TcIngress,
    /// Handed to a device's queue; `tc` if it has passed tc programs or filters there.
    Queue {
        tc: bool,
    },
    /// Handed to a device's driver.
    Transmit,
    /// Taken from a device; `tc` if tc programs or filters come next.
    Receive {
        tc: bool,
    },
    /// Open vSwitch had no flow for it, and passed it to user space.
    Upcall,
    /// Handed to its transport protocol.
    Local,
    Socket(Receiver),
    Dropped(Arc<Discard>),
    /// Freed by code that was done with it, which does not prove delivery.
    Consumed,
    /// The flow is busy: from this packet on, some are followed but reported only if they are dropped.
    Unreported,
}

/// A traced process's `connect`, or a send to an address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// Nanoseconds since the recording began.
    pub time: u64,
    pub socket: SocketId,
    pub namespace: NetnsId,
    pub process: String,
    pub protocol: Protocol,
    pub destination: Endpoint,
    /// A `connect`, not a send.
    pub connect: bool,
    /// None as the call begins; it is reported again, with its errno, if it fails.
    pub error: Option<i32>,
}

impl Call {
    /// Whether a socket program sent the call's packet elsewhere. An unspecified address means loopback anyway.
    pub fn was_redirected_to(&self, actual: Endpoint) -> bool {
        let named = self.destination;
        self.connect
            && named != actual
            && !named.address.is_unspecified()
            && named.port.is_some() == actual.port.is_some()
    }
}
