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

/// Code that is built in has no directory under `/sys/module` unless it takes parameters.
fn built_in() -> bool {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    if Path::new("/sys/module").exists()
        && let Ok(list) = fs::read_to_string(format!("/lib/modules/{release}/modules.builtin"))
    {
        return list.lines().any(|line| line.ends_with("/nf_tables.ko"));
    }
    File::open("/proc/kallsyms").is_ok_and(|symbols| {
        let mut lines = BufReader::new(symbols).lines().map_while(Result::ok);
        lines.any(|line| line.split_whitespace().nth(2) == Some("nft_do_chain"))
    })
}
