//! The tests behind real proxies and resolvers, which are kept in the cache and never installed as daemons.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::artifacts::Artifacts;
use crate::tally::Tally;
use crate::{conda, packages, root};

pub const TEST: &str = "proxies";
/// `dnsmasq-base` has the program and no service. The rest are what nginx and HAProxy link with.
const PACKAGES: [&str; 5] = ["dnsmasq-base", "liblua5.3-0", "libopentracing-c-wrapper0", "libpcre2-8-0", "libsystemd0"];

/// `cargo xtask proxies`
pub fn alone(filter: Option<&str>) -> Result<bool> {
    let mut tally = Tally::default();
    suite(&mut tally, &Artifacts::build(&["--bin", "lasthop", "--test", TEST])?, filter.unwrap_or_default());
    Ok(tally.conclude())
}

pub fn suite(tally: &mut Tally, artifacts: &Artifacts, filter: &str) {
    tally.suite("real proxies and resolvers", |tally| {
        let test = artifacts.root_test(TEST)?;
        let fetched = from_debian().and_then(|programs| Ok([programs, vec![coredns()?]].concat()));
        let programs = tally.need(fetched, Command::new(test).arg(filter))?;
        let mut variables: Vec<(&str, &OsStr)> =
            programs.iter().map(|(name, path)| (*name, path.as_os_str())).collect();
        variables.push(("LASTHOP", artifacts.program("lasthop")?.as_os_str()));
        tally.watch(root::isolated(&variables, test).arg(filter))
    });
}

/// Each program, after the variable that names it to the tests.
pub fn from_debian() -> Result<Vec<(&'static str, PathBuf)>> {
    let (nginx, haproxy) = (packages::unpack("nginx")?, packages::unpack("haproxy")?);
    packages::install(&[packages::LAB, &PACKAGES].concat())?;
    Ok(vec![
        ("LASTHOP_NGINX", nginx.join("usr/sbin/nginx")),
        ("LASTHOP_HAPROXY", haproxy.join("usr/sbin/haproxy")),
        ("LASTHOP_DNSMASQ", "dnsmasq".into()),
    ])
}

pub fn coredns() -> Result<(&'static str, PathBuf)> {
    let prefix = conda::install("coredns", "CoreDNS", &["coredns"], &["bin/coredns"])?;
    Ok(("LASTHOP_COREDNS", prefix.join("bin/coredns")))
}
