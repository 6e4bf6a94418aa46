//! Netfilter's families and hooks.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Device;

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
