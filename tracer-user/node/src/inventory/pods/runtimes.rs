//! Containers and their pods, from the files that runtimes, CNI and the kubelet keep.
//!
//! The runtime itself is asked only if those files name no pod, so a runtime that hangs or is down seldom delays a trace.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use serde_json::Value;

use super::cri::{self, Sandbox};
use super::name::pod_name;
use crate::inventory::nsfs::{file_name, open_namespace, path_of_process};
use crate::inventory::{host_files, processes};
use lasthop_model::NetnsId;

/// Folders with one bundle for each container, and the names of a bundle's specification and pid file.
const BUNDLES: [(&str, &str, &str); 5] = [
    ("/run/containerd/io.containerd.runtime.v2.task/k8s.io", "config.json", "init.pid"),
    ("/run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io", "config.json", "init.pid"),
    ("/run/k0s/containerd/io.containerd.runtime.v2.task/k8s.io", "config.json", "init.pid"),
    ("/var/snap/microk8s/common/run/containerd/io.containerd.runtime.v2.task/k8s.io", "config.json", "init.pid"),
    ("/run/containers/storage/overlay-containers", "userdata/config.json", "userdata/pidfile"),
];
const CNI_CACHE: &str = "/var/lib/cni/results";
const POD_LOGS: &str = "/var/log/pods";

#[derive(Clone, Debug)]
pub struct Container {
    pub id: String,
    /// `namespace/name`.
    pub pod: Option<String>,
    pub namespace: NetnsId,
    /// The file by which that namespace can be opened.
    pub path: PathBuf,
    pub pid: Option<u32>,
    /// Its specification says that it uses the node's network.
    pub host_network: bool,
}

#[derive(Debug, Default)]
pub struct Found {
    pub containers: Vec<Container>,
    /// The error of the first file that exists and could not be read.
    pub trouble: Option<String>,
    /// Why the runtime could not be asked. This does not matter on a machine without pods.
    pub runtime_error: Option<String>,
}

impl Found {
    pub fn read() -> Self {
        let mut found = Self::default();
        let cgroups: Vec<(u32, String)> = processes::all().filter_map(|pid| Some((pid, cgroup(pid)?))).collect();
        for (folder, specification, pid_file) in BUNDLES {
            for bundle in found.list(folder) {
                let Some(specification) = found.json(&bundle.join(specification)) else { continue };
                found.containers.extend(in_bundle(&bundle, &specification, pid_file));
            }
        }
        for path in found.list(CNI_CACHE) {
            let container = found.json(&path).and_then(|result| in_cni_result(&result));
            found.containers.extend(container);
        }
        let logs = found.list(POD_LOGS);
        let pods: FxHashMap<String, String> = logs.iter().filter_map(|path| logged_pod(&file_name(path)?)).collect();
        found.containers.extend(cgroups.iter().filter_map(|(pid, cgroup)| {
            let (id, uid) = in_cgroup(cgroup)?;
            container_at(path_of_process(*pid), id, uid.and_then(|uid| pods.get(&uid).cloned()), Some(*pid))
        }));
        if found.containers.iter().all(|container| container.pod.is_none()) {
            let pids = cgroups.iter().rev().filter_map(|(pid, cgroup)| Some((in_cgroup(cgroup)?.0, *pid))).collect();
            match cri::sandboxes() {
                Ok(all) => found.containers.extend(all.iter().filter_map(|one| in_sandbox(one, &pids)).flatten()),
                Err(why) => found.runtime_error = Some(why),
            }
        }
        found
    }

    fn list(&mut self, folder: &str) -> Vec<PathBuf> {
        let Some(folder) = host_files::find(folder) else { return Vec::new() };
        self.keep_error(&folder, host_files::list(&folder)).unwrap_or_default()
    }

    fn json(&mut self, path: &Path) -> Option<Value> {
        // serde's message could quote the file, which holds the container's environment.
        let parse = |bytes: Vec<u8>| serde_json::from_slice(&bytes).map_err(|_| io::Error::other("it is not JSON"));
        self.keep_error(path, host_files::read(path).and_then(parse))
    }

    /// Keeps the first error. A missing file is no error, since its container may just have ended.
    fn keep_error<T>(&mut self, path: &Path, result: io::Result<T>) -> Option<T> {
        if let Some(error) = result.as_ref().err().filter(|error| error.kind() != ErrorKind::NotFound) {
            self.trouble.get_or_insert(format!("cannot read {path:?}: {error}"));
        }
        result.ok()
    }
}

fn container_at(path: PathBuf, id: &str, pod: Option<String>, pid: Option<u32>) -> Option<Container> {
    let namespace = open_namespace(&path).ok()?.id();
    Some(Container { id: id.to_owned(), pod, namespace, path, pid, host_network: false })
}

/// A namespace's bind mount. A path under `/proc` is refused, since its pid may belong to another process by now.
fn mounted(path: &Value) -> Option<PathBuf> {
    host_files::find(path.as_str().filter(|path| path.starts_with('/') && !path.starts_with("/proc/"))?)
}

fn in_bundle(bundle: &Path, specification: &Value, pid_file: &str) -> Option<Container> {
    let id = file_name(bundle)?;
    let named = |prefix: &str| {
        let annotation = |key: &str| specification["annotations"][format!("io.kubernetes.{prefix}{key}")].as_str();
        pod_name(annotation("namespace")?, annotation("name")?)
    };
    let pid =
        host_files::read(&bundle.join(pid_file)).ok().and_then(|pid| str::from_utf8(&pid).ok()?.trim().parse().ok());
    // Check the pid, since it may have been reused, or belong to another PID namespace.
    let pid = pid
        .filter(|&pid| cgroup(pid).is_some_and(|cgroup| cgroup.contains(&id)) || has_root(pid, &bundle.join("rootfs")));
    from_specification(specification, &id, named("cri.sandbox-").or_else(|| named("pod.")), pid)
}

fn from_specification(specification: &Value, id: &str, pod: Option<String>, pid: Option<u32>) -> Option<Container> {
    let network = specification["linux"]["namespaces"].as_array()?.iter().find(|one| one["type"] == "network");
    let path = network.and_then(|network| mounted(&network["path"])).or(pid.map(path_of_process))?;
    Some(Container { host_network: network.is_none(), ..container_at(path, id, pod, pid)? })
}

/// The sandbox and its containers. `pids` come from the cgroups, because the pids that the runtime reports may belong
/// to another PID namespace.
fn in_sandbox(sandbox: &Sandbox, pids: &FxHashMap<&str, u32>) -> Option<Vec<Container>> {
    let pid_of = |id: &str| pids.get(id).copied();
    let (id, pod, pid) = (&sandbox.id, Some(sandbox.pod.clone()), pid_of(&sandbox.id));
    let own = from_specification(&sandbox.info["runtimeSpec"], id, pod.clone(), pid)
        .or_else(|| container_at(path_of_process(pid?), id, pod, pid))?;
    let inside = sandbox.containers.iter().map(|id| Container { id: id.clone(), pid: pid_of(id), ..own.clone() });
    Some(inside.chain([own.clone()]).collect())
}

fn has_root(pid: u32, root: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|about| (about.dev(), about.ino()));
    identity(root).is_some_and(|root| identity(format!("/proc/{pid}/root").as_ref()) == Some(root))
}

fn in_cni_result(result: &Value) -> Option<Container> {
    let arguments = result["cniArgs"].as_array()?;
    let argument = |key: &str| arguments.iter().find(|pair| pair[0] == key)?[1].as_str();
    let pod = pod_name(argument("K8S_POD_NAMESPACE")?, argument("K8S_POD_NAME")?)?;
    let interfaces = result["result"]["interfaces"].as_array().into_iter().flatten();
    let path = interfaces.map(|interface| &interface["sandbox"]).chain([&result["netns"]]).find_map(mounted)?;
    container_at(path, result["containerId"].as_str()?, Some(pod), None)
}

/// The UID and the pod, from `namespace_name_uid`.
fn logged_pod(folder: &str) -> Option<(String, String)> {
    let [namespace, name, uid] = folder.split('_').collect::<Vec<&str>>().try_into().ok()?;
    Some((uid.to_owned(), pod_name(namespace, name)?))
}

fn cgroup(pid: u32) -> Option<String> {
    std::fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()
}

/// The innermost container's id and its pod's UID, as either cgroup driver writes them.
fn in_cgroup(cgroups: &str) -> Option<(&str, Option<String>)> {
    let is_id = |word: &&str| word.len() == 64 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    // Skip conmon, CRI-O's monitor: its cgroup has the container's id, but it runs on the node's network.
    cgroups.lines().filter(|line| !line.contains("conmon")).find_map(|line| {
        let id = line.rsplit(['/', '-', '.', ':']).find(is_id)?;
        let uid = line.rsplit(['/', ':']).find_map(|part| {
            let (_, uid) = part.trim_end_matches(".slice").rsplit_once("pod")?;
            (matches!(uid.len(), 32 | 36)).then(|| uid.replace('_', "-"))
        });
        Some((id, uid))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cgroup_driver_is_understood() {
        let (id, uid) = ("5e".repeat(32), "0b1c2d3e-0000-4000-8000-123456789abc");
        let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        for path in [
            format!("/kubepods/burstable/pod{uid}/{id}"),
            format!("/kubepods.slice/kubepods-burstable.slice/{slice}/cri-containerd-{id}.scope"),
            format!("/system.slice/containerd.service/{slice}:cri-containerd:{id}"),
            format!("/docker/{}/kubepods/pod{uid}/crio-{id}", "a".repeat(64)),
        ] {
            assert_eq!(in_cgroup(&format!("1:cpu:/\n0::{path}\n")), Some((&*id, Some(uid.to_owned()))), "{path}");
        }
        assert_eq!(in_cgroup(&format!("0::/system.slice/docker-{id}.scope")), Some((&*id, None)));
        assert_eq!(in_cgroup(&format!("0::/{slice}/crio-conmon-{id}.scope")), None);
        assert_eq!(in_cgroup("0::/user.slice/session-1.scope"), None);
    }

    #[test]
    fn only_what_kubernetes_allows_is_a_name() {
        assert_eq!(logged_pod("shop_web-1_0b1c"), Some(("0b1c".into(), "shop/web-1".into())));
        assert_eq!(logged_pod("shop_\x1b[2J_0b1c"), None);
        assert_eq!(logged_pod("lost+found"), None);
    }
}
