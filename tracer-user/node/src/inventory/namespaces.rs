//! Finds the node's network namespaces, and what they are called.
//!
//! It keeps paths, not open files, since an open namespace cannot die with its pod. A namespace that no mount and no process's
//! main thread holds cannot be found, nor can one whose processes are outside lasthop's PID namespace.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

use rustc_hash::{FxHashMap, FxHashSet};

use super::descriptors;
use super::netns::Netns;
use super::nsfs::{file_name, open_namespace, path_of_process};
use super::pods::Pods;
pub use super::source::Source;
use lasthop_model::{Namespace, NetnsId};

/// The second is the host's folder, as a container that shares the host's processes sees it.
const NAMED: [&str; 2] = ["/run/netns", "/proc/1/root/run/netns"];
const RESCAN_AFTER: Duration = Duration::from_millis(500);

/// The files by which one namespace can be opened.
#[derive(Debug, Default)]
struct Entry {
    /// Its files under `/run/netns`.
    named: Vec<PathBuf>,
    mount: Option<PathBuf>,
    /// The lowest pid of a process in it, which is most often the oldest process.
    pid: Option<u32>,
}

impl Entry {
    fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.named.iter().chain(&self.mount).cloned().chain(self.pid.map(path_of_process))
    }

    /// Opens the first path that still leads to this namespace. A name or a pid may have been used again since the scan.
    fn open(&self, id: NetnsId) -> Option<(Netns, PathBuf)> {
        self.paths().find_map(|path| Some((open_namespace(&path).ok().filter(|netns| netns.id() == id)?, path)))
    }
}

#[derive(Debug)]
pub struct Namespaces {
    own: Netns,
    entries: BTreeMap<NetnsId, Entry>,
    scanned: Instant,
    /// The ids that a scan has looked for and not found.
    missed: FxHashSet<NetnsId>,
    /// What [`Self::keep_open`] has opened, or has failed to.
    kept_open: FxHashMap<NetnsId, Option<Netns>>,
    pods: Pods,
    /// A namespace that a runtime made was described, and no pod was found for it.
    met_nameless_pod: bool,
}

impl Namespaces {
    /// The calling thread's namespace becomes [`Self::own`].
    pub fn scan() -> io::Result<Self> {
        Ok(Self { entries: entries(), ..Self::unscanned(Netns::current()?) })
    }

    /// Knows only `own`, until it is asked for another namespace.
    pub(crate) fn unscanned(own: Netns) -> Self {
        Self {
            own,
            entries: BTreeMap::new(),
            scanned: Instant::now(),
            missed: FxHashSet::default(),
            kept_open: FxHashMap::default(),
            pods: Pods::default(),
            met_nameless_pod: false,
        }
    }

    pub fn own(&self) -> Netns {
        self.own.clone()
    }

    /// The namespaces of the last scan that can still be opened, lasthop's own first.
    pub fn all(&self) -> Vec<Netns> {
        self.each().collect()
    }

    /// As [`Self::all`], with only one open at a time.
    pub fn each(&self) -> impl Iterator<Item = Netns> {
        let others = self.entries.keys().filter(|&&id| id != self.own.id());
        std::iter::once(self.own()).chain(others.filter_map(|&id| self.open(id)))
    }

    /// Opens a namespace. The first time that an id is not found, it scans again; after that, at most twice a second.
    pub fn get(&mut self, id: NetnsId) -> Option<Netns> {
        let found = self.open(id).or_else(|| {
            if self.missed.insert(id) {
                self.rescan()
            } else {
                self.refresh()
            }
            self.open(id)
        })?;
        self.missed.remove(&id);
        Some(found)
    }

    /// As [`Self::get`], but cheap enough for every event: the namespace stays open until [`Self::close_all`].
    pub(crate) fn keep_open(&mut self, id: NetnsId) -> Option<&Netns> {
        if !self.kept_open.contains_key(&id) {
            if self.kept_open.len() >= descriptors::max_active_namespaces() {
                self.close_all();
            }
            let opened = self.get(id);
            self.kept_open.insert(id, opened);
        }
        self.kept_open.get(&id)?.as_ref()
    }

    /// Closes the namespaces that [`Self::keep_open`] has opened, so that they can be deleted.
    pub(crate) fn close_all(&mut self) {
        self.kept_open.clear();
    }

    /// Scans again, unless it has just done so.
    pub fn refresh(&mut self) {
        if self.scanned.elapsed() >= RESCAN_AFTER {
            self.rescan();
        }
    }

    /// What `--from` names: a pod, a container, a pid, or a namespace's name or path.
    pub fn source(&mut self, text: &str) -> anyhow::Result<Source> {
        self.refresh();
        self.pods.ensure_read(self.own.id(), self.entries.keys().copied());
        let files = self.entries.values().flat_map(|entry| entry.named.iter().chain(&entry.mount));
        Source::find(text, &files.map(PathBuf::as_path).collect::<Vec<_>>(), &self.pods)
    }

    /// What a namespace is called, and the path by which it can be opened.
    pub fn describe(&mut self, id: NetnsId) -> Option<Namespace> {
        self.get(id)?;
        let own = id == self.own.id();
        self.pods.ensure_read(id, self.entries.keys().copied());
        let unlisted = Entry::default();
        let entry = self.entries.get(&id).unwrap_or(&unlisted);
        let host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        let file = entry.named.first().and_then(|path| file_name(path));
        // A pod with `hostNetwork`, such as lasthop's own, must not give its name to the node's namespace.
        let pod = self.pods.name_of(id).filter(|_| !own && entry.pid != Some(1));
        self.met_nameless_pod |= pod.is_none() && file.as_ref().is_some_and(|file| file.starts_with("cni-"));
        let name = (pod.map(str::to_owned).or(file))
            .or_else(|| (entry.pid == Some(1) || own && self.first_process_is_hidden()).then(host))
            .or_else(|| entry.pid.and_then(process_name))
            .or_else(|| entry.mount.as_deref().and_then(file_name))
            .unwrap_or_else(|| if own { host() } else { format!("net:[{}]", id.0) });
        Some(Namespace { name, path: entry.open(id).map(|(_, path)| path.to_string_lossy().into_owned()), own })
    }

    /// What a namespace is called, or its number if it cannot be opened.
    pub(crate) fn name(&mut self, id: NetnsId) -> String {
        self.describe(id).map_or_else(|| id.fallback_name(), |described| described.name)
    }

    /// Why a namespace may lack its pod's name.
    pub fn pod_trouble(&self) -> Option<&str> {
        let absent = "no container runtime, CNI cache or pod log folder on this node has them";
        self.pods.trouble().or(self.met_nameless_pod.then(|| self.pods.runtime_error().unwrap_or(absent)))
    }

    fn first_process_is_hidden(&self) -> bool {
        self.entries.values().all(|entry| entry.pid != Some(1))
    }

    fn open(&self, id: NetnsId) -> Option<Netns> {
        if id == self.own.id() { Some(self.own()) } else { Some(self.entries.get(&id)?.open(id)?.0) }
    }

    fn rescan(&mut self) {
        self.entries = entries();
        self.scanned = Instant::now();
    }
}

fn entries() -> BTreeMap<NetnsId, Entry> {
    let mut entries = BTreeMap::<NetnsId, Entry>::new();
    for folder in NAMED {
        let mut paths: Vec<PathBuf> = fs::read_dir(folder).into_iter().flatten().flatten().map(|f| f.path()).collect();
        paths.sort();
        for path in paths {
            let Ok(netns) = open_namespace(&path) else { continue };
            let named = &mut entries.entry(netns.id()).or_default().named;
            if named.iter().all(|known| known.file_name() != path.file_name()) {
                named.push(path);
            }
        }
    }
    for (id, path) in mounts(&fs::read("/proc/thread-self/mountinfo").unwrap_or_default()) {
        let entry = entries.entry(id).or_default();
        if entry.named.is_empty() {
            entry.mount = Some(path);
        }
    }
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let Some(pid) = process.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
        let Ok(link) = fs::read_link(path_of_process(pid)) else { continue };
        if let Some(id) = link.to_str().and_then(id_in) {
            let lowest = &mut entries.entry(id).or_default().pid;
            *lowest = Some(lowest.map_or(pid, |lowest| lowest.min(pid)));
        }
    }
    entries
}

fn process_name(pid: u32) -> Option<String> {
    let name = fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some(format!("{} (pid {pid})", String::from_utf8_lossy(name.trim_ascii_end())))
}

/// The number in `net:[4026531840]`.
fn id_in(text: &str) -> Option<NetnsId> {
    text.strip_prefix("net:[")?.strip_suffix(']')?.parse().ok().map(NetnsId)
}

/// The network namespaces that a `mountinfo` lists.
fn mounts(mountinfo: &[u8]) -> impl Iterator<Item = (NetnsId, PathBuf)> {
    mountinfo.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut fields = line.split(|&byte| byte == b' ').skip(3);
        Some((id_in(str::from_utf8(fields.next()?).ok()?)?, unescape(fields.next()?)))
    })
}

/// Undoes the octal escapes of `mountinfo`, where the kernel writes a space as `\040`.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    loop {
        let (byte, rest) = match field {
            [] => return OsString::from_vec(path).into(),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
        };
        path.push(byte);
        field = rest;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_network_namespaces_are_taken_from_the_mounts() {
        let mountinfo = b"25 1 8:1 / / rw - ext4 /dev/sda1 rw\n\
            90 25 0:4 net:[4026532301] /run/docker/netns/a\\040b rw - nsfs nsfs rw\n\
            91 25 0:4 mnt:[4026532302] /run/snapd/ns/x.mnt rw - nsfs nsfs rw\n";
        assert_eq!(mounts(mountinfo).collect::<Vec<_>>(), [(NetnsId(4_026_532_301), "/run/docker/netns/a b".into())]);
    }
}
