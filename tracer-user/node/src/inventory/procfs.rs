//! What only `/proc` tells about a namespace.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};
use std::{fs, io};

use super::netns::Netns;
use super::rtnetlink::optional;

/// A setting's value, or None if there is no such setting. `path` is below `/proc/sys`.
pub fn sysctl(netns: &Netns, path: &str) -> io::Result<Option<String>> {
    if !Path::new(path).components().all(|part| matches!(part, Component::Normal(_))) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    let value = netns.enter(|| optional(fs::read_to_string(Path::new("/proc/sys").join(path)), &[libc::ENOENT]))?;
    Ok(value.map(|value| value.trim_end().into()))
}

/// Whether lasthop is in the machine's first PID namespace, and so sees every process.
pub fn sees_every_process() -> bool {
    const PROC_PID_INIT_INO: u64 = 0xefff_fffc;
    fs::metadata("/proc/self/ns/pid").is_ok_and(|own| own.ino() == PROC_PID_INIT_INO)
}

/// Whether a program reads an NFQUEUE in the namespace. If that cannot be told, it says yes, which is the safe answer:
/// the caller then adds no hook.
pub fn has_nfqueue(netns: &Netns) -> bool {
    let queues = netns.enter(|| optional(fs::read("/proc/thread-self/net/netfilter/nfnetlink_queue"), &[libc::ENOENT]));
    queues.map_or(true, |queues| queues.is_some_and(|queues| !queues.is_empty()))
}
