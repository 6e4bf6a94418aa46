//! Both programs for macOS and Windows. Zig compiles their C and links them, so neither system's SDK is needed.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use super::files::{self, PROGRAMS};
use super::frameworks;
use super::plugin::{Platform, System};
use crate::arch::Arch;
use crate::host::{self, Run};
use crate::toolchain::Rustc;
use crate::{lacking, packages};

const TARGETS: [(System, Arch, &str); 3] = [
    (System::MacOs, Arch::Arm64, "aarch64-apple-darwin"),
    (System::MacOs, Arch::X86_64, "x86_64-apple-darwin"),
    (System::Windows, Arch::X86_64, "x86_64-pc-windows-gnu"),
];
const ZIGBUILD_VERSION: &str = "0.24.1";
const ZIG_VERSION: &str = "0.17.1";

/// Release builds. Each platform's files are put in a new folder in `work`.
pub fn build(work: &Path) -> Result<Vec<Platform>> {
    // Build scripts run again when `RUSTC_BOOTSTRAP` changes, so these have a target folder of their own.
    let (tools, built) = (tools()?, host::workspace().join("target/laptops"));
    let stubs = built.join("frameworks");
    frameworks::write_stubs(&stubs)?;
    let platform = |(system, arch, target): (System, Arch, &str)| {
        let mut cargo = zigbuild(&tools)?;
        cargo.args(["--release", "--locked", "--package=tracer-user", "--bins", "--target", target, "--target-dir"]);
        cargo.arg(&built);
        if system == System::MacOs {
            cargo.env("CARGO_ENCODED_RUSTFLAGS", format!("-Lframework={}", stubs.display()));
        }
        cargo.run()?;

        let folder = work.join(target);
        fs::create_dir(&folder)?;
        let programs = PROGRAMS.map(|name| system.program(name));
        for name in &programs {
            fs::copy(built.join(target).join("release").join(name), folder.join(name))?;
        }
        fs::write(folder.join("copyright"), copyright(system, target)?)?;
        let files = programs.iter().map(String::as_str).chain(["copyright"]).map(|name| folder.join(name));
        Ok(Platform { system, arch, files: files.collect() })
    };
    TARGETS.into_iter().map(platform).collect()
}

/// As for arm64 Linux, the standard library is built from its source.
fn zigbuild(tools: &Path) -> Result<Command> {
    let mut cargo = host::cargo();
    let path = env::var_os("PATH").unwrap_or_default();
    cargo
        .args(["zigbuild", "-Zbuild-std"])
        .env("PATH", env::join_paths([tools.join("bin")].into_iter().chain(env::split_paths(&path)))?)
        .env("CARGO_ZIGBUILD_ZIG_PATH", tools.join("ziglang/zig"))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", Rustc::find()?.std_source()?);
    Ok(cargo)
}

/// The folder of the cache that holds cargo-zigbuild and Zig, which their makers publish as Python packages.
fn tools() -> Result<PathBuf> {
    let folder = host::cache()?.join(format!("zigbuild-{ZIGBUILD_VERSION}-zig-{ZIG_VERSION}"));
    if !folder.exists() {
        if !lacking::has_program("pip3") {
            packages::install(&["python3-pip"])?;
        }
        eprintln!("Installing cargo-zigbuild {ZIGBUILD_VERSION} and Zig {ZIG_VERSION}, once");
        // Made aside, so that an interrupted run leaves nothing that looks complete.
        let work = tempfile::tempdir_in(host::cache()?)?;
        Command::new("pip3")
            .args(["install", "--quiet", "--no-compile", "--only-binary=:all:", "--target"])
            .arg(work.path().join("tools"))
            .args([format!("cargo-zigbuild=={ZIGBUILD_VERSION}"), format!("ziglang=={ZIG_VERSION}")])
            .run()
            .context("cannot install the linker for macOS and Windows; give --linux-only to go without them")?;
        fs::rename(work.path().join("tools"), &folder)?;
    }
    Ok(folder)
}

/// An archive holds the Linux programs too, so this adds to what is said of those.
fn copyright(system: System, target: &str) -> Result<String> {
    let runtime = match system {
        System::Windows => "the MinGW-w64 runtime (ZPL-2.1), LLVM's libunwind (Apache-2.0 WITH LLVM-exception),\n",
        _ => "",
    };
    Ok(format!(
        "{}\nThat is said of the programs for Linux. Those for {target} are linked with\n\
         {runtime}Zig's compiler runtime (MIT), and these crates:\n\n{}",
        files::copyright()?,
        files::crates(target)?
    ))
}
