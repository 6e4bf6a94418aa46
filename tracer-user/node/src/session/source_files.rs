//! Gives COMMAND the `resolv.conf` and `hosts` of the source that `--from` names, so that it resolves names alike.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::mount::{MountPropagationFlags, mount_bind, mount_change};
use rustix::thread::UnshareFlags;

const FILES: [&str; 2] = ["resolv.conf", "hosts"];

/// Mounts the files in `etc` over those in `/etc`. Only the calling thread and its children see that.
pub fn mount_over_etc(etc: &Path) -> Result<()> {
    let differing = |name: &'static str| {
        let theirs = fs::read(etc.join(name)).ok()?;
        (fs::read(Path::new("/etc").join(name)).ok()? != theirs).then_some((name, theirs))
    };
    let files: Vec<(&str, Vec<u8>)> = FILES.into_iter().filter_map(differing).collect();
    if files.is_empty() {
        return Ok(());
    }
    bind_copies(&files).with_context(|| format!("cannot give COMMAND the name settings in {}", etc.display()))
}

fn bind_copies(files: &[(&str, Vec<u8>)]) -> io::Result<()> {
    // SAFETY: the table of descriptors stays shared.
    #[allow(unsafe_code)]
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS | UnshareFlags::NEWNS) }?;
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    for (name, contents) in files {
        // The kernel cannot bind-mount a file from another mount namespace. So a copy is mounted, and then unlinked.
        let copy = std::env::temp_dir().join(format!("lasthop-{}-{name}", std::process::id()));
        let mut file = OpenOptions::new().write(true).create_new(true).open(&copy)?;
        let bound = file.write_all(contents).and_then(|()| Ok(mount_bind(&copy, Path::new("/etc").join(name))?));
        fs::remove_file(&copy)?;
        bound?;
    }
    Ok(())
}
