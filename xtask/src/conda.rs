//! Programs from conda-forge, which `micromamba` installs into the cache.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::host::{self, Run};
use crate::lacking;

/// Returns the cache's `folder`, into which the packages are installed unless it has all the `files`. Messages call
/// them `what`.
pub fn install(folder: &str, what: &str, packages: &[impl AsRef<OsStr>], files: &[&str]) -> Result<PathBuf> {
    let prefix = host::cache()?.join(folder);
    if !files.iter().all(|file| prefix.join(file).exists()) {
        lacking::require("micromamba", &format!("put it on the PATH, and it fetches {what} from conda-forge"))?;
        eprintln!("Installing {what}");
        Command::new("micromamba")
            .args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"])
            .arg(&prefix)
            .args(packages)
            .run()
            .with_context(|| format!("cannot install {what} from conda-forge"))?;
    }
    Ok(prefix)
}
