//! `top` across the cluster, from the plugin and as a DaemonSet.

use anyhow::{Result, ensure};
use serde_json::Value;
use tests::kubernetes::cluster::Cluster;
use tests::kubernetes::user::DROP_WEB;
use tests::wait;

pub fn one_table(cluster: &Cluster) -> Result<()> {
    let _rule = cluster.rule("node-b", DROP_WEB)?;
    let mut top = cluster.begin("kubectl lasthop top --selector pool=real --json --service shop/web", "")?;
    top.until("both nodes count", |top| Ok(top.stderr()?.matches(": counting").count() == 2))?;
    ensure!(cluster.fetch().is_err());
    top.interrupt()?;
    let table: Value = serde_json::from_str(&top.finish()?.expect_status(1)?)?;
    let rows = table["losses"].as_array().into_iter().flatten();
    let named: Vec<_> = rows.filter(|row| !row["example"]["verdict"]["cause"].is_null()).collect();
    let is_right = |row: &Value| row["node"] == "node-b" && row["cause"] == "rule-drop" && row["pod"] == "shop/web";
    ensure!(matches!(named[..], [row] if is_right(row) && row["flows"] == 1), "{table:#}");
    Ok(())
}

/// The lab has no controller for DaemonSets, so the test makes node-b's pod from the template.
pub fn daemon_set(cluster: &Cluster) -> Result<()> {
    let manifest = cluster.plugin("generate daemonset -n shop")?.success()?;
    let accepted = cluster.begin("kubectl create --dry-run=server -o json -f -", &manifest)?.finish()?.success()?;
    let mut spec = serde_json::from_str::<Value>(&accepted)?["spec"]["template"]["spec"].take();
    spec["nodeName"] = "node-b".into();
    let pod = tests::kubernetes::cluster::object("v1", "Pod", "shop", "top", serde_json::json!({"spec": spec}));
    cluster.apply(&[pod])?;

    let page =
        || Ok::<_, anyhow::Error>(cluster.lab.start("fabric", "curl -s 192.0.2.2:9473/metrics")?.finish()?.stdout);
    wait::until("the first count", || Ok(page()?.contains("lasthop_observing")))?;
    let _rule = cluster.rule("node-b", DROP_WEB)?;
    wait::until("the loss", || {
        Ok(cluster.fetch().is_err() && page()?.contains(r#"{cause="rule-drop",place="node-b""#))
    })?;
    cluster.kubectl("delete -n shop pod/top").map(drop)
}
