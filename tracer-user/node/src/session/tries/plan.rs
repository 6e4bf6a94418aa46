//! What a sweep is going to try. Planning reads the node, and sends nothing.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use lasthop_model::target::Target;
use lasthop_model::{Endpoint, Protocol, Purpose, ServicePort, dns};

use crate::capture;
use crate::client;
use crate::inventory::kubernetes::{self, Cluster};
use crate::inventory::namespaces::Namespaces;

/// The one Service that every cluster has, and so the one name that its DNS must know.
const API_SERVICE: &str = "default/kubernetes";

#[derive(Clone, Debug)]
pub struct Planned {
    pub target: Target,
    /// Its own source, in place of the batch's.
    pub from: Option<String>,
    /// As `namespace/name`.
    pub service: Option<String>,
    pub purpose: Purpose,
}

#[derive(Clone, Debug)]
pub struct Sweep {
    pub tries: Vec<Planned>,
    /// The ports that are left out, because lasthop does not speak SCTP.
    pub sctp_ports: usize,
    /// Why the API's Services are missing, if it was asked for them.
    pub api_trouble: Option<String>,
}

/// Each port and each backend of every Service that the node knows, or of those in one Kubernetes namespace, and the name
/// servers of the source if that is a pod.
pub fn sweep(from: Option<&str>, namespace: Option<&str>, kubernetes: &kubernetes::Options) -> Result<Sweep> {
    capture::check_privileges()?;
    let mut namespaces = Namespaces::scan().context("cannot list network namespaces; is /proc mounted?")?;
    let etc = from.map(|from| namespaces.source(from)).transpose()?.and_then(|source| source.etc);
    let mut cluster = Cluster::new(kubernetes);
    let all = cluster.all_ports(&namespaces, namespace)?;
    let (sctp, ports): (Vec<&ServicePort>, Vec<_>) = all.iter().partition(|port| port.protocol == Protocol::SCTP);

    let mut tries = Vec::new();
    if let Some((domain, servers)) = etc.map(|etc| client::cluster_dns(Some(&etc))).transpose()?.flatten() {
        // A node whose rules name Services, and not this one, is in no whole cluster. Only an answer can be expected then.
        let has_the_api = namespace.is_some() || all.iter().any(|port| [API_SERVICE, ""].contains(&&*port.name));
        let service_at = |server: SocketAddr| all.iter().find(|port| port.address == Some(server.ip()));
        for server in servers.into_iter().filter(|&server| has_the_api || service_at(server).is_none()) {
            let target = format!("dns://{server}/kubernetes.default.{domain}").parse()?;
            let purpose = if has_the_api { Purpose::Dns } else { Purpose::Service };
            tries.push(Planned { target, from: None, service: service_at(server).and_then(name), purpose });
        }
    }
    for port in ports {
        let own = port.address.map(|address| (Endpoint { address, port: Some(port.port) }, Purpose::Service));
        for (endpoint, purpose) in own.into_iter().chain(port.backends.iter().map(|&one| (one, Purpose::Backend))) {
            let endpoint = Endpoint { port: endpoint.port.or(Some(port.port)), ..endpoint };
            tries.push(Planned { target: target(port, endpoint)?, from: None, service: name(port), purpose });
        }
    }
    Ok(Sweep { tries, sctp_ports: sctp.len(), api_trouble: cluster.api_trouble().map(str::to_owned) })
}

fn name(port: &ServicePort) -> Option<String> {
    Some(port.name.clone()).filter(|name| !name.is_empty())
}

/// A backend of a DNS Service gets a query, whatever its own port is.
fn target(port: &ServicePort, endpoint: Endpoint) -> Result<Target> {
    match (port.protocol, port.port) {
        (Protocol::UDP, dns::PORT) => format!("dns://{endpoint}/localhost").parse(),
        (Protocol::UDP, _) => format!("udp://{endpoint}").parse(),
        _ => endpoint.to_string().parse(),
    }
}
