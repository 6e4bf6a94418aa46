//! The tests against real firewalls, container engines and daemons, which are kept in the cache and never installed.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::artifacts::Artifacts;
use crate::tally::Tally;
use crate::{packages, root};

pub const TEST: &str = "programs";
const PACKAGES: [&str; 11] = [
    "charon-systemd",
    "dbus-daemon",
    "docker.io",
    "firewalld",
    "keepalived",
    "libcharon-extra-plugins",
    "netavark",
    "podman",
    "runc",
    "strongswan-swanctl",
    "ufw",
];

/// `cargo xtask programs`
pub fn alone(filter: Option<&str>) -> Result<bool> {
    let mut tally = Tally::default();
    suite(&mut tally, &Artifacts::build(&["--bin", "lasthop", "--test", TEST])?, filter.unwrap_or_default());
    Ok(tally.conclude())
}

pub fn suite(tally: &mut Tally, artifacts: &Artifacts, filter: &str) {
    tally.suite("real firewalls, container engines and daemons", |tally| {
        let test = artifacts.root_test(TEST)?;
        let files = tally.need(from_debian(), Command::new(test).arg(filter))?;
        let variables =
            [("LASTHOP", artifacts.program("lasthop")?.as_os_str()), ("LASTHOP_PROGRAMS", files.as_os_str())];
        tally.watch(root::isolated(&variables, test).arg(filter))
    });
}

pub fn from_debian() -> Result<PathBuf> {
    packages::install(packages::LAB)?;
    packages::unpack_with_dependencies(TEST, &PACKAGES)
}
