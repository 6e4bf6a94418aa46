//! What `unix.rs` offers, on Windows. A file there has no mode: it takes its folder's access list.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::windows::io::AsHandle;
use std::path::Path;

use same_file::Handle;

/// It is equal for all names and handles of one file.
#[derive(PartialEq, Eq)]
pub struct Identity(Handle);

impl Identity {
    pub fn of(file: &File) -> Option<Self> {
        file.try_clone().and_then(Handle::from_file).ok().map(Self)
    }

    pub fn at(path: &Path) -> Option<Self> {
        Handle::from_path(path).ok().map(Self)
    }
}

/// A standard stream, as a file that can be closed.
pub fn duplicate(stream: impl AsHandle) -> io::Result<File> {
    stream.as_handle().try_clone_to_owned().map(File::from)
}

/// Opens a file to write, and does not empty it.
pub fn create(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).open(path)
}

/// Leaves that to the folder's access list.
pub fn keep_from_others(_: &File) -> io::Result<()> {
    Ok(())
}

/// Does nothing, since an elevated program runs as the same user.
pub fn give_to_sudo_user(_: &File) {}
