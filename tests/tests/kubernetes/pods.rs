//! Pods that the real containerd started, and the real bridge and portmap plugins connected.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde_json::json;
use tests::lab::Lab;
use tests::scenario::Expect::*;

use crate::cri::Runtime;
use crate::services::patiently;
use crate::{SECRET, is_blind_to, refuses, trace};

const STATE: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";

pub fn under_containerd() -> Result<()> {
    let lab = &Lab::new()?;
    let mut runtime = Runtime::start(lab)?;
    runtime.pod("shop", "server", Some(8000))?;
    let caller = runtime.pod("shop", "caller", None)?;
    runtime.pod("test", "caller", None)?;
    runtime.daemon.until("the server", |_| Ok(lab.run("fabric", "curl -sS -m 1 192.0.2.1:8000").is_ok()))?;
    // A runtime that hangs costs nothing.
    runtime.daemon.signal(Signal::STOP)?;

    let named = [Outcome("delivered"), Via("shop/caller"), Via("node-a"), EndsIn("shop/server")];
    for source in ["shop/caller", &caller[..12], &format!("containerd://{caller}")] {
        trace(lab, &format!("10.42.7.2:8080 --from {source}"), &named)?;
    }
    trace(
        lab,
        "192.0.2.1:8000 --from fabric",
        &[Outcome("delivered"), Via("CNI-HOSTPORT-DNAT"), EndsIn("shop/server")],
    )?;
    trace(lab, "10.43.0.1:443 --from server", &[Cause("no-service-rule"), Says("a process in the source")])?;
    let resolver = lab.lasthop("trace --from shop/caller -- cat /etc/resolv.conf")?.stdout;
    ensure!(resolver.contains("10.43.0.53"), "COMMAND lacks the pod's resolver: {resolver}");
    refuses(lab, "10.42.7.2:8080 --from shop/callre", "did you mean \"shop/caller\"")?;
    refuses(lab, "10.42.7.2:8080 --from caller", "could mean \"shop/caller")?;

    fs::write(format!("{STATE}/{caller}/config.json"), "{")?;
    is_blind_to(&trace(lab, "10.42.7.2:8080 --from shop/caller", &named)?, "is not JSON")?;
    lab.feed(
        "node-a",
        "sh -e",
        "mkdir /run/aside; mount --rbind /run/containerd /run/aside; mount --make-rprivate /run",
    )?;
    lab.run("node-a", &format!("mount -t tmpfs hidden {STATE}"))?;
    trace(lab, "10.42.7.2:8080 --from shop/caller", &named)?;
    fs::remove_dir_all("/var/lib/cni/results")?;
    let nameless = || trace(lab, "10.42.7.2:8080", &[Outcome("delivered")]);
    is_blind_to(&nameless()?, "more than half a second")?;

    // With no file left, the runtime is asked, wherever its socket is.
    runtime.daemon.signal(Signal::CONT)?;
    let mut socket = "/run/containerd/containerd.sock";
    for (place, source) in [("/run/crio/crio.sock", "shop/caller"), ("/run/k3s/containerd/containerd.sock", &caller)] {
        patiently(|| trace(lab, &format!("10.42.7.2:8080 --from {source}"), &named))?;
        fs::create_dir_all(Path::new(place).parent().context("no folder")?)?;
        fs::rename(std::mem::replace(&mut socket, place), place)?;
    }
    patiently(|| trace(lab, "10.42.7.2:8080 --from shop/caller", &named))?;
    fs::remove_file(socket)?;
    is_blind_to(&nameless()?, "pods' names are missing: no container runtime")?;

    // k3s runs the same containerd, with its state elsewhere.
    lab.run("node-a", "mount --rbind /run/aside /run/k3s/containerd")?;
    trace(lab, "10.42.7.2:8080 --from shop/caller", &named).map(drop)
}

/// Neither Debian nor conda-forge has CRI-O, so these files are written as its source writes them.
pub fn from_cri_o_files() -> Result<()> {
    let lab = &Lab::new()?;
    let containers = [("a1", "caller", Some("client")), ("b2", "server", Some("web")), ("c3", "agent", None)];
    for (id, pod, network) in containers {
        let network = network.map(|name| json!({"type": "network", "path": format!("/var/run/netns/{name}")}));
        let specification = json!({
            "process": {"env": [format!("PASSWORD={SECRET}")]},
            "annotations": {"io.kubernetes.pod.namespace": "shop", "io.kubernetes.pod.name": pod},
            "linux": {"namespaces": Vec::from_iter([json!({"type": "pid"})].into_iter().chain(network))},
        });
        let bundle = format!("/run/containers/storage/overlay-containers/{}/userdata", id.repeat(32));
        fs::create_dir_all(&bundle)?;
        fs::write(format!("{bundle}/config.json"), specification.to_string())?;
    }
    let named = [Outcome("delivered"), Via("shop/caller"), Via("node-a"), EndsIn("shop/server")];
    for source in ["shop/caller", &format!("cri-o://{}", "a1".repeat(32))] {
        trace(lab, &format!("10.42.2.10:8080 --from {source}"), &named)?;
    }
    Ok(())
}
