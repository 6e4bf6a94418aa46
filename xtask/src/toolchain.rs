//! What stable Rust lacks for other targets: their standard library or its source, and a linker for eBPF.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use crate::host::{self, Run};
use crate::lacking::{self, Lacking};

const LINKER_VERSION: &str = "0.13.0";
const LIBRARY: &str = "lib/rustlib/src/rust/library";

pub struct Rustc {
    pub release: String,
    llvm_major: String,
    sysroot: PathBuf,
}

impl Rustc {
    pub fn find() -> Result<Self> {
        let about = Command::new("rustc").arg("-vV").read()?;
        let field = |name: &str| {
            about.lines().find_map(|line| line.strip_prefix(name)).with_context(|| format!("rustc -vV lacks {name:?}"))
        };
        Ok(Self {
            release: field("release: ")?.to_owned(),
            llvm_major: field("LLVM version: ")?.chars().take_while(char::is_ascii_digit).collect(),
            sysroot: Command::new("rustc").args(["--print", "sysroot"]).read()?.trim().into(),
        })
    }

    /// The folder that holds the standard library's source.
    pub fn std_source(&self) -> Result<PathBuf> {
        let from_rustup = self.sysroot.join(LIBRARY);
        let prefix = host::cache()?.join(format!("rust-src-{}", self.release));
        let from_conda = prefix.join(LIBRARY);
        if let Some(found) = [&from_rustup, &from_conda].into_iter().find(|path| path.join("Cargo.lock").exists()) {
            return Ok(found.clone());
        }
        eprintln!("Installing rust-src {}", self.release);
        let added = Command::new("rustup").args(["component", "add", "rust-src"]).stderr(Stdio::null()).run();
        if added.is_ok() && from_rustup.exists() {
            return Ok(from_rustup);
        }
        if !lacking::has_program("micromamba") {
            return Err(Lacking::error("rust-src", "run `rustup component add rust-src`, or install micromamba"));
        }
        Command::new("micromamba")
            .args(["create", "--yes", "--quiet", "--no-deps", "--channel", "conda-forge", "--prefix"])
            .arg(&prefix)
            .arg(format!("rust-src={}", self.release))
            .run()
            .context("neither rustup nor micromamba could install rust-src; try `rustup component add rust-src`")?;
        Ok(from_conda)
    }

    /// Whether the standard library is there for each of these targets, after rustup was asked for any that is not.
    pub fn add_targets(&self, targets: &[&str]) -> bool {
        let installed =
            || targets.iter().all(|target| self.sysroot.join("lib/rustlib").join(target).join("lib").exists());
        installed() || Command::new("rustup").args(["target", "add"]).args(targets).run().is_ok() && installed()
    }

    /// bpf-linker, built on the LLVM that rustc itself uses: no other is sure to read its bitcode.
    pub fn linker(&self) -> Result<PathBuf> {
        let root = host::cache()?.join(format!("bpf-linker-{LINKER_VERSION}-rust-{}", self.release));
        let linker = root.join("bin/bpf-linker");
        if linker.exists() {
            return Ok(linker);
        }
        eprintln!("Building bpf-linker {LINKER_VERSION}, once; this takes about a minute");
        let llvm = self.llvm_library()?;
        let libraries = root.join("llvm/lib");
        if libraries.exists() {
            fs::remove_dir_all(&libraries)?;
        }
        fs::create_dir_all(&libraries)?;
        symlink(&llvm, libraries.join("libLLVM.so"))?;
        symlink(&llvm, libraries.join(llvm.file_name().context("libLLVM has no name")?))?;
        host::cargo()
            .args(["install", "--quiet", "bpf-linker", "--debug", "--locked", "--version", LINKER_VERSION])
            .args(["--no-default-features", "--features", &format!("llvm-{}", self.llvm_major), "--root"])
            .arg(&root)
            // LLVM does the work, so the rest needs no optimising.
            .env("CARGO_PROFILE_DEV_DEBUG", "false")
            .env("LLVM_PREFIX", root.join("llvm"))
            .run()
            .context("cannot build bpf-linker; try the Rust release that tracer-user/probes/rustc.version names")?;
        Ok(linker)
    }

    fn llvm_library(&self) -> Result<PathBuf> {
        fs::read_dir(self.sysroot.join("lib"))?
            .flatten()
            .find(|entry| entry.file_name().to_string_lossy().starts_with("libLLVM.so."))
            .map(|entry| entry.path())
            .context("this rustc has no libLLVM of its own, which bpf-linker needs; install Rust with rustup")
    }
}
