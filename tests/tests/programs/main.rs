//! lasthop against real firewalls, container engines and failover and IPsec daemons. See `cargo xtask programs`.

mod containers;
mod docker;
mod firewalld;
#[path = "../e2e/harness.rs"]
#[allow(dead_code)]
mod harness;
mod install;
mod keepalived;
mod podman;
mod strongswan;
mod ufw;

use crate::harness::Test;

fn main() -> std::process::ExitCode {
    let programs = [
        ("ufw", ufw::all()),
        ("firewalld", firewalld::all()),
        ("docker", docker::all()),
        ("podman", podman::all()),
        ("keepalived", keepalived::all()),
        ("strongswan", strongswan::all()),
    ];
    let mut tests = Vec::new();
    for (program, scenarios) in programs {
        for scenario in scenarios {
            let name = format!("{program}::{}", scenario.name);
            tests.push(Test::new(name, move || scenario.prove_and_test(install::install)));
        }
    }
    harness::main(tests)
}
