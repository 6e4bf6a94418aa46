//! Who owns a file, and whether two names lead to the same one, on Linux and macOS.

use std::fs::{File, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::process::geteuid;

const OWNER_ONLY: u32 = 0o600;

/// It is equal for all names and handles of one file.
#[derive(PartialEq, Eq)]
pub struct Identity {
    device: u64,
    inode: u64,
}

impl Identity {
    pub fn of(file: &File) -> Option<Self> {
        file.metadata().ok().map(Self::from)
    }

    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().map(Self::from)
    }
}

impl From<Metadata> for Identity {
    fn from(found: Metadata) -> Self {
        Self { device: found.dev(), inode: found.ino() }
    }
}

/// A standard stream, as a file that can be closed.
pub fn duplicate(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

/// Opens a file to write, and does not empty it. A new one is for its owner only.
pub fn create(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).mode(OWNER_ONLY).open(path)
}

pub fn keep_from_others(file: &File) -> io::Result<()> {
    // FAT and some network file systems have no modes, and refuse even the owner.
    let owned = file.metadata()?.uid() == geteuid().as_raw();
    file.set_permissions(Permissions::from_mode(OWNER_ONLY)).or_else(|error| owned.then_some(()).ok_or(error))
}

/// After `sudo lasthop trace -w FILE`, `lasthop show FILE` must need no root.
pub fn give_to_sudo_user(file: &File) {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    if geteuid().is_root() && id("SUDO_UID").is_some() {
        // If this fails the file stays root's, and opening it names the remedy.
        let _ = fchown(file, id("SUDO_UID"), id("SUDO_GID"));
    }
}
