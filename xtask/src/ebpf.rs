//! Builds the probes into the objects that `tracer-user` embeds.
//!
//! They are committed, so the same compiler must make the same bytes in any checkout on any machine.

#[path = "../../tracer-user/probes/sources.rs"]
mod sources;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::host::{self, Run, workspace};
use crate::toolchain::Rustc;

const TARGET: &str = "bpfel-unknown-none";
/// Each object, and the features that it is built with.
const OBJECTS: [(&str, &str); 2] = [("probes.o", ""), ("direct.o", "direct")];
const AS_RUSTC: &str = "LASTHOP_XTASK_WRAPS_RUSTC";

pub fn renew() -> Result<()> {
    let rustc = Rustc::find()?;
    let digest = sources::digest(workspace())?;
    for (name, features) in OBJECTS {
        let object = build(&rustc, features)?;
        fs::write(committed(name), &object)?;
        println!("Wrote tracer-user/probes/{name} ({} bytes)", object.len());
    }
    fs::write(committed("sources.sha256"), digest)?;
    fs::write(committed("rustc.version"), format!("{}\n", rustc.release))?;
    Ok(())
}

pub fn check() -> Result<()> {
    let rustc = Rustc::find()?;
    let built_by = committed_compiler()?;
    ensure!(
        built_by == rustc.release,
        "the committed probes were built by Rust {built_by}, and Rust {} makes other bytes",
        rustc.release
    );
    for (name, features) in OBJECTS {
        ensure!(
            fs::read_to_string(committed("sources.sha256"))? == sources::digest(workspace())?
                && fs::read(committed(name))? == build(&rustc, features)?,
            "tracer-user/probes/{name} is not what its sources build; run `cargo xtask ebpf`"
        );
    }
    Ok(())
}

pub fn clippy() -> Result<()> {
    cargo(&Rustc::find()?, "clippy")?.args(["--", "-D", "warnings"]).run()
}

/// The Rust release that built the committed object.
pub fn committed_compiler() -> Result<String> {
    let version = fs::read_to_string(committed("rustc.version"));
    Ok(version.context("cannot read tracer-user/probes/rustc.version; run `cargo xtask ebpf`")?.trim().to_owned())
}

fn committed(name: &str) -> PathBuf {
    workspace().join("tracer-user/probes").join(name)
}

fn target_dir() -> PathBuf {
    workspace().join("target/ebpf")
}

fn build(rustc: &Rustc, features: &str) -> Result<Vec<u8>> {
    cargo(rustc, "build")?.args(["--features", features]).run()?;
    Ok(fs::read(target_dir().join(TARGET).join("probes/probes"))?)
}

fn cargo(rustc: &Rustc, verb: &str) -> Result<Command> {
    let library = rustc.std_source()?;
    let flags = [
        // aya insists on one. It would use it only to read registers, which the probes do by themselves.
        "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
        // The instruction set that every kernel from 5.10 on verifies well.
        "-Ctarget-cpu=v2".to_owned(),
        "-Cdebuginfo=0".to_owned(),
        // Without this, the linker turns every fill of memory into a call, which 5.10's verifier cannot cope with.
        "-Clink-arg=--disable-expand-memcpy-in-order".to_owned(),
        format!("-Clinker={}", rustc.linker()?.display()),
        format!("--remap-path-prefix={}=/library", library.display()),
    ];

    let mut cargo = host::cargo();
    cargo
        .args([verb, "--package", "tracer-ebpf", "--bin", "probes", "--profile", "probes", "--target", TARGET])
        .args(["-Zbuild-std=core", "--target-dir"])
        .arg(target_dir())
        // Stable Rust ships no `core` for eBPF; these two let it build one.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("RUSTC_WRAPPER", env::current_exe()?)
        .env(AS_RUSTC, "1");
    Ok(cargo)
}

pub fn called_as_rustc() -> bool {
    env::var_os(AS_RUSTC).is_some()
}

/// Runs rustc for cargo, without what ties the output to this machine: cargo salts every symbol with a hash of the
/// folder that `core` came from, and panic locations name the folder that each crate was unpacked to.
pub fn wrap_rustc() -> Result<()> {
    let mut words = env::args().skip(1);
    let mut rustc = Command::new(words.next().context("cargo named no compiler")?);
    let words: Vec<String> = words.collect();
    match (env::var("CARGO_PKG_NAME"), env::var("CARGO_PKG_VERSION"), env::var("CARGO_MANIFEST_DIR")) {
        (Ok(name), Ok(version), Ok(folder)) if words.iter().any(|word| word == TARGET) => {
            let salt = format!("metadata={name}-{version}");
            rustc.args(words.iter().map(|word| if word.starts_with("metadata=") { &salt } else { word }));
            rustc.arg(format!("--remap-path-prefix={folder}={name}"));
        }
        _ => {
            rustc.args(&words);
        }
    }
    Err(rustc.exec()).context("cannot start rustc")
}
