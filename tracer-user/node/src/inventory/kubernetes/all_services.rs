//! Lists every Service that the node knows, for a sweep.

use anyhow::{Context, Result, bail, ensure};
use lasthop_analysis::owners::kube_proxy::ProxyRules;
use lasthop_model::{Endpoint, Family, ProxyMode, ServicePort};
use rustc_hash::{FxHashMap, FxHashSet};

use super::api::Api;
use super::services::proxy_rules_in;
use crate::inventory::ipvs;
use crate::inventory::namespaces::Namespaces;
use crate::inventory::netns::Netns;
use crate::inventory::rules::Rulesets;
use crate::inventory::source::suggestions;

/// The ports of ClusterIPs, sorted by their Services' names. kube-proxy's rules are the source, since they are what a
/// packet meets. The API adds the Services that they lack, and the names that IPVS does not keep.
pub fn ports(namespaces: &Namespaces, namespace: Option<&str>, api: Option<&mut Api>) -> Result<Vec<ServicePort>> {
    let mut rules = Rulesets::default();
    let mut all = Vec::new();
    if let Some((families, node)) =
        namespaces.each().find_map(|netns| Some((proxy_rules_in(&mut rules, &netns)?, netns)))
    {
        for (family, written) in [Family::Ip, Family::Ip6].into_iter().zip(families) {
            all.extend(with_backends(written, family, &mut rules, &node)?);
        }
    }
    let remedy = match api.map(|api| api.all_ports(namespace).ok_or_else(|| api.trouble().map(str::to_owned))) {
        None => "give --kubeconfig, to take the Services from the API".to_owned(),
        Some(Err(trouble)) => trouble.unwrap_or_default(),
        Some(Ok(listed)) => {
            add_listed(&mut all, listed);
            "the API has none either".to_owned()
        }
    };
    ensure!(!all.is_empty(), "no Service was found: kube-proxy has written no rules on this node; {remedy}");
    if let Some(namespace) = namespace {
        let known: FxHashSet<&str> = all.iter().filter_map(|port| Some(port.name.split_once('/')?.0)).collect();
        if known.is_empty() {
            bail!("no Service of namespace {namespace} was found: kube-proxy's IPVS mode keeps no names; {remedy}");
        }
        let near = || suggestions(namespace, known.iter().map(|&name| name.to_owned()).collect());
        ensure!(known.contains(namespace), "this node knows no Service in namespace {namespace:?}{}", near());
        all.retain(|port| port.name.split_once('/').is_some_and(|(own, _)| own == namespace));
    }
    all.sort_by(|one, other| (&one.name, one.address, one.port).cmp(&(&other.name, other.address, other.port)));
    Ok(all)
}

fn with_backends(written: ProxyRules, family: Family, rules: &mut Rulesets, node: &Netns) -> Result<Vec<ServicePort>> {
    let key = |port: &ServicePort| (port.address, port.protocol, port.port);
    if written.mode != Some(ProxyMode::Ipvs) {
        let cluster_ports: FxHashSet<_> = written.ports.iter().map(key).collect();
        let all = rules.all_ports(node, family).context("kube-proxy's rules keep changing; try again")?;
        return Ok(all.into_iter().filter(|port| cluster_ports.contains(&key(port))).collect());
    }
    let with_real_servers = |mut port: ServicePort| {
        let endpoint =
            Endpoint { address: port.address.context("a virtual server has no address")?, port: Some(port.port) };
        let server = ipvs::virtual_server(node, port.protocol, endpoint).context("cannot list IPVS's real servers")?;
        let servers = server.into_iter().flat_map(|server| server.backends);
        port.backends = servers.filter(|server| server.weight > 0).map(|server| server.endpoint).collect();
        Ok(port)
    };
    written.ports.into_iter().map(with_real_servers).collect()
}

fn add_listed(written: &mut Vec<ServicePort>, listed: Vec<ServicePort>) {
    let key = |port: &ServicePort| (port.address, port.protocol, port.port);
    let mut listed: FxHashMap<_, ServicePort> = listed.into_iter().map(|port| (key(&port), port)).collect();
    for port in written.iter_mut() {
        port.name = listed.remove(&key(port)).map_or_else(|| std::mem::take(&mut port.name), |listed| listed.name);
    }
    written.extend(listed.into_values());
}
