//! The programs of an arm64 guest: Debian's packages for the lab, unpacked and never installed.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::arch::Arch;
use crate::archive::Archive;
use crate::host::{self, Run};
use crate::packages;

/// What every Debian system has, as far as the lab's commands use it, and the benchmarks' tcpdump.
const BASE: &[&str] =
    &["base-passwd", "coreutils", "dash", "grep", "kmod", "mount", "netbase", "procps", "sed", "tcpdump"];

/// The folder whose `usr` and `etc` the guest takes in place of this machine's.
pub fn arm64() -> Result<PathBuf> {
    let folder = host::cache()?.join("arm64-userland");
    if folder.exists() {
        return Ok(folder);
    }
    eprintln!("Fetching Debian's programs for arm64, once");
    let work = tempfile::tempdir_in(host::cache()?)?;
    let archive = Archive::open(work.path(), Arch::Arm64, "debian", "bookworm")?;
    let mut apt = archive.apt("apt-get");
    apt.args(["install", "--yes", "--download-only", "--no-install-recommends"])
        .args(BASE)
        .args(packages::LAB)
        .run()?;

    // Packages have files in both /bin and /usr/bin, which are one folder on a running system.
    let root = work.path().join("root");
    for name in ["bin", "sbin", "lib"] {
        fs::create_dir_all(root.join("usr").join(name))?;
        symlink(format!("usr/{name}"), root.join(name))?;
    }
    let unpack = r#"for deb; do dpkg-deb --fsys-tarfile "$deb" | tar --extract --keep-directory-symlink || exit; done"#;
    Command::new("sh").args(["-c", unpack, "sh"]).args(archive.files()?).current_dir(&root).run()?;
    // tcpdump's package would add its user as it was installed.
    for (name, more) in [("passwd", "tcpdump:*:999:65534::/:/bin/false\n"), ("group", "")] {
        let standard = fs::read_to_string(root.join(format!("usr/share/base-passwd/{name}.master")))?;
        fs::write(root.join("etc").join(name), standard + more)?;
    }
    // The lab mounts its own over these.
    ["hosts", "nsswitch.conf", "resolv.conf"].iter().try_for_each(|name| fs::write(root.join("etc").join(name), ""))?;
    fs::rename(root, &folder)?;
    Ok(folder)
}
