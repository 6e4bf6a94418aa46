//! The node's processes.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::nsfs::path_of_process;
use lasthop_model::NetnsId;

pub fn all() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn namespace_of(pid: u32) -> Option<NetnsId> {
    Some(NetnsId(fs::metadata(path_of_process(pid)).ok()?.ino() as u32))
}

pub fn name(pid: u32) -> Option<String> {
    Some(fs::read_to_string(format!("/proc/{pid}/comm")).ok()?.trim_end().to_owned())
}

/// The name of a process in this namespace that has the socket with this inode open.
pub fn holder_of_socket(namespace: NetnsId, inode: u32) -> Option<String> {
    /// A busy proxy has a descriptor for each connection, and its listeners are among the first.
    const MAX_DESCRIPTORS: usize = 4096;
    let socket = format!("socket:[{inode}]");
    let holds = |pid: &u32| {
        let mut descriptors =
            fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().take(MAX_DESCRIPTORS);
        descriptors.any(|entry| fs::read_link(entry.path()).is_ok_and(|target| target.as_os_str() == &*socket))
    };
    all().filter(|&pid| namespace_of(pid) == Some(namespace)).find(holds).and_then(name)
}

/// lasthop's children and their descendants, at most `limit` of them.
pub fn descendants(limit: usize) -> Vec<u32> {
    let children = |process: &str| -> Vec<u32> {
        let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
        let lists: String = threads.filter_map(|task| fs::read_to_string(task.path().join("children")).ok()).collect();
        lists.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
    };
    // These numbers are those of the PID namespace that /proc shows, which need not be lasthop's.
    let mut found = children("self");
    let mut next = 0;
    while let Some(pid) = found.get(next).filter(|_| found.len() < limit) {
        found.extend(children(&pid.to_string()));
        next += 1;
    }
    found.truncate(limit);
    found
}
