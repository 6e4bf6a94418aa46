//! Waiting for a pod to run, and telling why it will not.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::Api;

use crate::api::Cluster;
use crate::manifest::{self, Image};
use crate::nodes::Node;

/// The longest wait for a pod on a node that is not ready, unless only its CNI is at fault.
const WHEN_UNREADY: Duration = Duration::from_secs(15);
const OTHER_IMAGE: &str = "give --image one that the node has, with sh, head, chmod and sleep in it";

pub struct Starting<'a> {
    pub cluster: &'a Cluster,
    pub api: &'a Api<Pod>,
    pub name: &'a str,
    pub node: &'a Node,
    pub image: &'a Image,
}

impl Starting<'_> {
    /// Gives the pod's address, if the kubelet has reported one.
    pub async fn until_running(&self, limit: Duration) -> Result<Option<IpAddr>> {
        let unready = self.node.unready.as_ref().map(|unready| &unready.why);
        let limit = if unready.is_some_and(|why| !why.contains("Network")) { limit.min(WHEN_UNREADY) } else { limit };
        let began = Instant::now();
        loop {
            // Unlike a watch request, polling needs no further permission, and outlives a restart of the API server.
            tokio::time::sleep((began.elapsed() / 20).clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
            let status =
                self.cluster.request("read the pod", self.api.get(self.name)).await?.status.unwrap_or_default();
            let address = status.pod_ip.as_ref().and_then(|address| address.parse().ok());
            let Some(doing) = waits_for(status, self.image, self.node)? else { return Ok(address) };
            match unready {
                _ if began.elapsed() < limit => {}
                Some(why) => bail!(
                    "the node is not ready ({why}), and started no pod in {limit:?}; mend that, or run lasthop on it by hand"
                ),
                None => bail!(
                    "the pod did not start in {limit:?} ({doing}); see `kubectl get events`, and raise --start-timeout, or {OTHER_IMAGE}"
                ),
            }
        }
    }
}

/// What the pod is waiting for. It is None once the pod runs, and an error if it never will.
fn waits_for(status: PodStatus, Image(image): &Image, node: &Node) -> Result<Option<String>> {
    let both = |reason: Option<String>, message: Option<String>| {
        [reason, message].into_iter().flatten().collect::<Vec<_>>().join(": ")
    };
    let state = status.container_statuses.into_iter().flatten().find(|one| one.name == "lasthop");
    let state = state.and_then(|container| container.state).unwrap_or_default();
    if status.phase.as_deref() == Some("Failed") && status.reason.is_some() {
        let why = both(status.reason, status.message);
        bail!("the kubelet refused the pod ({why}); mend that, or run lasthop on the node by hand");
    }
    if let Some(ended) = state.terminated {
        bail!("the image {image} did not run ({}); {OTHER_IMAGE}", both(ended.reason, ended.message));
    }
    if state.running.is_some() {
        return Ok(None);
    }
    let Some(waiting) = state.waiting else { return Ok(Some("the kubelet has not taken it up".into())) };
    let reason = waiting.reason.clone().unwrap_or_default();
    let why = both(waiting.reason, waiting.message);
    if reason.contains("Image") && ["short name", "short-name"].iter().any(|words| why.contains(words)) {
        let example = match manifest::held_with_shell(node) {
            Some(held) => format!("such as {held}, which the node holds, if you trust that registry"),
            None => format!("as in REGISTRY/PATH/{}", image.rsplit('/').next().unwrap_or(image)),
        };
        bail!("the node's runtime refuses the short name {image} ({why}); give --image a full name, {example}");
    } else if reason.contains("Image") || reason == "RegistryUnavailable" {
        bail!("cannot pull the image {image} ({why}); {OTHER_IMAGE}");
    } else if reason.ends_with("Error") {
        bail!("the container cannot start ({why}); mend that, or {OTHER_IMAGE}");
    }
    Ok(Some(why))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn refusal(message: &str, held: &[&str]) -> String {
        let waiting = json!({"waiting": {"reason": "ImageInspectError", "message": message}});
        let status = serde_json::from_value(json!({"containerStatuses": [{"name": "lasthop", "state": waiting}]}));
        let node = Node { images: held.iter().map(|&name| name.into()).collect(), ..Node::default() };
        waits_for(status.unwrap(), &Image("busybox:1".into()), &node).unwrap_err().to_string()
    }

    #[test]
    fn a_refused_short_name_is_told_from_a_failed_pull() {
        for message in ["short name mode is enforcing, but", "short-name \"busybox:1\" did not resolve to an alias"] {
            assert!(refusal(message, &[]).ends_with("give --image a full name, as in REGISTRY/PATH/busybox:1"));
            let with_one = refusal(message, &["example.org/app:1", "example.org/library/busybox:1"]);
            assert!(with_one.contains("a full name, such as example.org/library/busybox:1,"), "{with_one}");
        }
        assert!(refusal("connection refused", &[]).starts_with("cannot pull the image"));
    }
}
