//! Reads tables of legacy iptables, which the kernel only hands out whole.

use std::collections::hash_map::Entry;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::cache::now;
use crate::inventory::netns::Netns;
use lasthop_model::Family;
use lasthop_rules::{Chain, LegacyTable, Table};

const GET_INFO: i32 = 64;
const GET_ENTRIES: i32 = 65;
/// The sizes of a table's name, of `ipt_getinfo`, and of what precedes the entries in `ipt_get_entries`.
const NAME: usize = 32;
const INFO: usize = 84;
const ENTRIES: usize = 40;
/// These tables have no generation, so a snapshot is trusted for this long, or for a multiple of what reading it took.
const FRESH: Duration = Duration::from_millis(100);
const FRESH_PER_COST: u32 = 20;

/// The tables that exist. Asking the kernel about any other would create it, with its hooks, for good.
pub fn names(netns: &Netns, family: Family) -> Vec<String> {
    open_list(netns, family).map(|list| read_list(&list)).unwrap_or_default()
}

/// Opens the file that lists a namespace's tables. Returns None if the family's module is not loaded.
fn open_list(netns: &Netns, family: Family) -> Option<File> {
    let path = match family {
        Family::Ip => "/proc/thread-self/net/ip_tables_names",
        Family::Ip6 => "/proc/thread-self/net/ip6_tables_names",
        _ => return None,
    };
    // Either every namespace has the file or none has, so its absence shows without `setns`.
    Path::new(path).exists().then(|| netns.enter(|| File::open(path)).ok())?
}

fn read_list(list: &File) -> Vec<String> {
    // Linux has five tables for a family.
    let mut text = [0; 16 * NAME];
    let length = list.read_at(&mut text, 0).unwrap_or(0);
    String::from_utf8_lossy(&text[..length]).lines().map(str::to_owned).collect()
}

/// Calls `getsockopt`. The buffer holds the request before the call, and the answer after it.
#[allow(unsafe_code)]
fn ask(socket: &OwnedFd, family: Family, option: i32, buffer: &mut [u8]) -> io::Result<()> {
    let level = if family == Family::Ip6 { libc::IPPROTO_IPV6 } else { libc::IPPROTO_IP };
    let mut length = libc::socklen_t::try_from(buffer.len()).map_err(io::Error::other)?;
    // SAFETY: the kernel reads and writes at most `length` bytes, which the buffer has.
    let status =
        unsafe { libc::getsockopt(socket.as_raw_fd(), level, option, buffer.as_mut_ptr().cast(), &mut length) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

fn request(table: &Table, length: usize) -> Vec<u8> {
    let mut buffer = vec![0; length];
    buffer.iter_mut().zip(table.name.bytes().take(NAME - 1)).for_each(|(place, byte)| *place = byte);
    buffer
}

/// A table of 100,000 rules fills 8,000 ordinary pages, whose faults take longer than copying it.
#[allow(unsafe_code)]
fn prefer_huge_pages(buffer: &mut [u8]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = buffer.as_ptr().align_offset(HUGE_PAGE);
    if let Some(aligned) = buffer.get_mut(start..).filter(|aligned| aligned.len() >= HUGE_PAGE) {
        // SAFETY: the range lies within the buffer, and this advice changes none of its contents.
        unsafe { libc::madvise(aligned.as_mut_ptr().cast(), aligned.len() & !(HUGE_PAGE - 1), libc::MADV_HUGEPAGE) };
    }
}

fn word(info: &[u8], index: usize) -> u32 {
    info[NAME + 4 * index..].first_chunk().map_or(0, |bytes| u32::from_ne_bytes(*bytes))
}

fn entries(socket: &OwnedFd, table: &Table, info: &[u8]) -> io::Result<LegacyTable> {
    let size = word(info, 12);
    let mut buffer = request(table, ENTRIES + size as usize);
    prefer_huge_pages(&mut buffer);
    buffer[NAME..NAME + 4].copy_from_slice(&size.to_ne_bytes());
    ask(socket, table.family, GET_ENTRIES, &mut buffer)?;
    buffer.drain(..ENTRIES);
    let hooks = std::array::from_fn(|hook| (word(info, 0) >> hook & 1 != 0).then(|| word(info, 1 + hook) as usize));
    LegacyTable::new(table.clone(), hooks, buffer).ok_or_else(|| io::ErrorKind::InvalidData.into())
}

/// One table, as it was when it was read.
struct Snapshot {
    info: Vec<u8>,
    expires: Instant,
    /// When it was read, on the probes' clock.
    read: u64,
    /// When its rules were first found to differ from an earlier snapshot's.
    changed: u64,
    /// Reading it takes little time.
    small: bool,
    /// The probes' count of replaced tables, if that was the same before and after it was read.
    generation: Option<u64>,
    table: Arc<LegacyTable>,
    chains: FxHashMap<String, Arc<Chain>>,
}

/// The snapshots of one namespace's tables.
#[derive(Default)]
pub struct Legacy {
    snapshots: FxHashMap<Table, Snapshot>,
    /// The digest and `changed` of a snapshot that is being replaced. A large table is never held twice, so the old
    /// snapshot is dropped before the new one is read.
    replaced: FxHashMap<Table, (u64, u64)>,
    /// The tables that have been compared with the kernel's since [`Self::revalidate`], and whether they exist.
    checked: FxHashMap<Table, bool>,
    names: FxHashMap<Family, Vec<String>>,
    revalidated: Option<Instant>,
    /// Each family's list of tables, and the socket by which they are read. Both stay open until [`Self::close`].
    lists: FxHashMap<Family, File>,
    sockets: FxHashMap<Family, OwnedFd>,
}

impl Legacy {
    /// Makes the next use of each table compare it with the kernel's. Between two calls, a snapshot stays as it is.
    pub fn revalidate(&mut self) {
        self.checked.clear();
        self.names.clear();
        self.revalidated = Some(Instant::now());
    }

    /// As [`Self::revalidate`], but seldom enough to be called for every packet.
    pub fn revalidate_if_old(&mut self) {
        if self.revalidated.is_none_or(|revalidated| revalidated.elapsed() > FRESH) {
            self.revalidate();
        }
    }

    /// Expires the snapshot of each small table that was last read before `time`.
    pub fn expire_if_read_before(&mut self, time: u64) {
        for (table, snapshot) in
            self.snapshots.iter_mut().filter(|(_, snapshot)| snapshot.small && snapshot.read < time)
        {
            snapshot.expires = Instant::now();
            self.checked.remove(table);
        }
    }

    /// Whether the snapshot's rules were in force at `time`. A change counts from the moment when it was noticed.
    pub fn unchanged_since(&self, time: u64, table: &Table) -> bool {
        self.snapshots.get(table).is_some_and(|snapshot| snapshot.changed <= time)
    }

    pub fn names(&mut self, netns: &Netns, family: Family) -> Vec<String> {
        self.cached_names(netns, family).to_vec()
    }

    pub fn has_tables(&mut self, netns: &Netns, family: Family) -> bool {
        !self.cached_names(netns, family).is_empty()
    }

    fn cached_names(&mut self, netns: &Netns, family: Family) -> &[String] {
        self.names.entry(family).or_insert_with(|| match self.lists.entry(family) {
            Entry::Occupied(list) => read_list(list.get()),
            Entry::Vacant(place) => {
                open_list(netns, family).map(|list| read_list(place.insert(list))).unwrap_or_default()
            }
        })
    }

    /// Closes the descriptors, which keep the namespace alive.
    pub fn close(&mut self) {
        self.lists.clear();
        self.sockets.clear();
    }

    fn renew(&mut self, netns: &Netns, table: &Table) -> io::Result<()> {
        if !self.cached_names(netns, table.family).contains(&table.name) {
            return Err(io::ErrorKind::NotFound.into());
        }
        let domain = if table.family == Family::Ip6 { AddressFamily::INET6 } else { AddressFamily::INET };
        let open = || Ok(rustix::net::socket_with(domain, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?);
        let socket = &*match self.sockets.entry(table.family) {
            Entry::Occupied(socket) => socket.into_mut(),
            Entry::Vacant(place) => place.insert(netns.enter(open)?),
        };
        let mut info = request(table, INFO);
        ask(socket, table.family, GET_INFO, &mut info)?;
        if self.snapshots.get(table).is_some_and(|snapshot| snapshot.info == info && Instant::now() < snapshot.expires)
        {
            return Ok(());
        }
        let old = self.snapshots.remove(table).map(|old| (table.clone(), (old.table.digest(), old.changed)));
        self.replaced.extend(old);
        let (read, start) = (now(), Instant::now());
        let new = Arc::new(entries(socket, table, &info)?);
        let trusted = FRESH.max(start.elapsed() * FRESH_PER_COST);
        let old = self.replaced.remove(table);
        let changed = old.map_or(0, |(digest, changed)| if digest == new.digest() { changed } else { now() });
        let (expires, small, chains) = (Instant::now() + trusted, trusted == FRESH, FxHashMap::default());
        let snapshot = Snapshot { info, expires, read, changed, small, generation: None, table: new, chains };
        self.snapshots.insert(table.clone(), snapshot);
        Ok(())
    }

    fn snapshot(&mut self, netns: &Netns, table: &Table) -> Option<&mut Snapshot> {
        if !self.checked.contains_key(table) {
            // The kernel refuses a read if the table was replaced since its size was asked.
            let exists = self.renew(netns, table).or_else(|_| self.renew(netns, table)).is_ok();
            self.checked.insert(table.clone(), exists);
        }
        self.snapshots.get_mut(table).filter(|_| self.checked[table])
    }

    /// The table as it was in a generation, if that can still be had. [`Self::chain`] then gives its chains.
    pub fn as_of(
        &mut self,
        netns: &Netns,
        table: &Table,
        generation: u64,
        now: impl Fn() -> u64,
    ) -> Option<Arc<LegacyTable>> {
        if self.snapshots.get(table).is_none_or(|snapshot| snapshot.generation != Some(generation)) {
            (now() == generation).then_some(())?;
            self.snapshots.remove(table);
            self.revalidate();
            self.snapshot(netns, table)?.generation = Some(Some(now()).filter(|&now| now == generation)?);
        }
        self.checked.insert(table.clone(), true);
        self.table(netns, table)
    }

    pub fn table(&mut self, netns: &Netns, table: &Table) -> Option<Arc<LegacyTable>> {
        Some(self.snapshot(netns, table)?.table.clone())
    }

    pub fn chain(&mut self, netns: &Netns, table: &Table, name: &str) -> Option<Arc<Chain>> {
        let snapshot = self.snapshot(netns, table)?;
        if !snapshot.chains.contains_key(name) {
            snapshot.chains.insert(name.to_owned(), Arc::new(snapshot.table.chain(name)?));
        }
        snapshot.chains.get(name).cloned()
    }
}
