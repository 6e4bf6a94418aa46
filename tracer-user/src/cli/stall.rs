//! Lets Ctrl-C end lasthop even while it is stuck in a write that nobody reads.
//!
//! A session handles signals itself, to finish its report, and cannot while such a write holds it.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, process, thread};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// This many looks in a row at a file that takes nothing.
const PATIENCE: u32 = 8;
/// As for a flow whose end is not known.
const EXIT_STATUS: i32 = 3;

#[derive(Clone)]
pub struct Guard(Arc<Mutex<Vec<OwnedFd>>>);

impl Guard {
    pub fn start() -> io::Result<Self> {
        let (guard, mut signals) = (Self(Arc::default()), Signals::new([SIGINT, SIGTERM, SIGHUP])?);
        let files = guard.clone();
        thread::Builder::new().spawn(move || {
            signals.forever().next();
            let mut stalled = 0;
            while stalled < PATIENCE {
                thread::sleep(LOOK_EVERY);
                stalled = if files.any_is_full() { stalled + 1 } else { 0 };
            }
            process::exit(EXIT_STATUS);
        })?;
        Ok(guard)
    }

    /// From now on, the session may wait for this file.
    pub fn cover(&self, file: impl AsFd) {
        if let (Ok(mut files), Ok(file)) = (self.0.lock(), file.as_fd().try_clone_to_owned()) {
            files.push(file);
        }
    }

    /// The session has finished with the files so far. A pipe's reader is waiting for them to close.
    pub fn uncover(&self) {
        if let Ok(mut files) = self.0.lock() {
            files.clear();
        }
    }

    fn any_is_full(&self) -> bool {
        let is_full =
            |file: &OwnedFd| poll(&mut [PollFd::new(file, PollFlags::OUT)], Some(&Timespec::default())) == Ok(0);
        self.0.lock().is_ok_and(|files| files.iter().any(is_full))
    }
}
