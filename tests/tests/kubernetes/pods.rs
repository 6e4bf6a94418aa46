//! Pods that the real containerd started, and the real bridge and portmap plugins connected.

use std::fs;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use tests::lab::Lab;
use tests::scenario::Expect::*;

use crate::cri::Runtime;
use crate::{is_blind_to, refuses, trace};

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
    lab.run("node-a", &format!("mount -t tmpfs hidden {STATE}"))?;
    trace(lab, "10.42.7.2:8080 --from shop/caller", &named)?;
    fs::remove_dir_all("/var/lib/cni/results")?;
    is_blind_to(&trace(lab, "10.42.7.2:8080", &[Outcome("delivered")])?, "pods' names are missing")
}
