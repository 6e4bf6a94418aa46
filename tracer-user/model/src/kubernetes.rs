//! What the node, and the API if it can be asked, know about Kubernetes.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::ServicePort;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProxyMode {
    Iptables,
    Nftables,
    Ipvs,
}

impl fmt::Display for ProxyMode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Iptables => "iptables",
            Self::Nftables => "nftables",
            Self::Ipvs => "IPVS",
        })
    }
}

/// What kube-proxy has written in one namespace, for one address family.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proxy {
    /// None if it has written nothing.
    pub mode: Option<ProxyMode>,
    /// How many ClusterIPs its rules have.
    pub cluster_ips: u32,
    /// The smallest network that holds all those ClusterIPs, and so lies within the cluster's Service range.
    pub service_range: Option<IpNet>,
    /// Its `--cluster-cidr`.
    pub pod_network: Option<IpNet>,
    /// The ClusterIP of `default/kubernetes`.
    pub api_address: Option<IpAddr>,
    /// The ports of the address that was asked about, if that is a ClusterIP. IPVS leaves their names empty.
    pub ports: Vec<ServicePort>,
}

/// Whether kube-proxy runs in a namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProxyProcess {
    /// `mode` is the `--proxy-mode` on its command line, if it has one.
    Running { pid: u32, mode: Option<ProxyMode> },
    /// A program runs that has kube-proxy built in, or can do its work.
    StandIn { pid: u32, program: String },
    /// `everywhere` is false if lasthop sees only its own container's processes.
    Absent { everywhere: bool },
}

/// A reason, from outside the node's rules, to take an address for a Service's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ServiceHint {
    /// The address is in a network that `--service-cidr` gave.
    Range { network: IpNet },
    /// The address is the `KUBERNETES_SERVICE_HOST` of a traced process, or else of one in the `--from` namespace.
    Environment { traced: bool },
}

/// A Service as the API has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApiService {
    /// `namespace/name`.
    pub name: String,
    /// Each port's backends are its ready endpoints.
    pub ports: Vec<ServicePort>,
    /// A traffic policy or topology hints let a node use only some endpoints.
    pub selective: bool,
}

/// Evidence that a pod network is reached through a tunnel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Overlay {
    /// flannel's `subnet.env`: the cluster's pods, this node's, and their MTU.
    Flannel { network: IpNet, subnet: Option<IpNet>, pod_mtu: Option<u32> },
    /// The CNI configuration names flannel, which has written no `subnet.env`.
    FlannelUnstarted { network: IpNet },
    /// A tunnel device has an address in the pod network, or a route to a part of it.
    Tunnel { network: IpNet, device_name: String, up: bool, route: Option<IpNet> },
}
