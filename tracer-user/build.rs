//! Refuses to build lasthop around a probe object that is older than its sources, and names the commit.

#[path = "probes/sources.rs"]
mod sources;

use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=probes");
    for input in sources::INPUTS {
        println!("cargo::rerun-if-changed=../{input}");
    }
    let built_from = fs::read_to_string("probes/sources.sha256").unwrap_or_default();
    if built_from != sources::digest(Path::new(".."))? {
        println!("cargo::error=the probes' sources changed since probes/probes.o was built; run `cargo xtask ebpf`");
    }
    println!("cargo::rustc-env=LASTHOP_COMMIT={}", commit().unwrap_or_else(|| "unknown commit".into()));
    Ok(())
}

/// `$LASTHOP_COMMIT`, for a build from sources without their history; else the checkout's.
fn commit() -> Option<String> {
    println!("cargo::rerun-if-env-changed=LASTHOP_COMMIT");
    if let Ok(given) = env::var("LASTHOP_COMMIT") {
        return Some(given);
    }
    // Sources that were unpacked inside another repository must not take its commit.
    Path::new("../.git").exists().then_some(())?;
    let git = |arguments: &[&str]| {
        let output = Command::new("git").args(arguments).output().ok().filter(|output| output.status.success())?;
        Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
    };
    for moves_with_it in ["HEAD".into(), "logs/HEAD".into()].into_iter().chain(git(&["symbolic-ref", "HEAD"])) {
        let path = git(&["rev-parse", "--git-path", &moves_with_it]).filter(|path| Path::new(path).exists());
        path.inspect(|path| println!("cargo::rerun-if-changed={path}"));
    }
    git(&["rev-parse", "--short=12", "HEAD"])
}
