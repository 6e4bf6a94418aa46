//! How a connection ended, as the client's system calls saw it.

use rustix::io::Errno;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The server sent its whole answer, or closed the connection cleanly.
    Answered,
    /// A system call failed with this errno.
    Failed(i32),
    TimedOut,
    Cancelled,
}

impl From<Errno> for Ending {
    fn from(errno: Errno) -> Self {
        Self::Failed(errno.raw_os_error())
    }
}
