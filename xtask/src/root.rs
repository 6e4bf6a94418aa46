//! What needs root: Debian packages, and tests on this machine's own kernel. Nothing is built as root.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Once;

use anyhow::{Context, Result};

use crate::host::{self, Run};

/// What the lab runs.
pub const LAB_PACKAGES: &[&str] = &[
    "binutils",
    "busybox-static",
    "conntrack",
    "curl",
    "ethtool",
    "iproute2",
    "ipset",
    "iptables",
    "iputils-ping",
    "ipvsadm",
    "nfacct",
    "nftables",
    "openssl",
    "openvpn",
    "socat",
    "util-linux",
    "wireguard-tools",
];
pub const GUEST_PACKAGES: &[&str] =
    &["busybox-static", "debian-archive-keyring", "kmod", "openvswitch-common", "qemu-system-x86", "xz-utils"];
/// What tests compare lasthop with, or drive it by.
pub const ORACLE_PACKAGES: &[&str] = &["openssl", "tcpdump", "tmux", "tshark"];

/// The shell stays as process 1, so that the command takes Ctrl-C as usual.
const PRIVATE: &str = r#"trap 'exit 130' INT TERM; mount -t tmpfs run /run && ip link set lo up && "$@""#;

pub fn install(packages: &[&str]) -> Result<()> {
    let listing = Command::new("dpkg-query").args(["--show", "--showformat=${db:Status-Status} ${Package}\n"]).read();
    let listing =
        listing.with_context(|| format!("this needs Debian or Ubuntu, to install {}", packages.join(", ")))?;
    let installed: Vec<_> = listing.lines().filter_map(|line| line.strip_prefix("installed ")).collect();
    let missing: Vec<_> = packages.iter().copied().filter(|package| !installed.contains(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    eprintln!("Installing {}", missing.join(", "));
    let apt = || {
        let mut apt = as_root("installing packages", "env");
        apt.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"]);
        apt.stdout(Stdio::null());
        apt
    };
    // One unreachable source fails the update, and may well be one that these packages do not come from.
    if let Err(error) = apt().arg("update").run() {
        eprintln!("Going on, though {error}");
    }
    apt().args(["install", "--yes", "--no-install-recommends"]).args(missing).run()
}

/// The files of a package that would start a daemon on this machine if it were installed.
pub fn unpack(package: &str) -> Result<PathBuf> {
    let folder = host::cache()?.join(package);
    if !folder.exists() {
        let work = tempfile::tempdir_in(host::cache()?)?;
        let script = r#"apt-get -qq -oAPT::Sandbox::User=root download "$0" && dpkg-deb --extract ./*.deb files"#;
        Command::new("sh").args(["-c", script, package]).current_dir(&work).run()?;
        fs::rename(work.path().join("files"), &folder)?;
    }
    Ok(folder)
}

/// Runs as root in private mount, network and PID namespaces: no packet can leave, and no process outlives it.
pub fn isolated(variables: &[(&str, &OsStr)], program: impl AsRef<OsStr>) -> Command {
    let mut command = as_root("making network namespaces and loading probes", "env");
    command.arg("PATH=/usr/sbin:/usr/bin:/sbin:/bin").args(variables.iter().map(host::assignment));
    command.args(["unshare", "--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    command.args(["sh", "-c", PRIVATE, "sh"]).arg(program);
    command
}

/// Fails early, if root is not to be had.
pub fn check() -> Result<()> {
    isolated(&[], "true").run().context("cannot make private namespaces; this needs root, or sudo")
}

fn as_root(purpose: &str, program: &str) -> Command {
    static TOLD: Once = Once::new();
    if rustix::process::geteuid().is_root() {
        return Command::new(program);
    }
    TOLD.call_once(|| eprintln!("Root is needed for {purpose}, so this uses sudo. Nothing is built as root."));
    let mut sudo = Command::new("sudo");
    sudo.arg(program);
    sudo
}
