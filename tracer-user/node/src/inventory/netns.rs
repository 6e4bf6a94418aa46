//! An open network namespace.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::netlink::Netlink;
use lasthop_model::NetnsId;

/// An open namespace file. It keeps the namespace alive, so hold it no longer than it is needed.
#[derive(Clone, Debug)]
pub struct Netns {
    id: NetnsId,
    file: Arc<File>,
}

impl Netns {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self { id: NetnsId(file.metadata()?.ino() as u32), file: Arc::new(file) })
    }

    /// The calling thread's namespace.
    pub fn current() -> io::Result<Self> {
        Self::open(Path::new("/proc/thread-self/ns/net"))
    }

    /// Runs `work` on a thread in a new, empty namespace. That lives only as long as what `work` opens in it.
    pub(crate) fn in_a_new_one<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
        let apart = || {
            // SAFETY: only the network namespace is unshared, not the table of descriptors.
            #[allow(unsafe_code)]
            unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?;
            Ok(work())
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, apart)?;
            thread.join().map_err(|_| io::Error::other("a thread panicked"))?
        })
    }

    pub fn id(&self) -> NetnsId {
        self.id
    }

    /// Moves the calling thread into the namespace, and leaves it there.
    pub fn join(&self) -> io::Result<()> {
        Ok(move_into_link_name_space(self.file.as_fd(), Some(LinkNameSpaceType::Network))?)
    }

    /// Runs `work` with the calling thread inside the namespace.
    pub fn enter<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let home = Self::current()?;
        if home.id == self.id {
            return work();
        }
        self.join()?;
        let result = work();
        home.join()?;
        result
    }

    pub fn netlink(&self, protocol: Option<rustix::net::Protocol>) -> io::Result<Netlink> {
        self.enter(|| Netlink::open(protocol))
    }
}

impl AsFd for Netns {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.file.as_fd()
    }
}
