//! Podman on node-b, with netavark.

use anyhow::Result;
use tests::scenario::Expect::*;
use tests::scenario::Scenario;
use tests::scenario::Step::*;

use crate::containers::{FRONT_TO_BACK, on_two_networks, write_runtime};

const SETTINGS: &str = r#"
containers = { cgroups = "no-conmon", log_driver = "none", default_ulimits = [], pids_limit = 0 }
network = { network_backend = "netavark" }
engine = { cgroup_manager = "cgroupfs", events_logger = "none", runtime = "/run/lab/runc" }
"#;
const STORAGE: &str = r#"storage = { driver = "vfs", runroot = "/run/containers", graphroot = "/var/lib/containers" }"#;

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("isolation", "A container calls one on another isolated network.", FRONT_TO_BACK)
            .stage([Do(|_| configure()), Do(|lab| on_two_networks(lab, "podman", "--disable-dns --opt isolate=true"))])
            .expect([Outcome("dropped"), Cause("rule-drop"), EndsIn("node-b"), Owner("podman observed")])
            .first_line("Podman isolates its networks")
            .repair([Run("node-b", "podman network connect back front")]),
    ]
}

fn configure() -> Result<()> {
    write_runtime()?;
    std::fs::write("/etc/containers/containers.conf", SETTINGS)?;
    Ok(std::fs::write("/etc/containers/storage.conf", STORAGE)?)
}
