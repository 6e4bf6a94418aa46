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
