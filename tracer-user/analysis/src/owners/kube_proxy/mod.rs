//! kube-proxy, in its iptables, nftables and IPVS modes: the names of what it writes, and what each rule is for.
//!
//! `ports.rs` and `summary.rs` read a node's whole ruleset by these names. Which Service a single rule is about is
//! decoded with the rule, in [`lasthop_rules::service`], because a recording stores it there.

mod ports;
mod summary;

use std::net::IpAddr;

use lasthop_model::{Action, Lack, ProxyMode, Rule};
use lasthop_rules::service::NFT_TABLE;
pub use ports::services_at;
pub use summary::{ProxyRules, proxy_rules};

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
const SOURCE_RANGES_FIX: &str = "Add the source to the Service's loadBalancerSourceRanges, or use its ClusterIP.";

// The iptables mode.

/// In table nat, one rule for each port of each Service address that has endpoints. In table filter, one for each
/// port of a ClusterIP that has none.
const SERVICES: &str = "KUBE-SERVICES";
/// In table nat, one rule for each NodePort that has endpoints.
const NODE_PORTS: &str = "KUBE-NODEPORTS";
/// In table filter, one rule for each NodePort or external address that has no endpoints.
const EXTERNAL_SERVICES: &str = "KUBE-EXTERNAL-SERVICES";
/// How the comment of a ClusterIP's rule in [`SERVICES`] ends.
const CLUSTER_IP_COMMENT: &str = " cluster IP";
/// Where it drops what is for a load balancer and from outside its source ranges: in this mode, and in IPVS mode.
const SOURCE_RANGE_CHAINS: [&str; 2] = ["KUBE-PROXY-FIREWALL", "KUBE-SOURCE-RANGES-FIREWALL"];
/// Its other chains, by how their names begin. kubelet and kube-router also have chains that begin with `KUBE-`.
const OTHER_CHAINS: [&str; 12] = [
    "KUBE-SVC-",
    "KUBE-SVL-",
    "KUBE-SEP-",
    "KUBE-EXT-",
    "KUBE-FW-",
    "KUBE-FORWARD",
    "KUBE-MARK-MASQ",
    "KUBE-POSTROUTING",
    "KUBE-XLB-",
    SOURCE_RANGE_CHAINS[0],
    SOURCE_RANGE_CHAINS[1],
    "KUBE-LOAD-BALANCER",
];

// The nftables mode.

/// The set of all ClusterIPs.
const CLUSTER_IP_SET: &str = "cluster-ips";
/// The verdict maps by address, protocol and port: of Services with endpoints, and of those without.
const ADDRESS_MAPS: [&str; 2] = ["service-ips", "no-endpoint-services"];
/// The same for NodePorts, by protocol and port.
const NODE_PORT_MAPS: [&str; 2] = ["service-nodeports", "no-endpoint-nodeports"];
/// The chain that refuses what is for a ClusterIP and was not translated.
const CLUSTER_IP_CHECK: &str = "cluster-ips-check";
/// How the name of a Service's chain that checks source ranges begins.
const SOURCE_RANGE_CHECK: &str = "firewall-";

// The IPVS mode.

/// The dummy device that holds every Service's address.
pub const IPVS_DEVICE: &str = "kube-ipvs0";
/// This mode's chain for NodePorts. Only its name tells the two modes' iptables rules apart.
const IPVS_NODE_PORTS: &str = "KUBE-NODE-PORT";
/// The chains that refuse what is for a Service's address and for none of its ports.
const IPVS_FILTERS: [&str; 2] = ["KUBE-IPVS-FILTER", "KUBE-IPVS-OUT-FILTER"];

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

fn is_own(rule: &Rule) -> bool {
    let chain = &*rule.chain;
    rule.table == NFT_TABLE
        || [SERVICES, NODE_PORTS, EXTERNAL_SERVICES, IPVS_NODE_PORTS].contains(&chain)
        || IPVS_FILTERS.contains(&chain)
        || OTHER_CHAINS.iter().any(|start| chain.starts_with(start))
}

fn claim(matched: &Matched<'_>) -> Option<Claim> {
    let rule = matched.rule();
    // In nftables mode, a map's element names a Service without endpoints and leads to a shared chain that rejects.
    let leading = matched.earlier.first().and_then(|jump| jump.rule.service.as_ref());
    let lacking = rule.service.iter().chain(leading).find(|service| service.lacks.is_some());
    let service = lacking.or(rule.service.as_ref());
    if service.is_none() && !is_own(rule) {
        return None;
    }
    // Above 1,000 endpoints, only the first rule on a Service's way has a comment.
    let service = service.or_else(|| matched.jumps().find_map(|jump| jump.rule.service.as_ref()));
    let objects = service.map(|service| Object { kind: "Service", name: service.name.clone() }).into_iter().collect();
    let checks_source = SOURCE_RANGE_CHAINS.contains(&&*rule.chain)
        || rule.table == NFT_TABLE && rule.chain.starts_with(SOURCE_RANGE_CHECK);
    if checks_source && matched.stops() {
        return Some(outside_source_ranges(matched, objects));
    }
    let is_catch_all =
        IPVS_FILTERS.contains(&&*rule.chain) || rule.table == NFT_TABLE && rule.chain == CLUSTER_IP_CHECK;
    let (role, advice) = match service.map(|service| service.lacks) {
        Some(Some(lack @ Lack::Endpoints)) => (Role::NoEndpoints(lack), Some(NO_ENDPOINTS_FIX)),
        Some(Some(lack @ Lack::LocalEndpoints)) => (Role::NoEndpoints(lack), Some(NO_LOCAL_ENDPOINTS_FIX)),
        Some(None) if matches!(rule.action, Action::Dnat(_) | Action::Redirect) => {
            (Role::Endpoint, Some(STALE_ENDPOINT_FIX))
        }
        _ if is_catch_all => (Role::UnknownServicePort, None),
        _ => (Role::Other, None),
    };
    let commands = service.and_then(|service| commands::list_endpoints(&service.name)).into_iter().collect();
    Some(Claim { objects, role, fix: advice.map(|advice| Fix { advice, commands, change: None }), ..Claim::default() })
}

fn outside_source_ranges(matched: &Matched<'_>, objects: Vec<Object>) -> Claim {
    let service = objects.first().map_or_else(|| "the Service".to_owned(), Object::to_string);
    let reason =
        format!("{} is outside the source ranges that {service} allows at its load balancer", matched.ip().source);
    let commands = objects.iter().filter_map(|service| commands::describe_service(&service.name)).collect();
    let fix = Fix { advice: SOURCE_RANGES_FIX, commands, change: None };
    Claim { objects, reason: Some(reason), fix: Some(fix), ..Claim::default() }
}
