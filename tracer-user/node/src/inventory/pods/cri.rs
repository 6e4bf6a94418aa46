//! Asks the container runtime for its pods and containers, for when its files are not where they usually are.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::cri_messages::{
    ListContainersResponse, ListPodSandboxRequest, ListPodSandboxResponse, PodSandboxStatusRequest,
    PodSandboxStatusResponse,
};
use super::grpc::Channel;
use super::name::pod_name;
use crate::inventory::host_files;

const SOCKETS: [&str; 6] = [
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
    "/run/crio/crio.sock",
    "/run/cri-dockerd.sock",
    "/run/containerd/containerd.sock",
];
/// For all runtimes together. It is half of the time that finding the pods may take.
const TIME_LIMIT: Duration = Duration::from_millis(500);

pub struct Sandbox {
    pub id: String,
    /// `namespace/name`.
    pub pod: String,
    /// The ids of the pod's containers.
    pub containers: Vec<String>,
    /// What the runtime adds to a verbose status: containerd and CRI-O give `pid` and `runtimeSpec`.
    pub info: Value,
}

/// The ready pods of the first runtime that has any. Fails if none has any, and one of them could not be asked.
pub fn sandboxes() -> Result<Vec<Sandbox>, String> {
    let (deadline, mut first_error) = (Instant::now() + TIME_LIMIT, None);
    for socket in SOCKETS.into_iter().filter_map(host_files::find) {
        match list(&socket, deadline) {
            Ok(found) if found.is_empty() => {}
            Ok(found) => return Ok(found),
            Err(error) => {
                let slow = matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock);
                let why = if slow { "it took more than half a second".to_owned() } else { error.to_string() };
                first_error.get_or_insert(format!("cannot ask the container runtime at {socket:?}: {why}"));
            }
        }
    }
    first_error.map_or(Ok(Vec::new()), Err)
}

fn list(socket: &Path, deadline: Instant) -> io::Result<Vec<Sandbox>> {
    let mut channel = Channel::open(socket, deadline)?;
    let method = |name: &str| format!("/runtime.v1.RuntimeService/{name}");
    let ListPodSandboxResponse { items } =
        channel.call(&method("ListPodSandbox"), &ListPodSandboxRequest::only_ready())?;
    let ListContainersResponse { containers } = channel.call(&method("ListContainers"), &())?;
    let mut found = Vec::new();
    for sandbox in items.into_iter().filter(|sandbox| !sandbox.id.is_empty()) {
        let Some(pod) = pod_name(&sandbox.metadata.namespace, &sandbox.metadata.name) else { continue };
        let request = PodSandboxStatusRequest { pod_sandbox_id: sandbox.id.clone(), verbose: true };
        let PodSandboxStatusResponse { info } = match channel.call(&method("PodSandboxStatus"), &request) {
            // The pod has ended since it was listed.
            Err(error) if error.kind() == ErrorKind::Unsupported => continue,
            status => status?,
        };
        let info = info.get("info").and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let own = containers.iter().filter(|container| container.pod_sandbox_id == sandbox.id);
        let containers = own.map(|container| container.id.clone()).collect();
        found.push(Sandbox { id: sandbox.id, pod, containers, info });
    }
    Ok(found)
}
