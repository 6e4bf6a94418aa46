//! Lets a signal end lasthop even while it is stuck in a write that nobody reads.
//!
//! A session handles SIGINT, SIGTERM and SIGHUP itself, in order to finish its report. It cannot do that while a write
//! blocks it. So after such a signal, a watchdog thread ends the process if a file that it watches stays full.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, process, thread};

use lasthop_model::Outcome;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::output;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// The process ends when a file has been full at this many polls in a row.
const MAX_FULL_POLLS: u32 = 8;
/// The largest pipe that the kernel allows by default without `CAP_SYS_RESOURCE`.
pub const LARGEST_PIPE: usize = 1 << 20;

struct Shared {
    files: Mutex<Vec<OwnedFd>>,
    signalled: AtomicBool,
    status: AtomicU8,
}

#[derive(Clone)]
pub struct Watchdog(Arc<Shared>);

impl Watchdog {
    pub fn start() -> io::Result<Self> {
        let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
        let status = Outcome::Unknown.exit_status().into();
        let watchdog = Self(Arc::new(Shared { files: Mutex::default(), signalled: false.into(), status }));
        let on_thread = watchdog.clone();
        thread::Builder::new().spawn(move || {
            signals.forever().next();
            on_thread.0.signalled.store(true, Ordering::Relaxed);
            on_thread.exit_once_stalled();
        })?;
        Ok(watchdog)
    }

    pub fn is_signalled(&self) -> bool {
        self.0.signalled.load(Ordering::Relaxed)
    }

    /// From now on, the main thread may block in a write to this file.
    pub fn watch(&self, file: impl AsFd) {
        if let (Ok(mut files), Ok(file)) = (self.0.files.lock(), file.as_fd().try_clone_to_owned()) {
            files.push(file);
        }
    }

    /// Closes its copies of the files so far, since the reader of a pipe waits until every copy is closed.
    pub fn unwatch_all(&self) {
        if let Ok(mut files) = self.0.files.lock() {
            files.clear();
        }
    }

    /// Sets the status with which it would end the process. Until then, that is the status of an unknown outcome.
    pub fn set_status(&self, status: u8) {
        self.0.status.store(status, Ordering::Relaxed);
    }

    fn exit_once_stalled(&self) {
        let mut full_polls = 0;
        while full_polls < MAX_FULL_POLLS {
            thread::sleep(POLL_INTERVAL);
            let Ok(files) = self.0.files.lock() else { return };
            let full = files.iter().filter(|file| is_full(file)).inspect(|file| grow_pipe(file, LARGEST_PIPE));
            full_polls = if full.count() > 0 { full_polls + 1 } else { 0 };
        }
        if !is_full(io::stderr()) {
            output::warn("the output or the recording is cut short, as it was not read in time");
        }
        process::exit(self.0.status.load(Ordering::Relaxed).into());
    }
}

fn is_full(file: impl AsFd) -> bool {
    poll(&mut [PollFd::new(&file, PollFlags::OUT)], Some(&Timespec::default())) == Ok(0)
}

/// If the file is a smaller pipe, gives it this capacity. What lasthop has left to write then fits in at once, and the
/// reader can take its time after lasthop has exited.
pub fn grow_pipe(file: impl AsFd, bytes: usize) {
    if rustix::pipe::fcntl_getpipe_size(&file).is_ok_and(|size| size < bytes) {
        let _ = rustix::pipe::fcntl_setpipe_size(&file, bytes);
    }
}
