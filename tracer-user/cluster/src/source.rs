//! Where a trace starts: what `--from` names.

use std::fmt;
use std::net::IpAddr;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::ListParams;
use lasthop_model::target::{Workload, WorkloadKind};

use crate::api::Cluster;
use crate::names::object_name;
use crate::nodes::Node;

pub struct Source {
    pub node: Node,
    /// None if the trace starts on the node itself.
    pub pod: Option<PodName>,
    /// The pod's addresses. It is empty if the source uses the node's network.
    addresses: Vec<IpAddr>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for PodName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Debug, PartialEq, Eq)]
enum Named {
    Node(String),
    Pod(PodName),
    /// Any running pod of a Deployment or the like, in this namespace.
    Workload(String, Workload),
}

/// As with kubectl, a word before the slash that names a kind is that kind, and not a namespace.
fn parse(text: &str, namespace: &str) -> Result<Named, String> {
    let lower = text.trim().to_ascii_lowercase();
    if let Some(workload) = Workload::parse(&lower).filter(|workload| workload.kind != WorkloadKind::Pod) {
        return Ok(Named::Workload(workload.namespace.clone().unwrap_or_else(|| namespace.into()), workload));
    }
    match lower.split('/').collect::<Vec<_>>()[..] {
        ["node" | "nodes" | "no", node] => Ok(Named::Node(object_name(node)?)),
        [pod] | ["pod" | "pods" | "po", pod] => {
            Ok(Named::Pod(PodName { namespace: namespace.into(), name: object_name(pod)? }))
        }
        [namespace, pod] | ["pod" | "pods" | "po", namespace, pod] => {
            Ok(Named::Pod(PodName { namespace: object_name(namespace)?, name: object_name(pod)? }))
        }
        _ => Err(format!("{text:?} has too many slashes")),
    }
}

/// A namespace may be called `deploy`, and a pod in it comes before a Deployment of that name.
async fn pod_called(cluster: &Cluster, text: &str) -> Option<PodName> {
    let Ok(Named::Pod(name)) = parse(&format!("pod/{}", text.trim()), "") else { return None };
    let api = Api::<Pod>::namespaced(cluster.client.clone(), &name.namespace);
    cluster.request(&format!("read pod {name}"), api.get_metadata(&name.name)).await.is_ok().then_some(name)
}

async fn running_pod(cluster: &Cluster, namespace: String, workload: &Workload) -> Result<PodName> {
    let (api, running) = (
        Api::<Pod>::namespaced(cluster.client.clone(), &namespace),
        ListParams::default().fields("status.phase=Running"),
    );
    let Workload { kind, name, .. } = workload;
    let pods =
        cluster.request(&format!("list the pods of {kind:?} {namespace}/{name}"), api.list_metadata(&running)).await?;
    let names =
        pods.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()).filter_map(|pod| pod.metadata.name);
    let found = names.filter(|pod| workload.has_pod(&namespace, pod)).min();
    let name = found.with_context(|| {
        format!("no pod of {kind:?} {namespace}/{name} is running; check the name and -n, or give --from a pod")
    })?;
    Ok(PodName { namespace, name })
}

impl Source {
    pub async fn find(cluster: &Cluster, text: &str) -> Result<Self> {
        let named = parse(text, &cluster.namespace);
        let name = match named.map_err(|why| anyhow!("{why}; give --from NAMESPACE/POD, deploy/NAME or node/NAME"))? {
            Named::Node(node) => {
                return Ok(Self {
                    node: Node::get(cluster, &node).await.context(node)?,
                    pod: None,
                    addresses: Vec::new(),
                });
            }
            Named::Pod(name) => name,
            Named::Workload(namespace, workload) => match pod_called(cluster, text).await {
                Some(name) => name,
                None => running_pod(cluster, namespace, &workload).await?,
            },
        };
        let api = Api::<Pod>::namespaced(cluster.client.clone(), &name.namespace);
        let pod = cluster.request(&format!("read pod {name}"), api.get(&name.name)).await?;
        let (spec, status) = (pod.spec.unwrap_or_default(), pod.status.unwrap_or_default());
        let (phase, remedy) = (status.phase.unwrap_or_default(), "give --from a running pod, or node/NAME");
        let node = spec.node_name.with_context(|| format!("pod {name} is on no node; {remedy}"))?;
        ensure!(!["Succeeded", "Failed"].contains(&&*phase), "pod {name} on {node} has ended ({phase}); {remedy}");
        let own = status.pod_ips.into_iter().flatten().filter(|_| spec.host_network != Some(true));
        let addresses = own.filter_map(|address| address.ip.parse().ok()).collect();
        Ok(Self { node: Node::get(cluster, &node).await.context(node)?, pod: Some(name), addresses })
    }

    /// A filter for the source's packets, whether or not they are masqueraded. None for a source on the node's
    /// network, whose packets may have any of the node's addresses.
    pub fn filter(&self) -> Option<String> {
        // An overlay's device has the first or second address of its node's pod network.
        let networks = self.node.pod_networks.iter().filter_map(|network| {
            ipnet::IpNet::new(network.network(), network.max_prefix_len() - 1).ok().map(|pair| format!("net {pair}"))
        });
        let hosts = self.addresses.iter().chain(&self.node.addresses).map(|address| format!("host {address}"));
        (!self.addresses.is_empty()).then(|| format!("({})", hosts.chain(networks).collect::<Vec<_>>().join(" or ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_named_as_kubectl_would() {
        let pod =
            |namespace: &str, name: &str| Ok(Named::Pod(PodName { namespace: namespace.into(), name: name.into() }));
        assert_eq!(parse("client", "shop"), pod("shop", "client"));
        assert_eq!(parse("pod/client", "shop"), pod("shop", "client"));
        assert_eq!(parse(" Test/Client ", "shop"), pod("test", "client"));
        assert_eq!(parse("pod/node/client", "shop"), pod("node", "client"));
        assert!(matches!(parse("deploy/web", "shop"), Ok(Named::Workload(namespace, _)) if namespace == "shop"));
        assert_eq!(parse("node/a", "shop"), Ok(Named::Node("a".into())));
        assert!(["", "a/b/c", "shop/", "../x"].iter().all(|text| parse(text, "shop").is_err()));
    }
}
