//! Turns `svc/NAMESPACE/NAME[:PORT]` into an address.

use anyhow::{Result, bail, ensure};

use super::api::Api;
use super::proxy;
use crate::client::ServiceName;
use crate::inventory::namespaces::Namespaces;
use crate::inventory::netns::Netns;
use crate::inventory::rules::RuleBook;
use crate::inventory::source::{listed, suggestions};
use crate::model::{Family, Protocol, ProxyMode, ServicePort};
use crate::rules::ProxyRules;

/// The node's rules come first, so that the API is needed only for what they lack.
pub fn find(wanted: &ServiceName, namespaces: &Namespaces, mut api: Option<&mut Api>) -> Result<ServicePort> {
    let name = &wanted.service;
    let families = namespaces.each().find_map(|netns| written_in(&netns)).unwrap_or_default();
    let mut names: Vec<String> = families.iter().flat_map(|rules| &rules.ports).map(|port| port.name.clone()).collect();
    let of_service = |rules: &ProxyRules| -> Vec<(String, ServicePort)> {
        let ports = rules.ports.iter().filter(|port| port.name == *name);
        ports.map(|port| (rules.port_name(port).to_owned(), port.clone())).collect()
    };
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
        return choose(wanted, ports);
    }
    names.retain(|name| !name.is_empty());
    let rules = match families.iter().find_map(|rules| rules.mode) {
        None => "kube-proxy has written no rules on this node",
        Some(ProxyMode::Ipvs) => "kube-proxy's IPVS mode keeps no names",
        Some(_) => "kube-proxy's rules lack it",
    };
    let remedy = match api.as_ref().map(|api| api.trouble()) {
        None => "; give its ClusterIP, or --kubeconfig".to_owned(),
        Some(None) => ", and the API does not have it".to_owned(),
        Some(Some(trouble)) => format!(", and {trouble}; give its ClusterIP"),
    };
    bail!("cannot find Service {name}{}: {rules}{remedy}", suggestions(name, names))
}

fn written_in(netns: &Netns) -> Option<[ProxyRules; 2]> {
    let mut book = RuleBook::default();
    let families = [Family::Ip, Family::Ip6].map(|family| proxy::written(&mut book, netns, family).unwrap_or_default());
    families.iter().any(|rules| rules.mode.is_some()).then_some(families)
}

/// Of one number with both protocols, as DNS has, TCP is taken: a handshake needs no knowledge of what is spoken.
pub fn choose(wanted: &ServiceName, ports: Vec<(String, ServicePort)>) -> Result<ServicePort> {
    let describe = |(label, port): &(String, ServicePort)| format!("{} {} {label}", port.protocol, port.port);
    let (name, all) = (&wanted.service, listed(ports.iter().map(|one| describe(one).trim_end().to_owned()).collect()));
    let taken = ports.into_iter().filter(|(label, port)| wanted.takes(label, port.port));
    let mut taken: Vec<ServicePort> = taken.map(|(_, port)| port).collect();
    taken.sort_by_key(|port| port.protocol);
    let Some(first) = taken.first() else { bail!("Service {name} has no such port; it has {all}") };
    ensure!(
        taken.iter().all(|port| port.port == first.port),
        "Service {name} has the ports {all}; choose one, as in svc/{name}:{}",
        first.port
    );
    ensure!(first.protocol != Protocol::SCTP, "lasthop does not speak SCTP; trace your own client: trace -- COMMAND");
    Ok(first.clone())
}
