//! The pod that lasthop runs in. It needs no scheduler, Service, DNS, CNI or token.

use std::time::Duration;

use serde_json::{Value, json};

use crate::nodes::Node;

/// The label of every such pod.
pub const LABEL: (&str, &str) = ("app.kubernetes.io/managed-by", "kubectl-lasthop");
/// The variable that tells lasthop that its pod is not in the node's network namespace.
pub const ON_THE_POD_NETWORK: &str = "LASTHOP_ON_THE_POD_NETWORK";
/// Where lasthop is copied to. It is in memory, as the node's disk may be full.
pub const FOLDER: &str = "/lasthop";
/// Where lasthop's own image has the program.
pub const INSTALLED: &str = "/usr/bin/lasthop";

/// lasthop's own image, as `cargo xtask dist` names it.
pub const OWN_IMAGE: &str = concat!("localhost/lasthop:", env!("CARGO_PKG_VERSION"));
/// Well-known images that have a shell, as a node lists them after the registry's name.
const WITH_SHELL: [&str; 5] =
    ["library/busybox", "library/alpine", "library/debian", "library/ubuntu", "rancher/mirrored-library-busybox"];
const LAST_RESORT: &str = "busybox:1.37";

#[derive(Debug, PartialEq, Eq)]
pub struct Image(pub String);

impl Image {
    /// A broken node may be unable to pull images, so one that it already holds is preferred.
    pub fn choose(given: Option<&str>, node: &Node) -> Self {
        // The pod is privileged, so it must not run an image of the same name from an untrusted registry. The name is
        // therefore given without its registry, which makes the runtime take the default registry's image. CRI-O has
        // no default registry, but a table of aliases, and that knows the official images only without `library/`.
        let held = || {
            let (_, path) = held_with_shell(node)?.split_once('/')?;
            Some(path.strip_prefix("library/").unwrap_or(path))
        };
        let own = node.images.iter().any(|name| name == OWN_IMAGE).then_some(OWN_IMAGE);
        Self(given.or(own).or_else(held).unwrap_or(LAST_RESORT).trim().into())
    }

    /// Whether it is lasthop's own image, from any registry.
    pub fn has_lasthop(&self) -> bool {
        repository(&self.0).rsplit('/').next() == Some("lasthop")
    }
}

/// The full name of an image on the node that is called like a well-known one with a shell, from whatever registry.
pub fn held_with_shell(node: &Node) -> Option<&str> {
    let tagged = || node.images.iter().map(String::as_str).filter(|name| !name.contains('@'));
    let is = |name: &str, wanted: &str| name.split_once('/').is_some_and(|(_, path)| repository(path) == wanted);
    WITH_SHELL.into_iter().find_map(|wanted| tagged().find(|name| is(name, wanted)))
}

/// An image's name without its tag and digest.
fn repository(image: &str) -> &str {
    let image = image.split('@').next().unwrap_or(image);
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(repository, _)| repository)
}

/// A pod's name, which says which node it is on. `run` is a random number that keeps other runs' pods apart.
pub fn name(node: &str, run: u32) -> String {
    let node: String = node.chars().take_while(|&character| character != '.').take(40).collect();
    format!("lasthop-{node}-{run:08x}")
}

pub fn pod(namespace: &str, name: &str, node: &str, image: &Image, deadline: Duration) -> Value {
    let seconds = deadline.as_secs().max(1);
    let sleep = if image.has_lasthop() { vec![INSTALLED, "in-pod", "sleep"] } else { vec!["sleep"] };
    let command: Vec<String> = sleep.into_iter().map(str::to_owned).chain([seconds.to_string()]).collect();
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"namespace": namespace, "name": name, "labels": {LABEL.0: LABEL.1}},
        "spec": {
            "nodeName": node,
            "hostNetwork": true,
            "hostPID": true,
            "tolerations": [{"operator": "Exists"}],
            "dnsPolicy": "Default",
            "enableServiceLinks": false,
            "automountServiceAccountToken": false,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": seconds,
            "terminationGracePeriodSeconds": 1,
            "containers": [{
                "name": "lasthop",
                "image": image.0,
                "imagePullPolicy": "IfNotPresent",
                "command": command,
                "securityContext": {"privileged": true, "runAsUser": 0},
                // Nothing may be mounted at `/run`, where CRI-O makes mount points of its own. Under a read-only mount
                // it cannot, and under a writable one they would stay on the node. lasthop reads the node's `/run`
                // through the root folder of its first process.
                "volumeMounts": [{"name": "lasthop", "mountPath": FOLDER}],
            }],
            "volumes": [{"name": "lasthop", "emptyDir": {"medium": "Memory"}}],
        },
    })
}

/// Gives a pod an address of its own, from the node's CNI. lasthop still finds the node, through its first process.
pub fn move_to_the_pod_network(pod: &mut Value) {
    pod["spec"]["hostNetwork"] = false.into();
    pod["spec"]["containers"][0]["env"] = json!([{"name": ON_THE_POD_NETWORK, "value": "1"}]);
    // A mesh's sidecar would be traced in place of the network.
    pod["metadata"]["annotations"] = json!({"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled"});
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_trusted_image_is_taken_unasked() {
        let chosen = |held: &[&str]| {
            let node = Node { images: held.iter().map(|&name| name.into()).collect(), ..Node::default() };
            Image::choose(None, &node).0
        };
        assert_eq!(chosen(&["example.org/library/alpine:3", OWN_IMAGE]), OWN_IMAGE);
        assert_eq!(chosen(&["example.org/app:1", "example.org/library/alpine:3"]), "alpine:3");
        let others =
            ["example.org/library/busybox@sha256:0a", "example.org/a/library/busybox:1", "example.org/lasthop:1"];
        assert_eq!(chosen(&others), LAST_RESORT);
    }

    #[test]
    fn the_runtime_may_make_its_own_mounts_under_run() {
        let pod = pod("default", "lasthop-a", "a", &Image(LAST_RESORT.into()), Duration::from_secs(1));
        let mounts = pod["spec"]["containers"][0]["volumeMounts"].as_array().unwrap();
        assert!(mounts.iter().all(|mount| !["/run", "/var/run"].contains(&mount["mountPath"].as_str().unwrap())));
    }

    #[test]
    fn its_own_image_is_known_in_any_registry() {
        let own = |name: &str| Image(name.into()).has_lasthop();
        assert!(
            ["lasthop", OWN_IMAGE, "example.org:5000/tools/lasthop", "example.org/lasthop:1@sha256:0a"]
                .into_iter()
                .all(own)
        );
        assert!(!["busybox:lasthop", "lasthop/busybox", "lasthop:5000/busybox"].into_iter().any(own));
    }
}
