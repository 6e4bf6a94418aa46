//! The Debian packages that the tests need. They are installed where there is `apt-get`, and named where there is not.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use anyhow::Result;
use sha2::{Digest, Sha256};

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
        "python3-pip" => "pip3",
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
    let script = r#"apt-get -qq -oAPT::Sandbox::User=root download "$1" && dpkg-deb --extract ./*.deb files"#;
    unpack_by(script, package, &[package])
}

/// One tree with the files of these packages, and of all that they need and this machine lacks. Its name begins with
/// `name`. As on an installed system, `/lib` and its like are links into `/usr`.
pub fn unpack_with_dependencies(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let script = r#"mkdir partial
        apt-get -qq -oAPT::Sandbox::User=root -oDebug::NoLocking=1 -oDir::Cache::Archives="$PWD" \
            install --yes --download-only --reinstall --no-install-recommends "$@"
        for folder in bin lib lib64 sbin; do mkdir -p files/usr/$folder; ln -s usr/$folder files; done
        for deb in ./*.deb; do dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C files; done"#;
    // The cache must not answer with the tree of an earlier list.
    let digest = format!("{:x}", Sha256::digest(packages.join(" ")));
    unpack_by(script, &format!("{name}-{}", &digest[..8]), packages)
}

/// Unless the cache has `name`, runs a script that takes the packages as its arguments, and makes the folder `files`.
fn unpack_by(script: &str, name: &str, packages: &[&str]) -> Result<PathBuf> {
    let folder = host::cache()?.join(name);
    if !folder.exists() {
        lacking::require("apt-get", NEEDS_DEBIAN)?;
        let work = tempfile::tempdir_in(host::cache()?)?;
        Command::new("sh").args(["-ec", script, "sh"]).args(packages).current_dir(&work).run()?;
        fs::rename(work.path().join("files"), &folder)?;
    }
    Ok(folder)
}
