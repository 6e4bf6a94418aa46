//! A private BPF file system, which holds links in place of descriptors.
//!
//! It is mounted nowhere and ends with its last descriptor, so `kill -9` still leaves nothing. A link that it held last
//! is removed by a kernel worker, and nobody waits for that. That is unsafe on the kernels that
//! [`Hazards::pinned_links`](crate::kernel::hazards::Hazards::pinned_links) describes.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use rustix::fs::{AtFlags, unlinkat};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use crate::kernel::bpf;

pub struct Bpffs {
    root: Arc<OwnedFd>,
    /// How many links it has been given. Each is named by its number.
    count: u64,
}

/// Links that stay attached until this is dropped.
pub struct Pinned {
    root: Arc<OwnedFd>,
    names: Vec<String>,
}

impl Bpffs {
    pub fn new() -> io::Result<Self> {
        let context = fsopen("bpf", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_create(&context)?;
        let root = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?;
        Ok(Self { root: Arc::new(root), count: 0 })
    }

    /// After this, the links' descriptors can be closed.
    pub fn pin(&mut self, links: &[OwnedFd]) -> io::Result<Pinned> {
        let mut pinned = Pinned { root: self.root.clone(), names: Vec::new() };
        for link in links {
            self.count += 1;
            bpf::pin(link.as_fd(), &format!("/proc/self/fd/{}/{}", self.root.as_raw_fd(), self.count))?;
            pinned.names.push(self.count.to_string());
        }
        Ok(pinned)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        for name in &self.names {
            // If this fails, the link goes with the file system.
            let _ = unlinkat(&self.root, name, AtFlags::empty());
        }
    }
}

/// Leaves the removal of links on functions to the kernel.
///
/// Closing one waits for RCU grace periods under a global lock, a sixth of a second each. A single link is closed here
/// all the same, as are any that cannot be handed over.
pub fn close_without_waiting(links: Vec<OwnedFd>) {
    if links.len() <= 1 {
        return;
    }
    let pinned = Bpffs::new().and_then(|mut bpffs| bpffs.pin(&links));
    let pinned = pinned.inspect_err(|error| log::debug!("waiting for each link to go: {error}"));
    drop(links);
    drop(pinned);
}
