//! How many file descriptors the inventory may keep open.
//!
//! Opening a socket in another namespace takes two `setns` calls, which is too slow to do for every packet. So the
//! inventory keeps sockets open, but never in so many namespaces that they take over a quarter of `RLIMIT_NOFILE`.

use rustix::process::{Resource, getrlimit};

fn limit() -> usize {
    getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

/// How many of the namespaces that packets have lately passed may stay open. Each takes at most eight descriptors.
pub fn max_active_namespaces() -> usize {
    (limit() / 64).clamp(4, 256)
}

/// In how many namespaces the changes to the rules may be followed all the time. Each takes two descriptors.
pub fn max_monitored_namespaces() -> usize {
    limit() / 16
}
