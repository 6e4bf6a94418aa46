//! Reads the node's files. A container that shares the node's PID namespace finds them under `/proc/1/root`.

use std::fs::{self, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

const LARGEST: u64 = 4 << 20;

/// The path by which lasthop can reach the node's file at `path`, if there is such a file.
pub fn find(path: &str) -> Option<PathBuf> {
    [PathBuf::from(path), format!("/proc/1/root{path}").into()].into_iter().find(|path| path.exists())
}

/// Reads a regular file of at most 4 MiB. Anything else is refused, since a pipe could block for ever.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    file.take(LARGEST + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST { Err(io::Error::other("it is larger than 4 MiB")) } else { Ok(bytes) }
}

/// A folder's entries, in order.
pub fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths: Vec<PathBuf> = fs::read_dir(folder)?.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    Ok(paths)
}
