//! The programs that filter a socket's packets because of its cgroup, as systemd's `IPAddressDeny=` does.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use lasthop_model::{CgroupFilter, CgroupFilters, CgroupFiltersAt, Private};

use super::netns::Netns;
use super::{server_socket, tc};
use crate::kernel::bpf;

const MOST_CGROUPS: usize = 20_000;
const MOST_PROGRAMS: usize = 8;

pub fn filters(netns: &Netns, asked: &CgroupFiltersAt) -> io::Result<CgroupFilters> {
    let mounts = fs::read_to_string("/proc/self/mounts")?;
    let root = mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<&str>>()[..] {
        [_, folder, "cgroup2", ..] => Some(Path::new(folder)),
        _ => None,
    });
    let root = root.ok_or(io::ErrorKind::NotFound)?;
    let all = below(root);
    let id = server_socket::cgroup(netns, asked.protocol, asked.local, asked.remote)?;
    let own = all.iter().find(|(inode, _)| Some(*inode) == id).map(|(_, path)| path);
    let cgroups: Vec<&Path> = match own {
        Some(own) => own.ancestors().take_while(|above| above.starts_with(root)).collect(),
        None => [root].into_iter().chain(all.iter().map(|(_, path)| path.as_path())).collect(),
    };
    let programs = cgroups.into_iter().flat_map(|cgroup| {
        // A cgroup may be removed at any time.
        let ids = File::open(cgroup).and_then(|folder| bpf::packet_filters(folder.as_fd(), asked.ingress));
        let name = cgroup.file_name().filter(|_| cgroup != root).map_or("/".into(), |name| name.to_string_lossy());
        let filter = move |id| CgroupFilter { program: tc::program_name(id), cgroup: Private(name.to_string()) };
        ids.unwrap_or_default().into_iter().map(filter)
    });
    Ok(CgroupFilters { of_the_socket: own.is_some(), programs: programs.take(MOST_PROGRAMS).collect() })
}

/// Every cgroup below `root`, with its id, which is its folder's inode.
fn below(root: &Path) -> Vec<(u64, PathBuf)> {
    let children = |folder: &Path| -> Vec<(u64, PathBuf)> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.map(|entry| (entry.ino(), entry.path())).collect()
    };
    let (mut found, mut next) = (children(root), 0);
    while let Some((_, folder)) = found.get(next).filter(|_| found.len() < MOST_CGROUPS) {
        found.extend(children(folder));
        next += 1;
    }
    found
}
