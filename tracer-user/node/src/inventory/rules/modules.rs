//! Whether a request can be sent without making the kernel load a module.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::OnceLock;

pub fn has_nftables() -> bool {
    static SAFE_UNLOADED: OnceLock<bool> = OnceLock::new();
    Path::new("/sys/module/nf_tables").exists()
        || *SAFE_UNLOADED.get_or_init(|| !Path::new("/proc/modules").exists() || built_in())
}

/// Whether using a module surely loads nothing: it is loaded or built in, or the kernel takes no modules.
pub fn needs_no_loading(module: &str) -> bool {
    Path::new("/sys/module").join(module).exists()
        || !Path::new("/proc/modules").exists()
        || is_listed_as_built_in(module) == Some(true)
}

/// None if the kernel's list cannot be read.
fn is_listed_as_built_in(module: &str) -> Option<bool> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let list = fs::read_to_string(format!("/lib/modules/{release}/modules.builtin")).ok()?;
    let file = format!("/{module}.ko");
    Some(list.lines().any(|line| line.ends_with(&file)))
}

/// Code that is built in has no directory under `/sys/module` unless it takes parameters.
fn built_in() -> bool {
    if Path::new("/sys/module").exists()
        && let Some(listed) = is_listed_as_built_in("nf_tables")
    {
        return listed;
    }
    File::open("/proc/kallsyms").is_ok_and(|symbols| {
        let mut lines = BufReader::new(symbols).lines().map_while(Result::ok);
        lines.any(|line| line.split_whitespace().nth(2) == Some("nft_do_chain"))
    })
}
