//! A Kubernetes NetworkPolicy, as the API has it.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Private, Protocol};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApiPolicy {
    /// A selector is a list of tests that must all hold, so an empty one selects everything.
    pub pods: Vec<LabelTest>,
    /// None if the policy does not apply to that direction. Empty if it applies, and allows nothing.
    pub ingress: Option<Vec<PolicyRule>>,
    pub egress: Option<Vec<PolicyRule>>,
}

/// It allows each of its peers on each of its ports. An empty list stands for all.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyRule {
    pub peers: Vec<PolicyPeer>,
    pub ports: Vec<PolicyPort>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PolicyPeer {
    /// Without `namespaces`, the pods are those in the policy's own.
    Pods {
        namespaces: Option<Vec<LabelTest>>,
        pods: Vec<LabelTest>,
    },
    Block {
        network: IpNet,
        except: Vec<IpNet>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PolicyPort {
    Any {
        protocol: Protocol,
    },
    Range {
        protocol: Protocol,
        first: u16,
        last: u16,
    },
    /// The name of a container's port.
    Named {
        protocol: Protocol,
        name: Private,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LabelTest {
    pub key: Private,
    /// The label must have one of these values. If there is none, it must only exist.
    pub values: Vec<Private>,
    pub negated: bool,
}
