//! The files that stand for network namespaces: `/proc/PID/ns/net`, and bind mounts of it.

use std::io;
use std::path::{Path, PathBuf};

use super::netns::Netns;

const NSFS_MAGIC: u64 = 0x6e73_6673;

/// Opens a namespace file. It refuses any other, such as the empty one that an unmounted namespace leaves, or a pipe.
pub fn open_namespace(path: &Path) -> io::Result<Netns> {
    if rustix::fs::statfs(path)?.f_type as u64 != NSFS_MAGIC {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    Netns::open(path)
}

pub fn path_of_process(pid: u32) -> PathBuf {
    format!("/proc/{pid}/ns/net").into()
}

pub fn file_name(path: &Path) -> Option<String> {
    Some(path.file_name()?.to_string_lossy().into_owned())
}
