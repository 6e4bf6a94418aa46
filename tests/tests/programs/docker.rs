//! Docker's daemon on node-b.

use anyhow::Result;
use tests::lab::{Lab, Proxy};
use tests::scenario::Client::*;
use tests::scenario::Expect::*;
use tests::scenario::Scenario;
use tests::scenario::Step::*;

use crate::containers::{FRONT_TO_BACK, on_two_networks, write_runtime};
use crate::install::start;

const SETTINGS: &str = r#"{"storage-driver": "vfs", "group": "root", "oom-score-adjust": 0,
    "default-runtime": "lab", "runtimes": {"lab": {"path": "/run/lab/runc"}}}"#;

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("forward", "Docker turns forwarding on, and sets its policy.", Target("client", "10.43.0.80:80"))
            .stage([KubeProxy(Proxy::Iptables), Sysctl("node-b", "ipv4/ip_forward", "0"), Do(start_docker)])
            .expect([Outcome("dropped"), Cause("policy-drop"), EndsIn("node-b"), Owner("docker inferred")])
            .repair_as_suggested(),
        Scenario::new("isolation", "A container calls one on another network.", FRONT_TO_BACK)
            .stage([Do(start_docker), Do(|lab| on_two_networks(lab, "docker", ""))])
            .expect([Outcome("dropped"), Cause("rule-drop"), EndsIn("node-b"), Owner("docker observed")])
            .first_line("Docker isolates its networks")
            .repair([Run("node-b", "docker network connect back front")]),
    ]
}

fn start_docker(lab: &Lab) -> Result<()> {
    write_runtime()?;
    std::fs::write("/etc/docker/daemon.json", SETTINGS)?;
    start(lab, "node-b", "dockerd", "docker version")
}
