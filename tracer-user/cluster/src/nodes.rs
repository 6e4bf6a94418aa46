//! The cluster's nodes: which ones the user chose, whether lasthop can run on one, and which one has an address.

use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use k8s_openapi::api::core::v1 as core;
use kube::api::ListParams;
use kube::{Api, ResourceExt};

use crate::api::Cluster;
use crate::architecture::Architecture;
use crate::manifest::Image;
use crate::settings::PodSettings;
use crate::upload::Upload;

/// A page of this many nodes takes a few megabytes.
const PAGE: u32 = 250;
const MOST_NAMED: usize = 5;

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub name: String,
    pub addresses: Vec<IpAddr>,
    pub pod_networks: Vec<IpNet>,
    /// The names of the images that it holds.
    pub images: Vec<String>,
    /// As `linux/amd64`.
    pub platform: Option<String>,
    pub unready: Option<Unready>,
    /// When it joined the cluster, in seconds since 1970.
    pub created: i64,
    pub zone: Option<String>,
}

/// A node's `Ready` condition, when that is not true.
#[derive(Clone, Debug)]
pub struct Unready {
    pub kubelet_reports: bool,
    pub why: String,
}

impl From<core::Node> for Node {
    fn from(node: core::Node) -> Self {
        let created = node.metadata.creation_timestamp.as_ref().map_or(0, |time| time.0.as_second());
        let zone = node.labels().get("topology.kubernetes.io/zone").cloned();
        let (name, spec, status) = (node.name_any(), node.spec.unwrap_or_default(), node.status.unwrap_or_default());
        let ready = status.conditions.into_iter().flatten().find(|condition| condition.type_ == "Ready");
        let system = status.node_info.filter(|system| !system.architecture.is_empty());
        Self {
            name,
            created,
            zone,
            addresses: status.addresses.iter().flatten().filter_map(|one| one.address.parse().ok()).collect(),
            pod_networks: spec.pod_cidrs.iter().flatten().filter_map(|network| network.parse().ok()).collect(),
            images: status.images.into_iter().flatten().flat_map(|image| image.names.unwrap_or_default()).collect(),
            platform: system.map(|system| format!("{}/{}", system.operating_system, system.architecture)),
            unready: match ready {
                Some(ready) if ready.status == "True" => None,
                Some(ready) => Some(Unready {
                    kubelet_reports: ready.status == "False",
                    why: ready.message.or(ready.reason).unwrap_or_default(),
                }),
                None => Some(Unready { kubelet_reports: false, why: "its kubelet has never reported".into() }),
            },
        }
    }
}

impl Node {
    pub async fn get(cluster: &Cluster, name: &str) -> Result<Self> {
        Ok(cluster.request("read the node", Api::<core::Node>::all(cluster.client.clone()).get(name)).await?.into())
    }

    /// Fails if lasthop cannot run there. A node that is not ready passes if its kubelet still reports, since it may
    /// only lack its CNI.
    pub fn check(&self) -> Result<()> {
        self.architecture()?;
        if let Some(Unready { kubelet_reports: false, why }) = &self.unready {
            bail!(
                "the node is not ready ({why}), so it starts no pod; restart its kubelet, or run lasthop on it by hand"
            );
        }
        Ok(())
    }

    /// Fails if lasthop is not built for it. A node that does not say is taken for the most common kind.
    pub fn architecture(&self) -> Result<Architecture> {
        let Some(platform) = &self.platform else { return Ok(Architecture::X86_64) };
        Architecture::ALL.into_iter().find(|known| known.platform() == platform).with_context(|| {
            let known = Architecture::ALL.map(Architecture::platform).join(" and ");
            format!("the node is {platform}, and lasthop is built for {known}; use tcpdump there")
        })
    }

    fn holds(&self, address: IpAddr) -> bool {
        self.addresses.contains(&address) || self.pod_networks.iter().any(|network| network.contains(&address))
    }
}

pub async fn list(cluster: &Cluster, selector: Option<&str>) -> Result<Vec<Node>> {
    let api = Api::<core::Node>::all(cluster.client.clone());
    let mut page = ListParams { label_selector: selector.map(str::to_owned), ..ListParams::default().limit(PAGE) };
    let mut nodes = Vec::new();
    loop {
        let listed = cluster.request("list the nodes", api.list(&page)).await?;
        nodes.extend(listed.items.into_iter().map(Node::from));
        page.continue_token = listed.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(nodes);
        }
    }
}

/// The nodes that the user named and then those that match the selector, each once. With neither, every node.
pub async fn chosen(cluster: &Cluster, pods: &PodSettings) -> Result<Vec<String>> {
    let mut names = pods.nodes.clone();
    if pods.selector.is_some() || names.is_empty() {
        // Nodes that cannot be traced go last, so that the limit of pods cuts them off first.
        let (fit, unfit) = selected(cluster, pods).await?;
        names.extend(fit.into_iter().chain(unfit).map(|node| node.name));
    }
    let mut seen = std::collections::BTreeSet::new();
    names.retain(|name| seen.insert(name.clone()));
    Ok(names)
}

/// The nodes that match the selector, or else all: those on which lasthop can run, and the others.
pub async fn selected(cluster: &Cluster, pods: &PodSettings) -> Result<(Vec<Node>, Vec<Node>)> {
    let mut nodes = list(cluster, pods.selector.as_deref()).await?;
    let labels = pods.selector.as_ref().map(|labels| format!(" with the labels {labels:?}")).unwrap_or_default();
    ensure!(!nodes.is_empty(), "there is no node{labels}; see `kubectl get nodes --show-labels`");
    let mut at_hand = Architecture::ALL.to_vec();
    at_hand.retain(|&architecture| Upload::exists(&pods.binaries, architecture));
    nodes.sort_by_cached_key(|node| node.check().is_err());
    Ok(nodes.into_iter().partition(|node| node.check().is_ok() && gets_lasthop(node, pods.image.as_deref(), &at_hand)))
}

/// Whether the node's image has lasthop, or a file for its architecture is at hand.
fn gets_lasthop(node: &Node, image: Option<&str>, at_hand: &[Architecture]) -> bool {
    Image::choose(image, node).has_lasthop() || node.architecture().is_ok_and(|own| at_hand.contains(&own))
}

/// Tries each address in turn, and gives the first node that has one as its own or runs a pod that has it.
pub async fn with_address(cluster: &Cluster, addresses: &[IpAddr]) -> Result<Option<String>> {
    let nodes = list(cluster, None).await?;
    for &address in addresses {
        if let Some(node) = nodes.iter().find(|node| node.addresses.contains(&address)) {
            return Ok(Some(node.name.clone()));
        }
        // Many CNIs ignore a node's `podCIDRs`, so look for the pod first. The user need not be allowed to list pods.
        let running = ListParams::default().fields(&format!("status.podIP={address},status.phase=Running"));
        let pods = cluster.request("list pods", Api::<core::Pod>::all(cluster.client.clone()).list(&running)).await;
        let by_pod = pods.into_iter().flatten().find_map(|pod| pod.spec?.node_name);
        if let Some(name) = by_pod.or_else(|| Some(nodes.iter().find(|node| node.holds(address))?.name.clone())) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// `3 nodes (a, b, c)`, with only the first few by name.
pub fn listed(names: &[String]) -> String {
    let more = if names.len() > MOST_NAMED { ", …" } else { "" };
    let count = if names.len() == 1 { "1 node".into() } else { format!("{} nodes", names.len()) };
    format!("{count} ({}{more})", names[..names.len().min(MOST_NAMED)].join(", "))
}

/// The chosen nodes that may get a pod, and a message that names the others if there are any.
pub async fn within_limit(cluster: &Cluster, pods: &PodSettings) -> Result<(Vec<String>, Option<String>)> {
    let mut nodes = chosen(cluster, pods).await?;
    let over_limit = nodes.split_off(nodes.len().min(pods.max_pods.into()));
    let left_out = (!over_limit.is_empty()).then(|| {
        format!(
            "left out: {}, as --max-pods is {}; choose with --node or --selector",
            listed(&over_limit),
            pods.max_pods
        )
    });
    Ok((nodes, left_out))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(platform: &str) -> Node {
        Node { platform: Some(platform.into()), ..Node::default() }
    }

    #[test]
    fn only_linux_on_two_architectures_is_traced() {
        assert_eq!(["linux/amd64", "linux/arm64"].map(|known| node(known).architecture().unwrap()), Architecture::ALL);
        for other in ["linux/arm", "linux/s390x", "windows/amd64"] {
            let refusal = node(other).check().unwrap_err().to_string();
            assert!(refusal.starts_with(&format!("the node is {other},")) && refusal.contains("tcpdump"), "{refusal}");
        }
    }

    #[test]
    fn a_node_needs_a_file_of_its_own_unless_its_image_has_lasthop() {
        let at_hand = [Architecture::X86_64];
        assert!(gets_lasthop(&node("linux/amd64"), None, &at_hand));
        assert!(!gets_lasthop(&node("linux/arm64"), None, &at_hand));
        assert!(gets_lasthop(&node("linux/arm64"), Some("example.org/lasthop:1"), &at_hand));
    }
}
