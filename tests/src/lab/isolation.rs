//! Cuts the calling thread off from the machine's network, names and `/run`.

use std::fs;
use std::path::Path;

use anyhow::Result;
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::{Disguise, FOLDER};

const RESOLVER_FILES: [(&str, &str); 3] = [
    ("resolv.conf", "nameserver 10.43.0.10\noptions timeout:2 attempts:1\n"),
    ("hosts", "127.0.0.1 localhost\n10.43.0.80 storefront\n"),
    ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\nprotocols: files\nservices: files\n"),
];

#[allow(unsafe_code)]
pub fn enter(hostname: &str, disguise: &Disguise) -> Result<()> {
    // Where these are links into /run, they are about to dangle.
    let targets = RESOLVER_FILES.map(|(name, _)| fs::canonicalize(Path::new("/etc").join(name)));

    // SAFETY: the file descriptor table stays shared, which is all that other threads rely on.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::NEWNET | UnshareFlags::NEWUTS) }?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    mount("lab", "/run", "tmpfs", MountFlags::empty(), None)?;
    rustix::system::sethostname(hostname.as_bytes())?;
    fs::create_dir(FOLDER)?;

    for ((name, text), target) in RESOLVER_FILES.into_iter().zip(targets) {
        let Ok(target) = target else { continue };
        let ours = if target.starts_with("/run") { target.clone() } else { Path::new("/run").join(name) };
        fs::create_dir_all(ours.parent().unwrap_or(&ours))?;
        fs::write(&ours, disguise.apply(text))?;
        mount_bind(ours, target)?;
    }
    Ok(())
}
