//! Turns the flows that a user names, by pod, Service, device or host name, into one filter.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use lasthop_model::target::Target;
use lasthop_model::{IfIndex, Protocol, ServicePort};
use lasthop_rules::filter::Filter;

use super::kubernetes::{self, Cluster};
use super::namespaces::Namespaces;
use super::source::suggestions;
use super::{devices, links};
use crate::client;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

/// A flow must fit each part that is given, and within a part any of its values.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// In the language of [`Filter`].
    pub words: Vec<String>,
    /// As `--from` takes them.
    pub pods: Vec<String>,
    /// `NAMESPACE/NAME[:PORT]`.
    pub services: Vec<String>,
    /// Of lasthop's own namespace.
    pub devices: Vec<String>,
    /// `VALUE[/MASK]`.
    pub marks: Vec<String>,
    /// Select a Service's flows by its backends too, for where a packet no longer shows what it was sent to.
    pub by_backends: bool,
}

impl Selection {
    /// Names are looked up now, and only now.
    pub fn filter(&self, kubernetes: &kubernetes::Options) -> Result<Filter> {
        let look_up = |name: &str| client::addresses_of(name, LOOKUP_TIMEOUT);
        let marks = any_of(self.marks.iter().map(|mark| format!("mark {mark}")))?;
        let filter = Filter::parse_with(&self.words, Some(&look_up))?.and(marks)?;
        if self.pods.is_empty() && self.services.is_empty() && self.devices.is_empty() {
            return Ok(filter);
        }
        crate::capture::check_privileges()?;
        let mut namespaces = Namespaces::scan().context("cannot list network namespaces; is /proc mounted?")?;
        let filter = filter.and(self.of_pods(&mut namespaces)?)?.and(self.of_devices(&namespaces)?)?;
        let ports = self.service_ports(&namespaces, kubernetes)?;
        let fronts = ports.iter().map(|port| endpoint(port.protocol, port.address, port.port));
        let backends = ports.iter().flat_map(|port| {
            port.backends
                .iter()
                .filter_map(|backend| Some(endpoint(port.protocol, Some(backend.address), backend.port?)))
        });
        // If the backends are too many for a filter, conntrack still shows the Service on the node that translates.
        let with_backends = || any_of(fronts.clone().chain(backends)).and_then(|all| filter.clone().and(all)).ok();
        self.by_backends.then(with_backends).flatten().map_or_else(|| filter.and(any_of(fronts)?), Ok)
    }

    fn of_pods(&self, namespaces: &mut Namespaces) -> Result<Filter> {
        let mut addresses = Vec::new();
        for pod in &self.pods {
            let pod = pod.trim().trim_start_matches("pod/").trim_start_matches("pods/");
            ensure!(!pod.is_empty(), "--pod is empty; give NAMESPACE/NAME");
            let netns = namespaces.source(pod).with_context(|| format!("--pod {pod}"))?.netns;
            ensure!(netns.id() != namespaces.own().id(), "--pod {pod} uses the node's own network; filter by its port");
            let found = devices::addresses(&netns).with_context(|| format!("cannot read the addresses of {pod}"))?;
            ensure!(!found.is_empty(), "--pod {pod} has no address yet");
            addresses.extend(found);
        }
        any_of(addresses.iter().map(|address| format!("host {address}")))
    }

    fn of_devices(&self, namespaces: &Namespaces) -> Result<Filter> {
        if self.devices.iter().any(|name| name.trim() == "any") {
            return Ok(Filter::default());
        }
        let (own, socket) = (namespaces.own(), UnixDatagram::unbound()?);
        let unknown = |name: &str| {
            let all = own.netlink(None).and_then(|mut netlink| links::all(&mut netlink)).unwrap_or_default();
            anyhow!("there is no device {name:?}{}", suggestions(name, all.into_iter().map(|link| link.name).collect()))
        };
        let indexed = self.devices.iter().map(|name| {
            let index = rustix::net::netdevice::name_to_index(&socket, name.trim()).map_err(|_| unknown(name))?;
            Ok((name.trim(), IfIndex(index)))
        });
        Filter::on_devices(own.id(), &indexed.collect::<Result<Vec<_>>>()?)
    }

    fn service_ports(&self, namespaces: &Namespaces, options: &kubernetes::Options) -> Result<Vec<ServicePort>> {
        let (mut cluster, mut ports) = (Cluster::new(options), Vec::new());
        for service in self.services.iter().map(|service| service.trim()) {
            let name = service.trim_start_matches("svc/").trim_start_matches("service/");
            let target: Target = format!("svc/{name}").parse().with_context(|| format!("--service {service}"))?;
            ports.extend(cluster.ports_of(namespaces, target.service().context("--service needs NAMESPACE/NAME")?)?);
        }
        Ok(ports)
    }
}

/// The filter for one end of a flow. A NodePort has no address.
fn endpoint(protocol: Protocol, address: Option<IpAddr>, port: u16) -> String {
    let port = if matches!(protocol, Protocol::TCP | Protocol::UDP) {
        format!("{protocol} port {port}")
    } else {
        format!("proto {}", protocol.0)
    };
    address.map_or_else(|| port.clone(), |address| format!("(host {address} and {port})"))
}

/// With no part, it takes every packet.
fn any_of(parts: impl Iterator<Item = String>) -> Result<Filter> {
    let parts: BTreeSet<String> = parts.collect();
    Filter::parse(&[Vec::from_iter(parts).join(" or ")])
}
