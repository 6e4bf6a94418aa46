//! What the kernel reported.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Endpoint, FlowId, Headers, Hook, HookVisit, IfIndex, NetnsId, NextHop, PacketId, PacketState, Protocol, RouteKind,
    RuleMatch, SocketId,
};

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
