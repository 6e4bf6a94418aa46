//! `lasthop in-pod`, on a node that shares its kernel with others.

use anyhow::{Result, ensure};
use tests::lab::Process;
use tests::scenario::Expect::*;
use tests::scenario::judge;
use tests::tracer;

use crate::harness::Test;
use crate::{DROP_AT_WEB, cluster, group};

/// Leaves node-a only its own pods, and holds lasthop's input open as the plugin does.
const AS_A_CONTAINER: &str = r#"umount /run/netns/fabric /run/netns/node-b /run/netns/web
    mkfifo input; exec "$0" in-pod trace --json --timeout 2s --from client 10.43.0.80:80 <>input"#;

pub fn all() -> Vec<Test> {
    group!("in_pod": stops_at_its_own_node).into()
}

fn stops_at_its_own_node() -> Result<()> {
    let lab = cluster()?;
    lab.run("web", DROP_AT_WEB)?;
    let mut command = Process::command("unshare");
    command.args(["--mount", "--pid", "--fork", "--mount-proc", "sh", "-ec", AS_A_CONTAINER]).arg(tracer::binary()?);
    let end = lab.spawn("node-a", command, "")?.finish()?;
    let flow = end.only_flow()?;
    judge(&lab, &flow, &[Outcome("left-node"), Backend("10.42.2.10:8080"), Via("flannel.1"), EndsIn("node-a")])?;
    ensure!(!flow.to_string().contains("v-web"), "it saw the other node: {flow:#}");
    end.expect_status(3).map(drop)
}
