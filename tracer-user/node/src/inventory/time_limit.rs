//! A time limit for blocking work that cannot be cancelled, such as reading from a hung file system.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

/// Runs `work` on a new thread. Gives None if it takes longer than `limit`, and the thread is then left to finish.
pub fn within<T: Send + 'static>(limit: Duration, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (sender, result) = mpsc::channel();
    thread::Builder::new().spawn(move || drop(sender.send(work()))).ok()?;
    result.recv_timeout(limit).ok()
}
