//! Something that a task needs, which this machine lacks and `xtask` cannot install.
//!
//! A test that meets this error counts as skipped, and not as failed, unless every test is required.

use std::path::Path;
use std::{env, error, fmt};

use anyhow::Result;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lacking {
    pub what: String,
    /// How to get it.
    pub remedy: String,
}

impl Lacking {
    pub fn error(what: impl Into<String>, remedy: impl Into<String>) -> anyhow::Error {
        Self { what: what.into(), remedy: remedy.into() }.into()
    }
}

impl fmt::Display for Lacking {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "this machine lacks {}; {}", self.what, self.remedy)
    }
}

impl error::Error for Lacking {}

/// Whether a program is on the `PATH`, or where root's programs are.
pub fn has_program(name: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).chain(["/usr/sbin", "/sbin"].map(Into::into)).any(|folder| Path::exists(&folder.join(name)))
}

/// Fails with [`Lacking`], unless the program is there.
pub fn require(program: &str, remedy: &str) -> Result<()> {
    if has_program(program) { Ok(()) } else { Err(Lacking::error(program, remedy)) }
}
