//! Turns `svc/NAMESPACE/NAME[:PORT]` into an address.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::api::Api;
use super::proxy;
use crate::client::resolve_service;
use crate::inventory::namespaces::Namespaces;
use crate::inventory::netns::Netns;
use crate::inventory::rules::Rulesets;
use crate::inventory::source::{Source, suggestions};
use lasthop_analysis::owners::kube_proxy::ProxyRules;
use lasthop_model::target::ServiceName;
use lasthop_model::{Family, Protocol, ProxyMode, ServicePort};

const DNS_TIMEOUT: Duration = Duration::from_secs(1);

/// A Service's ports, each with its name. It looks in kube-proxy's rules first, and asks the API or DNS only for a
/// Service that the rules lack.
pub fn ports(
    wanted: &ServiceName,
    namespaces: &Namespaces,
    book: &mut Rulesets,
    source: Option<&Source>,
    mut api: Option<&mut Api>,
) -> Result<Vec<(String, ServicePort)>> {
    let name = &wanted.service;
    let of_service = |rules: &ProxyRules| -> Vec<(String, ServicePort)> {
        let ports = rules.ports.iter().filter(|port| port.name == *name);
        ports.map(|port| (rules.port_name(port).to_owned(), port.clone())).collect()
    };
    // Reading a large legacy table takes most of a trace's time, and decoding all its Services would add a third.
    let quick =
        book.legacy_rules_about(&namespaces.own(), name).filter(|rules| rules.mode == Some(ProxyMode::Iptables));
    let quick = quick.as_ref().map(of_service).unwrap_or_default();
    if quick.iter().any(|(label, port)| wanted.takes(label, port.port)) {
        return Ok(quick);
    }
    let (families, node) = namespaces.each().find_map(|netns| Some((proxy_rules_in(book, &netns)?, netns))).unzip();
    let families = families.unwrap_or_default();
    let mut names: Vec<String> = families.iter().flat_map(|rules| &rules.ports).map(|port| port.name.clone()).collect();
    let mut ports = families.iter().map(of_service).find(|ports| !ports.is_empty()).unwrap_or_default();
    let namespace = name.split('/').next().unwrap_or_default();
    let lacking = !ports.iter().any(|(label, port)| wanted.takes(label, port.port));
    if let Some(services) = api.as_mut().filter(|_| lacking).and_then(|api| api.services_in(namespace)) {
        names.extend(services.iter().map(|service| service.name.clone()));
        if let Some(service) = services.into_iter().find(|service| service.name == *name) {
            ensure!(!service.ports.is_empty(), "Service {name} has no ClusterIP; trace one of its pods' addresses");
            ports = service.ports;
        }
    }
    if !ports.is_empty() {
        return Ok(ports);
    }
    names.retain(|name| !name.is_empty());
    let rules = match families.iter().find_map(|rules| rules.mode).zip(node) {
        None => "kube-proxy has written no rules on this node".to_owned(),
        Some((ProxyMode::Ipvs, node)) => match by_dns(name, &families, &node, source) {
            Ok(ports) => return Ok(ports),
            Err(why) => format!("kube-proxy's IPVS mode keeps no names, and {why}"),
        },
        Some(_) => "kube-proxy's rules lack it".to_owned(),
    };
    let remedy = match api.as_ref().map(|api| api.trouble()) {
        None => "; give its ClusterIP, its DNS name with --from a pod, or --kubeconfig".to_owned(),
        Some(None) => ", and the API does not have it".to_owned(),
        Some(Some(trouble)) => format!(", and {trouble}; give its ClusterIP"),
    };
    bail!("cannot find Service {name}{}: {rules}{remedy}", suggestions(name, names))
}

/// Finds a Service in IPVS mode, which keeps no names. This resolves the name with the cluster's DNS, which is itself
/// one of the virtual servers, and gives the virtual servers at the resulting address.
fn by_dns(
    name: &str,
    families: &[ProxyRules],
    node: &Netns,
    source: Option<&Source>,
) -> Result<Vec<(String, ServicePort)>> {
    const DNS: u16 = 53;
    let all = || families.iter().flat_map(|rules| &rules.ports);
    // The cluster's DNS usually has the tenth address of the Service range, so take the lowest that serves DNS.
    let servers = all().filter(|port| (port.protocol, port.port) == (Protocol::UDP, DNS));
    let server = servers.filter_map(|port| port.address).min().context("it has no virtual server for DNS")?;
    let etc = source.and_then(|source| source.etc.as_deref());
    let address = node.enter(|| Ok(resolve_service(name, vec![(server, DNS).into()], etc, DNS_TIMEOUT)))?;
    let address =
        address.map_err(|_| anyhow!("the cluster's DNS at {server} gave no address for it within a second"))?;
    let ports = all().filter(|port| port.address == Some(address));
    let ports: Vec<_> = ports.map(|port| (String::new(), ServicePort { name: name.into(), ..port.clone() })).collect();
    ensure!(!ports.is_empty(), "it has no virtual server for {address}, which the cluster's DNS gives");
    Ok(ports)
}

pub(super) fn proxy_rules_in(book: &mut Rulesets, netns: &Netns) -> Option<[ProxyRules; 2]> {
    let families = [Family::Ip, Family::Ip6].map(|family| proxy::read(book, netns, family).unwrap_or_default());
    families.iter().any(|rules| rules.mode.is_some()).then_some(families)
}
