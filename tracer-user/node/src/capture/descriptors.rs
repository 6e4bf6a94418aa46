//! The limit on open files.

use std::{fs, io};

use anyhow::{Error, Result, anyhow};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

/// Enough for the probes' maps, programs and links, and for what a session opens for a moment.
pub const NEEDED: usize = 112;

pub fn limit() -> usize {
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

/// How many more can be opened.
pub fn free() -> usize {
    match fs::read_dir("/proc/self/fd") {
        Ok(open) => limit().saturating_sub(open.count()),
        Err(error) if ran_out(&error) => 0,
        Err(_) => limit(),
    }
}

/// Fails if there are too few to start with. Running out later would give errors that point elsewhere.
pub fn check() -> Result<()> {
    if free() < NEEDED { Err(too_few()) } else { Ok(()) }
}

pub fn ran_out(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::MFILE)
}

pub fn too_few() -> Error {
    anyhow!("the limit of {} open files is too low; raise it with ulimit -n", limit())
}
