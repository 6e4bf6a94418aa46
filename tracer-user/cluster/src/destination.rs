//! Where a trace is going: its Service's address, and the nodes of the backends.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Service, ServiceSpec};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use lasthop_analysis::report::Report;
use lasthop_model::target::{Target, choose_port};
use lasthop_model::{Endpoint, Protocol, ServicePort};

use crate::api::Cluster;

pub struct Destination {
    /// The target that lasthop gets on the node. A `svc/` name is replaced by its address, since the node may lack
    /// the rules in which lasthop would look it up.
    pub target: Target,
    pub cluster_ip: Option<IpAddr>,
    /// The Service whose endpoints were read, as `namespace/name`.
    service: Option<String>,
    /// The address of each ready backend, and its node if it is on one.
    pub backends: BTreeMap<IpAddr, Option<String>>,
    /// The ports that they listen on.
    ports: BTreeSet<i32>,
}

/// Parses a target, and puts a Service that is named without a namespace into `namespace`.
pub fn parse(text: &str, namespace: &str) -> Result<Target> {
    let target: Target = text.parse()?;
    match text.trim().split_once('/') {
        Some((kind, name)) if target.service().is_some() && !name.contains('/') => {
            format!("{kind}/{namespace}/{name}").parse()
        }
        _ => Ok(target),
    }
}

impl Destination {
    /// `source_namespace` is the source pod's namespace, in which its resolver looks up a name without dots.
    pub async fn find(cluster: &Cluster, target: Target, source_namespace: Option<&str>) -> Result<Self> {
        let mut this =
            Self { target, cluster_ip: None, service: None, backends: BTreeMap::new(), ports: BTreeSet::new() };
        let Some(wanted) = this.target.service().cloned() else {
            // The guess only decides where to listen first. If it is wrong or forbidden, that costs a second probe.
            if let Some(service) = guess(cluster, &this.target, source_namespace).await {
                let label = ports(&service).into_iter().find(|port| Some(port.1.port) == this.target.port());
                if let Some((label, _)) = label {
                    let _ = this.read_backends(cluster, &service, &label).await;
                }
                this.cluster_ip = ports(&service).first().and_then(|port| port.1.address);
            }
            return Ok(this);
        };
        let (namespace, name) = wanted.service.split_once('/').unwrap_or_default();
        let api = Api::<Service>::namespaced(cluster.client.clone(), namespace);
        let service = cluster.request(&format!("read Service {}", wanted.service), api.get(name)).await?;
        let all = ports(&service);
        let address = all.first().and_then(|port| port.1.address);
        let address =
            address.with_context(|| format!("Service {} has no ClusterIP; trace a pod's address", wanted.service))?;
        let port = choose_port(&wanted, all.clone())?;
        let label = all.into_iter().find(|one| one.1 == port).map(|one| one.0).unwrap_or_default();
        this.read_backends(cluster, &service, &label).await?;
        let scheme = if port.protocol == Protocol::UDP { "udp://" } else { "" };
        this.target = format!("{scheme}{}", SocketAddr::new(address, port.port)).parse()?;
        this.cluster_ip = Some(address);
        Ok(this)
    }

    async fn read_backends(&mut self, cluster: &Cluster, service: &Service, label: &str) -> Result<()> {
        let api = Api::<EndpointSlice>::namespaced(cluster.client.clone(), &service.namespace().unwrap_or_default());
        let own = ListParams::default().labels(&format!("kubernetes.io/service-name={}", service.name_any()));
        for slice in cluster.request("list the Service's endpoints", api.list(&own)).await? {
            let ports = slice.ports.iter().flatten().filter(|port| port.name.as_deref().unwrap_or_default() == label);
            let Some(port) = ports.filter_map(|port| port.port).next() else { continue };
            self.ports.insert(port);
            for endpoint in slice.endpoints {
                let ready = endpoint.conditions.is_none_or(|conditions| conditions.ready != Some(false));
                let address = endpoint.addresses.first().and_then(|address| address.parse().ok());
                self.backends.extend(address.filter(|_| ready).map(|address| (address, endpoint.node_name)));
            }
        }
        self.service = Some(format!("{}/{}", service.namespace().unwrap_or_default(), service.name_any()));
        Ok(())
    }

    pub fn nodes(&self) -> Vec<String> {
        self.backends.values().flatten().cloned().collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// A note for each address that a node chose for the Service, though the API has no ready backend there.
    pub fn unlisted_backends(&self, report: &Report) -> Vec<String> {
        let Some((service, cluster_ip)) = self.service.as_ref().zip(self.cluster_ip) else { return Vec::new() };
        let address = |to: Option<Endpoint>| to.filter(|to| to.port.is_some()).map(|to| to.address);
        let to_service = report.flows.iter().filter(|flow| address(flow.original.to()) == Some(cluster_ip));
        let chosen: BTreeSet<IpAddr> =
            to_service.filter_map(|flow| address(flow.backend.as_ref()?.parse().ok())).collect();
        let unlisted = chosen.into_iter().filter(|chosen| !self.backends.contains_key(chosen));
        let note =
            |backend| format!("the node chose {backend}, which the API does not list as a ready backend of {service}");
        unlisted.map(note).collect()
    }

    /// A filter for the probe, before and after its port is translated.
    pub fn filter(&self) -> String {
        let Some(port) = self.target.port() else { return "(icmp or icmp6)".into() };
        let backends = self.ports.first().zip(self.ports.last());
        format!(
            "(port {port}{})",
            backends.map(|(low, high)| format!(" or portrange {low}-{high}")).unwrap_or_default()
        )
    }
}

/// Each port, with its name.
fn ports(service: &Service) -> Vec<(String, ServicePort)> {
    let Some(ServiceSpec { cluster_ip, ports, .. }) = &service.spec else { return Vec::new() };
    let address = cluster_ip.as_ref().and_then(|address| address.parse().ok());
    let ports = ports.iter().flatten().filter_map(|port| {
        let protocol = match port.protocol.as_deref() {
            Some("UDP") => Protocol::UDP,
            Some("SCTP") => Protocol::SCTP,
            _ => Protocol::TCP,
        };
        let (name, number) = (service.name_any(), port.port.try_into().ok()?);
        Some((
            port.name.clone().unwrap_or_default(),
            ServicePort { name, protocol, address, port: number, backends: vec![] },
        ))
    });
    ports.collect()
}

/// The Service that has this ClusterIP, or that the cluster's DNS calls by this name.
async fn guess(cluster: &Cluster, target: &Target, source_namespace: Option<&str>) -> Option<Service> {
    if let Some(address) = target.address() {
        let with_it = ListParams::default().fields(&format!("spec.clusterIP={address}"));
        let api = Api::<Service>::all(cluster.client.clone());
        return cluster.request("list Services", api.list(&with_it)).await.ok()?.into_iter().next();
    }
    let (name, namespace) = match target.host().split('.').collect::<Vec<_>>()[..] {
        [name] => (name, source_namespace?),
        [name, namespace] | [name, namespace, "svc", ..] => (name, namespace),
        _ => return None,
    };
    cluster
        .request("read a Service", Api::<Service>::namespaced(cluster.client.clone(), namespace).get(name))
        .await
        .ok()
}
