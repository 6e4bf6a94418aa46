//! kube-proxy, in its iptables, nftables and IPVS modes: the names of what it writes, and what each rule is for.
//!
//! `ports.rs` and `summary.rs` read a node's whole ruleset by these names. `passage.rs` reads the rules that one packet
//! matched, and `refusals.rs` says why a rule stopped it. Which Service a single rule is about is decoded with the
//! rule, in [`lasthop_rules::service`], because a recording stores it there.

mod passage;
mod ports;
mod refusals;
mod summary;

use std::net::IpAddr;

use lasthop_model::{Action, Family, ProxyMode, Rule};
use lasthop_rules::service::{NFT_TABLE, ServiceChain};
pub(crate) use passage::Passage;
pub use ports::{all_ports, ports_named, services_at};
pub use summary::{ProxyRules, legacy_rules_about, proxy_rules};

use super::{Claim, Fix, Matched, Object, Owner, Role};
use crate::diagnosis::commands;

pub(super) const OWNER: Owner = Owner { program: PROGRAM, claim, claim_route: super::routed::none };

/// The name of its process and of its container.
pub const PROGRAM: &str = "kube-proxy";

pub const NO_ENDPOINTS_FIX: &str = "Make the Service's selector match a pod, and that pod ready.";
pub const NO_LOCAL_ENDPOINTS_FIX: &str =
    "Send the traffic to a node that runs a pod of the Service, or set the traffic policy to Cluster.";
const STALE_ENDPOINT_FIX: &str =
    "If the Service's EndpointSlices no longer list this endpoint, read kube-proxy's log on this node.";

// The iptables mode.

/// In table nat, one rule for each port of each Service address that has endpoints. In table filter, one for each
/// port of a ClusterIP that has none.
const SERVICES: &str = "KUBE-SERVICES";
/// In table nat, one rule for each NodePort that has endpoints. In table filter, one for each health check port.
const NODE_PORTS: &str = "KUBE-NODEPORTS";
/// In table filter, one rule for each NodePort or external address that has no endpoints.
const EXTERNAL_SERVICES: &str = "KUBE-EXTERNAL-SERVICES";
/// How the comment of a ClusterIP's rule in [`SERVICES`] ends.
const CLUSTER_IP_COMMENT: &str = " cluster IP";
/// How the comment of a health check port's rule ends, also in IPVS mode.
const HEALTH_CHECK_COMMENT: &str = " health check node port";
/// From 1.25 on, it drops what is for a load balancer with source ranges and was not translated.
const PROXY_FIREWALL: &str = "KUBE-PROXY-FIREWALL";
/// It drops the packets that conntrack finds INVALID.
const FORWARD: &str = "KUBE-FORWARD";
/// Up to 1.24, kube-proxy refuses a packet by a jump to this chain of kubelet's, which marks it.
const MARK_DROP: &str = "KUBE-MARK-DROP";
/// In table filter, kubelet's chain that drops the marked packets. In table nat, where the IPVS mode of 1.24 checks
/// source ranges.
const FIREWALL: &str = "KUBE-FIREWALL";
/// The comment of kubelet's rule for marked packets.
const MARKED_COMMENT: &str = "kubernetes firewall for dropping marked packets";
/// Its other chains that no Service has to itself. kubelet and kube-router also have chains that begin with `KUBE-`.
const OTHER_CHAINS: [&str; 3] = ["KUBE-MARK-MASQ", "KUBE-POSTROUTING", "KUBE-LOAD-BALANCER"];

// The nftables mode.

/// The chain that looks up every new connection in the maps of Services.
const NFT_SERVICES: &str = "services";
/// The set of all ClusterIPs. 1.29 lacks it.
const CLUSTER_IP_SET: &str = "cluster-ips";
/// The verdict maps by address, protocol and port: of Services with endpoints, and of those without.
const ADDRESS_MAPS: [&str; 2] = ["service-ips", "no-endpoint-services"];
/// The same for NodePorts, by protocol and port.
const NODE_PORT_MAPS: [&str; 2] = ["service-nodeports", "no-endpoint-nodeports"];
/// The chain that refuses what is for a ClusterIP and was not translated.
const CLUSTER_IP_CHECK: &str = "cluster-ips-check";
/// The chain to which the maps of Services without endpoints lead.
const REJECT_CHAIN: &str = "reject-chain";
/// Where 1.29 checks the source ranges of all Services. Later versions have a chain for each.
const ALLOW_CHECK: &str = "firewall-allow-check";
/// From 1.37 on, the chains that reject a NodePort at a loopback address, if the node has that feature on.
const LOOPBACK_REJECTS: [&str; 3] =
    ["localhost-nodeport-reject-tcp", "localhost-nodeport-reject-udp", "localhost-nodeport-reject-sctp"];

// The IPVS mode.

/// The dummy device that holds every Service's address.
pub const IPVS_DEVICE: &str = "kube-ipvs0";
/// This mode's chain for NodePorts. Only its name tells the two modes' iptables rules apart. In table filter,
/// it accepts the health check ports.
const IPVS_NODE_PORTS: &str = "KUBE-NODE-PORT";
/// The chain that refuses what is for a Service's address and for none of its ports.
const IPVS_FILTER: &str = "KUBE-IPVS-FILTER";
/// The chain that drops what comes from outside a load balancer's source ranges.
const IPVS_SOURCE_RANGES: &str = "KUBE-SOURCE-RANGES-FIREWALL";
/// The same for the node's own packets, which have the load balancer's address as their source.
const IPVS_OUT_FILTER: &str = "KUBE-IPVS-OUT-FILTER";

/// The IPVS mode's ipset of the ports of all ClusterIPs in an address's family.
pub fn cluster_ip_ipset(address: IpAddr) -> &'static str {
    if address.is_ipv4() { "KUBE-CLUSTER-IP" } else { "KUBE-6-CLUSTER-IP" }
}

/// The table in which a mode translates Service addresses, and a command that lists it.
pub fn nat_table(mode: Option<ProxyMode>) -> (&'static str, &'static [&'static str]) {
    match mode {
        Some(ProxyMode::Nftables) => (NFT_TABLE, &["nft", "list", "ruleset"]),
        _ => ("nat", &["iptables-save", "-t", "nat"]),
    }
}

fn kind_of(rule: &Rule) -> Option<ServiceChain> {
    ServiceChain::of(&rule.table, &rule.chain)
}

fn is_in_nftables(rule: &Rule) -> bool {
    rule.table == NFT_TABLE && matches!(rule.family, Family::Ip | Family::Ip6)
}

/// Whether `chain`, in the table of `rule`, is the one that looks up every new connection among the Services.
fn is_lookup(rule: &Rule, chain: &str) -> bool {
    if is_in_nftables(rule) { chain == NFT_SERVICES } else { rule.table == "nat" && chain == SERVICES }
}

/// Whether the rule is in the chain that looks up every new connection among the Services.
pub(crate) fn looks_up_services(rule: &Rule) -> bool {
    is_lookup(rule, &rule.chain)
}

fn is_in_own_chain(rule: &Rule) -> bool {
    let shared = [SERVICES, NODE_PORTS, EXTERNAL_SERVICES, PROXY_FIREWALL, FORWARD];
    let of_ipvs = [IPVS_NODE_PORTS, IPVS_FILTER, IPVS_SOURCE_RANGES, IPVS_OUT_FILTER];
    let mut names = shared.iter().chain(&of_ipvs).chain(&OTHER_CHAINS);
    match &*rule.table {
        "nat" | "filter" => kind_of(rule).is_some() || names.any(|name| *name == rule.chain),
        _ => is_in_nftables(rule),
    }
}

fn service_object(name: &str) -> Object {
    Object { kind: "Service", name: name.to_owned() }
}

fn claim(matched: &Matched<'_>) -> Option<Claim> {
    let rule = matched.rule();
    if matched.stops() || matched.decoded.leads_to() == Some(MARK_DROP) {
        return refusals::claim(matched);
    }
    is_in_own_chain(rule).then_some(())?;
    // Above 1,000 endpoints, the rules that choose an endpoint and translate to it have no comment.
    let service = rule.service.as_ref().or_else(|| matched.jumps().find_map(|jump| jump.rule.service.as_ref()));
    let objects = service.iter().map(|service| service_object(&service.name)).collect();
    if !matches!(rule.action, Action::Dnat(_) | Action::Redirect) {
        return Some(Claim { objects, ..Claim::default() });
    }
    // It translates in an endpoint's chain, or in newer versions of the nftables mode in the chain that chooses one.
    let service = service.filter(|_| match kind_of(rule) {
        Some(ServiceChain::Endpoint) => true,
        Some(ServiceChain::Cluster | ServiceChain::Local) => is_in_nftables(rule),
        _ => false,
    })?;
    let commands = commands::list_endpoints(&service.name).into_iter().collect();
    let fix = Fix { advice: STALE_ENDPOINT_FIX, commands, change: None };
    Some(Claim { objects, role: Role::Endpoint, fix: Some(fix), ..Claim::default() })
}

/// Whether kube-proxy has this iptables chain only while it runs in that backend. The kubelet makes some others in both.
pub(crate) fn is_service_chain(chain: &str) -> bool {
    ["KUBE-SERVICES", "KUBE-FORWARD"].contains(&chain)
}
