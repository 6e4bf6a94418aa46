//! The Debian packages that the tests need. They are installed where there is `apt-get`, and named where there is not.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use anyhow::Result;

use crate::host::{self, Run};
use crate::lacking::{self, Lacking};
use crate::root;

/// What the lab runs.
pub const LAB: &[&str] = &[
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
pub const GUEST: &[&str] =
    &["busybox-static", "debian-archive-keyring", "kmod", "openvswitch-common", "qemu-system-x86", "xz-utils"];
/// What tests compare lasthop with, or drive it by.
pub const ORACLES: &[&str] = &["openssl", "strace", "tcpdump", "tmux", "tshark"];

pub const NEEDS_DEBIAN: &str = "these tests unpack Debian's packages, so run them on Debian 12 or in a container of it";

/// A file that shows that a system without `dpkg` has what the package holds: a program's name, or a whole path.
fn telltale(package: &str) -> &str {
    match package {
        "binutils" => "objcopy",
        "busybox-static" => "busybox",
        "debian-archive-keyring" => "/usr/share/keyrings/debian-archive-keyring.gpg",
        "groff-base" => "groff",
        "iproute2" => "tc",
        "iptables" => "iptables-legacy",
        "iputils-ping" => "ping",
        "kmod" => "depmod",
        "libseccomp2" => "/usr/lib64/libseccomp.so.2",
        "nftables" => "nft",
        "openvswitch-common" => "ovs-ofctl",
        "qemu-system-arm" => "qemu-system-aarch64",
        "qemu-user" => "qemu-aarch64",
        "gcc-aarch64-linux-gnu" | "libc6-dev-arm64-cross" => "aarch64-linux-gnu-gcc",
        "rpm" => "rpmbuild",
        "qemu-system-x86" => "qemu-system-x86_64",
        "util-linux" => "unshare",
        "wireguard-tools" => "wg",
        "xz-utils" => "xz",
        program => program,
    }
}

fn missing<'a>(packages: &[&'a str]) -> Result<Vec<&'a str>> {
    if !lacking::has_program("dpkg-query") {
        return Ok(packages.iter().copied().filter(|package| !lacking::has_program(telltale(package))).collect());
    }
    let listing =
        Command::new("dpkg-query").args(["--show", "--showformat=${db:Status-Status} ${Package}\n"]).read()?;
    let installed: Vec<_> = listing.lines().filter_map(|line| line.strip_prefix("installed ")).collect();
    Ok(packages.iter().copied().filter(|package| !installed.contains(package)).collect())
}

/// Fails with [`Lacking`] if some of the packages cannot be had. Each is tried only once in a run.
pub fn install(packages: &[&'static str]) -> Result<()> {
    static TRIED: Mutex<Vec<&str>> = Mutex::new(Vec::new());
    let mut tried = TRIED.lock().expect("installing does not panic");
    let untried: Vec<_> = missing(packages)?.into_iter().filter(|package| !tried.contains(package)).collect();
    if !untried.is_empty() && lacking::has_program("apt-get") {
        install_with_apt(&untried);
        tried.extend(untried);
    }
    match missing(packages)?.join(" ") {
        names if names.is_empty() => Ok(()),
        names => Err(Lacking::error(
            format!("the packages that Debian 12 calls {names}"),
            "install them with this system's package manager",
        )),
    }
}

/// apt says why it fails, and the caller finds out what is still missing.
fn install_with_apt(packages: &[&str]) {
    eprintln!("Installing {}", packages.join(", "));
    let apt = |verb: &[&str], packages: &[&str]| {
        let mut apt = root::as_root("installing packages", "env");
        apt.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300"]);
        let ran = apt.args(verb).args(packages).stdout(Stdio::null()).run();
        ran.inspect_err(|error| eprintln!("Going on, though {error}")).is_ok()
    };
    // One unreachable source fails the update, and may well be one that these packages do not come from.
    apt(&["update"], &[]);
    let install = ["install", "--yes", "--no-install-recommends"];
    // Another release may lack one of the packages, and apt then installs none.
    if !apt(&install, packages) && packages.len() > 1 {
        for package in packages {
            apt(&install, &[package]);
        }
    }
}

/// The files of a package that would start a daemon on this machine if it were installed.
pub fn unpack(package: &str) -> Result<PathBuf> {
    let folder = host::cache()?.join(package);
    if !folder.exists() {
        lacking::require("apt-get", NEEDS_DEBIAN)?;
        let work = tempfile::tempdir_in(host::cache()?)?;
        let script = r#"apt-get -qq -oAPT::Sandbox::User=root download "$0" && dpkg-deb --extract ./*.deb files"#;
        Command::new("sh").args(["-c", script, package]).current_dir(&work).run()?;
        fs::rename(work.path().join("files"), &folder)?;
    }
    Ok(folder)
}
