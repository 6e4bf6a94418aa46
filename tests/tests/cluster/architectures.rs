//! Which lasthop a node gets, when the plugin is installed as its archive has it.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::json;
use tests::kubernetes::cluster::{BUSYBOX, Cluster, object};
use tests::kubernetes::user::TRACE_WEB;
use tests::tracer::file;

use crate::judge::{has, hosts, report};

/// The arm64 node has no kubelet, so it gets as far as its pod.
pub fn a_mixed_cluster(cluster: &Cluster) -> Result<()> {
    let status = json!({
        "nodeInfo": {"operatingSystem": "linux", "architecture": "arm64"},
        "conditions": [{"type": "Ready", "status": "False", "message": "no kubelet"}],
    });
    let node = object("v1", "Node", "", "graviton", json!({"status": status})).to_string();
    cluster.begin("kubectl create --validate=false -f -", &node)?.finish()?.success()?;
    let plugin = |arguments: &str| cluster.run(&format!("PATH= archive/kubectl-lasthop {arguments} --image {BUSYBOX}"));

    // As `cargo install` leaves it on a Mac.
    fs::create_dir(file("archive"))?;
    fs::copy(file("installed/usr/bin/kubectl-lasthop"), file("archive/kubectl-lasthop"))?;
    fs::write(file("archive/lasthop"), b"\xcf\xfa\xed\xfe")?;
    let end = plugin(&format!("{TRACE_WEB} --max-pods 1"))?;
    has(&end.stderr, &["node-a: no lasthop for x86-64 Linux", "lasthop-x86_64-linux", "--binary"])?;
    end.expect_status(2)?;

    fs::copy(file("installed/usr/bin/lasthop"), file("archive/lasthop-x86_64-linux"))?;
    let found = report(&plugin(&format!("{TRACE_WEB} --node graviton,node-b --json"))?, 0)?;
    ensure!(hosts(&found) == ["node-a", "node-b"]);
    let blind = found["coverage"]["blind"].to_string();
    has(&blind, &["graviton: no lasthop for arm64 Linux", "lasthop-aarch64-linux"])?;

    // The ELF header names the processor in this byte.
    let mut for_arm64 = fs::read(file("archive/lasthop-x86_64-linux"))?;
    for_arm64[18] = 183;
    fs::write(file("archive/lasthop-aarch64-linux"), for_arm64)?;
    let end = plugin(&format!("{TRACE_WEB} --node graviton,node-b --json"))?;
    ensure!(hosts(&report(&end, 0)?) == ["node-a", "node-b"]);
    has(&end.stderr, &["graviton: starting pod", "graviton: the node is not ready"])?;
    fs::remove_dir_all(file("archive"))?;
    cluster.kubectl("delete node graviton").map(drop)
}
