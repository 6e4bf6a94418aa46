//! This machine: its folders, and running programs on it.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the workspace")
}

pub fn home() -> Result<PathBuf> {
    env::home_dir().context("cannot find the home folder; set HOME")
}

/// Where downloaded tools and kernels are kept between runs.
pub fn cache() -> Result<PathBuf> {
    let base = match env::var_os("XDG_CACHE_HOME") {
        Some(base) if !base.is_empty() => PathBuf::from(base),
        _ => home()?.join(".cache"),
    };
    let cache = base.join("lasthop");
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}; set XDG_CACHE_HOME", cache.display()))?;
    Ok(cache)
}

pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(workspace());
    // `cargo run` describes xtask's package in these. Build scripts that watch them would run again on each change
    // between `cargo` and `cargo xtask`.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Running a program whose failure is an error.
pub trait Run {
    fn run(&mut self) -> Result<()>;
    /// Returns the standard output.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| format!("cannot start {}", self.get_program().display()))?;
        ensure!(status.success(), "`{}` failed ({status})", spell(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot start {}", self.get_program().display()))?;
        ensure!(output.status.success(), "`{}` failed ({})", spell(self), output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

fn spell(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

/// `NAME=VALUE`, as `env` takes it.
pub fn assignment((name, value): &(&str, &OsStr)) -> OsString {
    [OsStr::new(name), value].join(OsStr::new("="))
}

/// A folder that is removed on drop. It is under `target`, since a guest and the lab cover `/run`.
pub fn scratch() -> Result<TempDir> {
    let parent = workspace().join("target/scratch");
    fs::create_dir_all(&parent)?;
    Ok(tempfile::tempdir_in(parent)?)
}
