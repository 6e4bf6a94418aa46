//! Leaves the removal of slow links to the kernel.
//!
//! Closing a link to a function waits for grace periods under one lock, a sixth of a second each. A link that a BPF
//! file system held last is removed by a kernel worker, and nobody waits. This file system is mounted nowhere and ends
//! with its descriptor.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use crate::kernel::bpf;

/// A single link is soon gone, and is closed here, as is whatever cannot be handed over.
pub fn close_without_waiting(links: Vec<OwnedFd>) {
    if links.len() <= 1 {
        return;
    }
    let hold = || -> io::Result<OwnedFd> {
        let context = fsopen("bpf", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_create(&context)?;
        let folder = fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?;
        for link in &links {
            bpf::pin(link.as_fd(), &format!("/proc/self/fd/{}/{}", folder.as_raw_fd(), link.as_raw_fd()))?;
        }
        Ok(folder)
    };
    let holder = hold().inspect_err(|error| log::debug!("waiting for each link to go: {error}"));
    drop(links);
    drop(holder);
}
