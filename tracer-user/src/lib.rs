//! lasthop follows a connection through the kernel, and says where it ends and why.
//!
//! This crate holds the commands of the two programs: their arguments, their files and their exit statuses. It must
//! not judge a packet or read the kernel; the crates beside it do that, as `docs/architecture.md` shows.
//!
//! Every module but [`cli`] only re-exports from those crates, and exists only on Linux. Other programs should prefer
//! the commands, their JSON and their exit statuses.

pub mod cli;
#[cfg(target_os = "linux")]
mod released;

#[cfg(target_os = "linux")]
pub use released::*;
