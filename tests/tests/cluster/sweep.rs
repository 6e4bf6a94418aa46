//! `kubectl lasthop sweep`

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tests::kubernetes::cluster::Cluster;

use crate::judge::{has, report};

const SWEEP: &str = "sweep --selector pool=real --timeout 1.2s";

fn reach(report: &Value) -> Vec<&str> {
    report["matrix"]["pairs"].as_array().into_iter().flatten().filter_map(|pair| pair["reach"].as_str()).collect()
}

pub fn closed_tunnel_port(cluster: &Cluster) -> Result<()> {
    let rule = cluster.rule("node-b", "INPUT -p udp --dport 8472 -m comment --comment no-vxlan -j DROP")?;
    ensure!(cluster.fetch().is_err(), "the fault is not real");
    let text = cluster.plugin(SWEEP)?.expect_status(1)?;
    has(
        &text,
        &["✗ 2 of 2 pairs", "Dropped in node-b: filter INPUT #1", "node-a → node-b", "--dport 8472", "no-vxlan"],
    )?;
    ensure!(text.matches("Dropped").count() == 1 && text.lines().count() < 20, "{text}");
    cluster.is_clean()?;

    drop(rule);
    let healthy = report(&cluster.plugin(&format!("{SWEEP} -o json"))?, 0)?;
    ensure!(
        reach(&healthy) == ["works", "works"] && healthy["flows"].as_array().map(Vec::len) == Some(4),
        "{healthy:#}"
    );
    Ok(())
}

pub fn only_small_packets_pass(cluster: &Cluster) -> Result<()> {
    let cut = "table bridge cut { chain c { type filter hook forward priority 0; udp dport 8472 meta length > 1400 drop; }; }";
    cluster.lab.feed("fabric", "nft -f -", cut)?;
    let end = cluster.plugin(&format!("{SWEEP} --summary"));
    cluster.lab.run("fabric", "nft delete table bridge cut")?;
    let found: Value = serde_json::from_str(&end?.stdout)?;
    ensure!(reach(&found) == ["small-only", "small-only"], "{found:#}");
    Ok(())
}

/// The other nodes are only objects in the API server. They are newer than the two real ones, and no pod starts there.
pub fn a_thousand_nodes(cluster: &Cluster) -> Result<()> {
    let node = |number: u32| {
        let labels = json!({"pool": "paper", "topology.kubernetes.io/zone": "a"});
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("far-{number}"), "labels": labels}, "status": status})
    };
    let list = json!({"apiVersion": "v1", "kind": "List", "items": (0..998).map(node).collect::<Vec<_>>()});
    cluster.begin("kubectl create --validate=false -f -", &list.to_string())?.finish()?.success()?;
    let end = cluster.plugin("sweep --max-pods 4 --timeout 1.2s --start-timeout 15s");
    cluster.kubectl("delete --raw /api/v1/nodes?labelSelector=pool%3Dpaper")?;
    let end = end?;
    ensure!(end.stderr.matches("starting pod").count() == 4, "{}", end.stderr);
    let phrases = [
        "? These 2 nodes reach each other",
        "2 nodes could not be tried",
        "left out: 996 nodes (far-",
        "--max-pods is 4",
    ];
    has(&end.expect_status(2)?, &phrases)
}
