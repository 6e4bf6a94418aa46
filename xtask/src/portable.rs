//! `cargo xtask portable`: type-checks both programs for macOS and Windows. Nothing is linked or run.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;

use crate::host::{self, Run};
use crate::toolchain::Rustc;

const TARGETS: [&str; 2] = ["aarch64-apple-darwin", "x86_64-pc-windows-msvc"];
/// Some build scripts compile C, which a type check never reads. This takes the place of those systems' compilers and
/// archivers, and leaves an empty file for each one that is asked for.
const NO_COMPILER: &str = r#"#!/bin/sh
for word; do
    case $word in
    -out:*) : >"${word#-out:}" ;;
    *.a) : >"$word" ;;
    esac
done
"#;

pub fn check() -> Result<()> {
    let folder = host::workspace().join("target/portable");
    let no_compiler = folder.join("no-compiler");
    fs::create_dir_all(&folder)?;
    fs::write(&no_compiler, NO_COMPILER)?;
    fs::set_permissions(&no_compiler, Permissions::from_mode(0o755))?;

    let mut cargo = host::cargo();
    // In the ordinary target folder, the procedural macros and the build scripts are already built.
    cargo.args(["check", "--locked", "--package=tracer-user", "--bins"]);
    let rustc = Rustc::find()?;
    if !rustc.add_targets(&TARGETS) {
        eprintln!("rustup cannot install the standard library for macOS and Windows, so it is built from its source");
        // Build scripts watch RUSTC_BOOTSTRAP, and would run again for each ordinary build in the same folder.
        cargo.args(["-Zbuild-std=std", "--target-dir"]).arg(&folder);
        cargo.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", rustc.std_source()?);
    }
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Dwarnings").env("CARGO_INCREMENTAL", "0");
    for target in TARGETS {
        cargo.args(["--target", target]);
        cargo.envs(["CC", "AR"].map(|tool| (format!("{tool}_{}", target.replace('-', "_")), &no_compiler)));
    }
    cargo.run()
}
