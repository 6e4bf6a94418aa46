//! The real parts of Kubernetes, in the lab. `cargo xtask` installs them, and says where they are.

pub mod cluster;
pub mod control_plane;
pub mod user;

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

/// It is the API's token, and in the environment of every container.
pub const SECRET: &str = "hunter2";

/// A path within the folder that a variable names.
pub fn part(variable: &str, path: &str) -> Result<String> {
    let folder = env::var_os(variable).with_context(|| format!("{variable} is not set; run this by `cargo xtask`"))?;
    Ok(PathBuf::from(folder).join(path).display().to_string())
}
