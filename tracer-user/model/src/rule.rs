//! Netfilter rules as they are recorded: their table, chain and position, and their text.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Conntrack, Endpoint, Family, HookVisit, Ip, NetnsId, Protocol, Sighting};

/// A rule engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    IptablesNft,
    IptablesLegacy,
    Nftables,
}

impl fmt::Display for Backend {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::IptablesNft => "iptables-nft",
            Self::IptablesLegacy => "iptables-legacy",
            Self::Nftables => "nftables",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    /// The kernel reported it.
    Observed,
    /// lasthop worked it out from the node's state.
    Inferred,
}

/// What a rule does to a packet that it matches.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Accept,
    Drop,
    Reject,
    Return,
    Jump(String),
    Goto(String),
    /// With the new destination, if the rule names exactly one.
    Dnat(Option<Endpoint>),
    Redirect,
    Snat,
    Masquerade,
    Queue,
    /// Sets the packet's mark, and goes on.
    Mark,
    /// Counts, logs or changes something else, and goes on.
    Continue,
    /// A verdict map, or a target that lasthop does not know.
    Other,
}

/// A rule, or the policy of a base chain.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Rule {
    pub backend: Backend,
    pub family: Family,
    pub table: String,
    pub chain: String,
    /// From 1 within the chain. None for a policy, and for a rule that could not be read.
    pub position: Option<u32>,
    /// As `iptables-save` prints it after `-A CHAIN`, or as `nft list` does. A policy is `policy DROP`.
    pub text: String,
    pub action: Action,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub policy: bool,
    /// Some match or expression is shown by its name only.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
    /// Why `text` is not the rule's own: the ruleset changed meanwhile, or cannot be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unread: Option<String>,
    /// What kube-proxy's comment, chain name or map element says about a Service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<ServiceTag>,
    /// Up to two rules before it and two after it; for a policy, the chain's last rules.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub neighbours: Vec<NeighbourRule>,
}

impl Rule {
    /// `filter FORWARD #2`, `inet wall input #3`, or `filter FORWARD, policy DROP`.
    pub fn place(&self) -> String {
        let family = if self.backend == Backend::Nftables { format!("{} ", self.family) } else { String::new() };
        let chain = format!("{family}{} {}", self.table, self.chain);
        match self.position {
            Some(position) => format!("{chain} #{position}"),
            None if self.policy => format!("{chain}, {}", self.text),
            None => chain,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct NeighbourRule {
    pub position: u32,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct ServiceTag {
    /// `namespace/name`.
    pub name: String,
    /// Set on the rule with which kube-proxy rejects or drops packets for a Service without endpoints.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lacks: Option<Lack>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Lack {
    Endpoints,
    LocalEndpoints,
}

/// A rule that one packet matched, or a policy that it met.
///
/// `rule.action` is what happened to this packet: for a verdict map, the element's verdict; and `Drop` if the
/// kernel's verdict was to drop, whatever the rule meant to do, unless it rejects.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct RuleMatch {
    #[serde(flatten)]
    pub rule: Rule,
    pub basis: Basis,
    /// Jumps and gotos between the base chain and this rule.
    pub depth: u8,
    /// The set or map element that matched, as `nft list` prints it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub element: Option<String>,
}

/// A packet at a hook, with everything that is needed to evaluate rules against it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Candidate {
    pub namespace: NetnsId,
    pub visit: Arc<HookVisit>,
    pub ip: Ip,
    pub mark: u32,
    /// None if the packet has no conntrack entry, or if that is not known.
    pub conntrack: Option<Conntrack>,
}

impl Candidate {
    pub fn new(sighting: &Sighting, visit: Arc<HookVisit>) -> Self {
        let (ip, mark, conntrack) = (sighting.headers.ip, sighting.state.mark, sighting.state.conntrack);
        Self { namespace: sighting.namespace, visit, ip, mark, conntrack }
    }
}

/// A rule that would have accepted or translated a packet, if one of its conditions had not failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NearMiss {
    pub rule: RuleMatch,
    /// The condition that failed, with the packet's value: `source 192.0.2.7 is not in set friends`.
    pub failed: String,
}

impl NearMiss {
    pub fn sentence(&self) -> String {
        format!("nearest miss (inferred): {} ({}), but {}", self.rule.rule.place(), self.rule.rule.text, self.failed)
    }
}

/// One port of a Service, as kube-proxy's rules have it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ServicePort {
    /// `namespace/name`.
    pub name: String,
    pub protocol: Protocol,
    /// None for a NodePort.
    pub address: Option<IpAddr>,
    pub port: u16,
    pub backends: Vec<Endpoint>,
}
