//! Typed values for the fields that a report holds as text. Code decides by these, and only shows the text.

use ipnet::IpNet;
use lasthop_model::Endpoint;

use super::{Original, Outcome, Packet, Step, Verdict};
use crate::journey::{Kind, PacketType};

/// The `prefix` of [`Step::Route`] for a default route, as `ip route` prints it.
const DEFAULT_PREFIX: &str = "default";

impl Original {
    /// The source. None if the kernel never chose one.
    pub fn from(&self) -> Option<Endpoint> {
        self.source.parse().ok()
    }

    /// The destination.
    pub fn to(&self) -> Option<Endpoint> {
        self.destination.parse().ok()
    }
}

impl Verdict {
    /// Whether the network delivered the flow, but an end closed before the exchange was over. The summary says which.
    pub fn closed_early(&self) -> bool {
        self.outcome == Outcome::Delivered && self.place.packet.is_some() && self.place.hop.is_none()
    }
}

impl Packet {
    /// Whether only the two ends of its way were recorded.
    pub fn is_outlined(&self) -> bool {
        self.hops.iter().any(|hop| hop.state.outlined)
    }

    /// What `label` says, from the headers with which the packet was first seen. None if it has no hops.
    pub fn packet_type(&self) -> Option<PacketType> {
        self.hops.first().map(|hop| PacketType::of(hop.headers.own()))
    }

    pub fn kind(&self) -> Option<Kind> {
        self.packet_type().map(|packet_type| packet_type.kind)
    }
}

impl Step {
    /// The `prefix` of [`Step::Route`] for a table entry.
    pub(super) fn route_prefix(prefix: IpNet) -> String {
        if prefix.prefix_len() == 0 { DEFAULT_PREFIX.to_owned() } else { prefix.to_string() }
    }

    pub fn is_default_route(&self) -> bool {
        matches!(self, Self::Route { prefix: Some(prefix), .. } if prefix == DEFAULT_PREFIX)
    }
}
