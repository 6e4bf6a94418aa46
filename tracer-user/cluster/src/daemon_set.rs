//! The manifest for those who want `lasthop top` always on.

use serde_json::{Value, json};

use crate::manifest::INSTALLED;
pub use crate::manifest::OWN_IMAGE;

pub const DEFAULT_PORT: u16 = 9473;
const NAME: &str = "lasthop-top";

/// A DaemonSet that serves each node's metrics on that node's own address. `image` is lasthop's own.
pub fn manifest(namespace: &str, image: &str, port: u16) -> Value {
    let labels = json!({"app.kubernetes.io/name": NAME});
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"namespace": namespace, "name": NAME, "labels": labels},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {
                    "labels": labels,
                    "annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": port.to_string()},
                },
                "spec": {
                    "hostNetwork": true,
                    "hostPID": true,
                    "nodeSelector": {"kubernetes.io/os": "linux"},
                    "tolerations": [{"operator": "Exists"}],
                    "dnsPolicy": "Default",
                    "enableServiceLinks": false,
                    "automountServiceAccountToken": false,
                    "terminationGracePeriodSeconds": 5,
                    "containers": [{
                        "name": "lasthop",
                        "image": image,
                        "imagePullPolicy": "IfNotPresent",
                        "command": [INSTALLED, "in-pod", "daemon", format!("--metrics=$(NODE_ADDRESS):{port}")],
                        "env": [{"name": "NODE_ADDRESS", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}}],
                        "ports": [{"name": "metrics", "containerPort": port}],
                        "securityContext": {"privileged": true, "runAsUser": 0},
                        // The probes' maps count as the pod's memory, and so do the rules of a large node.
                        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "512Mi"}},
                    }],
                },
            },
        },
    })
}
