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

/// The systemd service that a process belongs to, by the path of its cgroup. A container belongs to none.
pub fn unit(pid: u32) -> Option<String> {
    let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?;
    let last = cgroups.lines().find_map(|line| line.strip_prefix("0::"))?.rsplit('/').next()?;
    last.ends_with(".service").then(|| last.to_owned())
}

/// A process that has the socket with this inode open. Those in the socket's namespace are searched first,
/// and then the others, since a node's proxy may listen in its pods' namespaces.
pub fn holder_of_socket(namespace: NetnsId, inode: u32) -> Option<u32> {
    /// A busy proxy has a descriptor for each connection, and its listeners are among the first.
    const MAX_OF_ONE: usize = 2048;
    const MAX_IN_ALL: usize = 8192;
    let (inside, outside): (Vec<u32>, Vec<u32>) = all().partition(|&pid| namespace_of(pid) == Some(namespace));
    let descriptors = |pid: u32| {
        let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        entries.take(MAX_OF_ONE).map(move |entry| (pid, entry.path()))
    };
    let socket = format!("socket:[{inode}]");
    let mut searched = inside.into_iter().chain(outside).flat_map(descriptors).take(MAX_IN_ALL);
    Some(searched.find(|(_, path)| fs::read_link(path).is_ok_and(|target| target.as_os_str() == &*socket))?.0)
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
