//! Refuses to build lasthop around a probe object that is older than its sources.

#[path = "probes/sources.rs"]
mod sources;

use std::path::Path;
use std::{fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=probes");
    for input in sources::INPUTS {
        println!("cargo::rerun-if-changed=../{input}");
    }
    let built_from = fs::read_to_string("probes/sources.sha256").unwrap_or_default();
    if built_from != sources::digest(Path::new(".."))? {
        println!("cargo::error=the probes' sources changed since probes/probes.o was built; run `cargo xtask ebpf`");
    }
    Ok(())
}
