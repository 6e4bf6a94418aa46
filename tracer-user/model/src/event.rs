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
/// Sightings of one packet are in the order in which they happened. Equal parts of different sightings share one `Arc`.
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

    /// Whether this is the start of the IP output path, where a locally generated packet first appears.
    pub fn is_local_output(&self) -> bool {
        match &self.stage {
            Stage::Hook(visit) => visit.hook == Hook::Output && visit.is_ip(),
            stage => *stage == Stage::Output,
        }
    }

    /// The unicast route by which the packet is about to leave. The kernel drops it from the skb before the device.
    pub fn departure(&self) -> Option<&NextHop> {
        let leaving = match &self.stage {
            Stage::Hook(visit) => visit.is_ip() && visit.hook == Hook::Postrouting,
            stage => matches!(stage, Stage::Output | Stage::Neighbour),
        };
        self.state.route.as_ref().filter(|route| leaving && route.kind == RouteKind::Unicast)
    }

    /// Whether the packet is being delivered locally. For a tunnel packet, that is about the outer header.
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
    /// Whether a packet sent on it leaves the kernel: it is a physical card, or a tun device that a program reads.
    pub fn leads_away(&self) -> bool {
        self.is_card() || self.is("tun")
    }

    /// Whether it is a physical card. Those for InfiniBand are the ones that have a kind.
    pub fn is_card(&self) -> bool {
        self.kind.is_none() || self.is("ipoib")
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
    /// The virtual server found no backend.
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
    #[deprecated(note = "name a `DropSite`, and use `is_at`")]
    pub fn is(&self, reasons: &[&str], functions: &[&str]) -> bool {
        match &self.reason {
            Some(reason) => reasons.contains(&reason.as_str()),
            None => self.function.as_deref().is_some_and(|function| functions.contains(&function)),
        }
    }

    #[deprecated(note = "name a `DropSite`, and use `is_at`")]
    pub fn is_in(&self, functions: &[&str]) -> bool {
        self.function.as_deref().is_some_and(|function| functions.contains(&function))
    }
}

/// The socket that took a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Receiver {
    pub listening: bool,
    /// For a listening socket: the length of its accept queue, and the queue's limit.
    pub backlog: u32,
    pub max_backlog: u32,
}

/// The place in the kernel at which a packet was seen.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// A traced process's socket sent this packet, which is the first of its flow.
    Opened(SocketId),
    Hook(Arc<HookVisit>),
    /// The packet has passed every chain on the hook.
    HookPassed(Hook),
    Rule(Arc<RuleMatch>),
    /// Conntrack is about to insert the packet's new entry.
    Confirm,
    Ipvs(IpvsStep),
    /// Routed, and on its way to POSTROUTING.
    Output,
    /// The packet is queued until ARP or NDP finds the next hop's MAC.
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
    /// Freed by `consume_skb`. That is not a drop, but it does not prove delivery either.
    Consumed,
    /// The flow has too many packets to report. From here on, some are reported only if they are dropped.
    Unreported,
    /// It entered a kernel function that `--probe` named. No verdict rests on that.
    Function(String),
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
    /// True for `connect`, and false for a send.
    pub connect: bool,
    /// None when the call begins. A call that fails is recorded a second time, with its errno.
    pub error: Option<i32>,
}

impl Call {
    /// Whether a cgroup BPF program changed the destination of this `connect` to `actual`.
    ///
    /// The kernel itself turns an unspecified address into loopback, so that does not count.
    pub fn was_redirected_to(&self, actual: Endpoint) -> bool {
        let named = self.destination;
        self.connect
            && named != actual
            && !named.address.is_unspecified()
            && named.port.is_some() == actual.port.is_some()
    }
}
