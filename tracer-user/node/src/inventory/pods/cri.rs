//! Pods and containers from the runtime itself, for when its files are not where they usually are.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::Value;

use super::grpc::{Channel, field, fields};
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
/// Half of what all names may take.
const PATIENCE: Duration = Duration::from_millis(500);

pub struct Sandbox {
    pub id: String,
    pub pod: String,
    pub containers: Vec<String>,
    /// What the runtime adds to a verbose status: containerd and CRI-O give `pid` and `runtimeSpec`.
    pub info: Value,
}

/// The ready pods of the first runtime that has any. It is an error if none has, and one could not be asked.
pub fn sandboxes() -> Result<Vec<Sandbox>, String> {
    let (deadline, mut trouble) = (Instant::now() + PATIENCE, None);
    for socket in SOCKETS.into_iter().filter_map(host_files::find) {
        match list(&socket, deadline) {
            Ok(found) if found.is_empty() => {}
            Ok(found) => return Ok(found),
            Err(error) => {
                let slow = matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock);
                let why = if slow { "it took more than half a second".to_owned() } else { error.to_string() };
                trouble.get_or_insert(format!("cannot ask the container runtime at {socket:?}: {why}"));
            }
        }
    }
    trouble.map_or(Ok(Vec::new()), Err)
}

fn text(message: &[u8], number: u64) -> Option<&str> {
    str::from_utf8(fields(message, number).next()?).ok()
}

/// The numbers are those of the fields in the CRI's `api.proto`.
fn list(socket: &Path, deadline: Instant) -> io::Result<Vec<Sandbox>> {
    const VERBOSE: [u8; 2] = [2 << 3, 1];
    let mut channel = Channel::open(socket, deadline)?;
    let mut call =
        |method: &str, request: &[u8]| channel.call(&format!("/runtime.v1.RuntimeService/{method}"), request);
    // The filter has a state, whose default value means "ready".
    let pods = call("ListPodSandbox", &field(1, &field(2, &[])))?;
    let containers = call("ListContainers", &[])?;
    let mut found = Vec::new();
    for sandbox in fields(&pods, 1) {
        let pod = fields(sandbox, 2).next().and_then(|metadata| pod_name(text(metadata, 3)?, text(metadata, 1)?));
        let Some((id, pod)) = text(sandbox, 1).zip(pod) else { continue };
        let status = match call("PodSandboxStatus", &[&field(1, id.as_bytes())[..], &VERBOSE].concat()) {
            // The pod has just ended.
            Err(error) if error.kind() == ErrorKind::Unsupported => continue,
            status => status?,
        };
        let info = fields(&status, 2).find(|entry| text(entry, 1) == Some("info"));
        let info = info.and_then(|entry| serde_json::from_str(text(entry, 2)?).ok()).unwrap_or_default();
        let own = fields(&containers, 1).filter(|container| text(container, 2) == Some(id));
        let containers = own.filter_map(|container| Some(text(container, 1)?.to_owned())).collect();
        found.push(Sandbox { id: id.to_owned(), pod, containers, info });
    }
    Ok(found)
}
