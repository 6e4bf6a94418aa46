//! The architectures that lasthop is built for. This machine is x86-64, and cross-compiles for arm64.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use crate::toolchain::Rustc;
use crate::{host, packages};

const ARM64_TARGET: &str = "aarch64-unknown-linux-gnu";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    Arm64,
}

impl Arch {
    /// As Rust, QEMU and RPM call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    /// As Debian, Kubernetes and OCI call it.
    pub fn debian(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// `cargo VERB`, set to build for it. For arm64 the programs are always static.
    pub fn cargo(self, verb: &str) -> Result<Command> {
        ensure!(cfg!(target_arch = "x86_64"), "the packages and the guests are made on an x86-64 machine");
        let mut cargo = host::cargo();
        cargo.arg(verb);
        if self == Self::Arm64 {
            packages::install(&["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
            // The standard library is built from its source, which the probes need anyway.
            cargo
                .args(["-Zbuild-std", "--target", ARM64_TARGET, "--target-dir"])
                .arg(arm64_folder())
                .env("RUSTC_BOOTSTRAP", "1")
                .env("__CARGO_TESTS_ONLY_SRC_ROOT", Rustc::find()?.std_source()?)
                .env("CARGO_INCREMENTAL", "0")
                .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc")
                .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUSTFLAGS", "-Ctarget-feature=+crt-static");
        }
        Ok(cargo)
    }

    /// Runs one of its static programs on this machine.
    pub fn command(self, program: &Path) -> Result<Command> {
        if self == Self::X86_64 {
            return Ok(Command::new(program));
        }
        packages::install(&["qemu-user"])?;
        let mut emulator = Command::new("qemu-aarch64");
        emulator.arg(program);
        Ok(emulator)
    }
}

/// Build scripts run again when `RUSTC_BOOTSTRAP` changes, so arm64 has a target folder of its own.
fn arm64_folder() -> PathBuf {
    host::workspace().join("target/arm64")
}

/// Where a profile's arm64 programs are.
pub fn arm64_programs(profile: &str) -> PathBuf {
    arm64_folder().join(ARM64_TARGET).join(profile)
}
