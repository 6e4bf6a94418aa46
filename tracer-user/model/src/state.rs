//! A packet's metadata in the kernel: its mark, its conntrack entry and its route.

use std::fmt;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DropNote, IfIndex};

/// A packet's metadata in the kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct PacketState {
    /// A hash of the fields that NAT and tunnels do not change. All copies of a packet share it, also on other nodes.
    pub fingerprint: u32,
    pub mark: u32,
    /// The GSO segment size, or 0 if the packet will not be segmented.
    pub segment_size: u16,
    pub conntrack: Option<Conntrack>,
    pub route: Option<NextHop>,
    /// A busy watch recorded only where this packet was first and last seen, and none of the hops and rules between.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub outlined: bool,
    /// At a drop by tc.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drop_note: Option<DropNote>,
    /// The packet was seen only as it was lost. Its earlier sightings are inferred from that, and leave out much.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reconstructed: bool,
    /// Recorded under `-v`, `--tui`, `--probe` and `--stack`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub buffer: Option<Box<Buffer>>,
    /// At a drop, under `--stack`: the kernel's functions, innermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stack: Vec<String>,
}

/// More fields of the kernel's `sk_buff`, under its own names. No verdict rests on them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Buffer {
    /// Its bytes from the header that is being worked on, and how many of them are in pages.
    pub len: u32,
    pub data_len: u32,
    pub headroom: u32,
    pub tailroom: u32,
    pub priority: u32,
    pub hash: u32,
    /// The index of the device that it came in by, or 0.
    pub skb_iif: u32,
    pub vlan: Option<u16>,
    /// The kernel's `PACKET_*` and `CHECKSUM_*`.
    pub pkt_type: u8,
    pub ip_summed: u8,
}

impl fmt::Display for Buffer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |names: &[&'static str], number: u8| names.get(usize::from(number)).copied().unwrap_or("other");
        let Self { len, data_len, headroom, tailroom, priority, hash, skb_iif, vlan, pkt_type, ip_summed } = *self;
        let pkt_type = name(&["host", "broadcast", "multicast", "otherhost", "outgoing", "loopback"], pkt_type);
        let ip_summed = name(&["none", "unnecessary", "complete", "partial"], ip_summed);
        write!(out, "len={len} data_len={data_len} headroom={headroom} tailroom={tailroom} pkt_type={pkt_type} ")?;
        write!(out, "ip_summed={ip_summed} priority={priority} hash={hash:#x} skb_iif={skb_iif}")?;
        vlan.map_or(Ok(()), |id| write!(out, " vlan={id}"))
    }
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

    /// The entry as it was when the packet entered a hook, given its state after that hook.
    ///
    /// In an entry that is not yet confirmed, the NAT bits may have been set by this very hook, so they are cleared.
    #[must_use]
    pub fn as_on_arrival(self) -> Self {
        let set_by_nat = Self::SRC_NAT | Self::DST_NAT | Self::SRC_NAT_DONE | Self::DST_NAT_DONE;
        if self.has(Self::CONFIRMED) { self } else { Self { status: self.status & !set_by_nat, ..self } }
    }

    pub fn has(&self, bit: u32) -> bool {
        self.status & bit != 0
    }
}

impl fmt::Display for Conntrack {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self.state {
            ConntrackState::New if self.has(Self::CONFIRMED) => "NEW, entry exists",
            ConntrackState::New => "NEW",
            ConntrackState::Established => "ESTABLISHED",
            ConntrackState::Related => "RELATED",
            ConntrackState::Untracked => "UNTRACKED",
        })?;
        if self.reply { out.write_str(", reply") } else { Ok(()) }
    }
}

/// The route that the kernel attached to a packet.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct NextHop {
    pub kind: RouteKind,
    pub device: IfIndex,
    pub device_name: String,
    pub gateway: Option<IpAddr>,
    /// The errno with which the route refuses packets, or 0.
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
    /// The route type's name, if routes of this type discard packets.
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
