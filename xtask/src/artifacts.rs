//! Builds lasthop and the `tests` crate, and finds what came out.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::arch::Arch;
use crate::host::{self, Run};

pub struct Artifacts(Vec<Executable>);

pub struct Executable {
    pub name: String,
    pub path: PathBuf,
    /// A test of the `tests` crate.
    pub root_test: bool,
    harness: bool,
}

impl Artifacts {
    /// `selection` is what `cargo build` takes, to choose among the targets of both packages.
    pub fn build(selection: &[&str]) -> Result<Self> {
        Self::build_for(Arch::X86_64, selection)
    }

    pub fn build_for(arch: Arch, selection: &[&str]) -> Result<Self> {
        let messages = arch
            .cargo("build")?
            .args(["--package", "tracer-user", "--package", "tests"])
            .args(["--message-format=json-render-diagnostics"])
            .args(selection)
            .read()?;
        let tests_crate = host::workspace().join("tests/Cargo.toml");
        let executables = messages.lines().filter_map(|line| {
            let message: Value = serde_json::from_str(line).ok()?;
            let harness = message["profile"]["test"] == true || message["target"]["kind"][0] == "test";
            Some(Executable {
                name: message["target"]["name"].as_str()?.to_owned(),
                path: message["executable"].as_str()?.into(),
                root_test: harness && Path::new(message["manifest_path"].as_str()?) == tests_crate,
                harness,
            })
        });
        Ok(Self(executables.collect()))
    }

    pub fn program(&self, name: &str) -> Result<&Path> {
        self.find(name, |executable| !executable.harness)
    }

    pub fn e2e(&self) -> Result<&Path> {
        self.root_test("e2e")
    }

    pub fn root_test(&self, name: &str) -> Result<&Path> {
        self.find(name, |executable| executable.root_test)
    }

    pub fn root_tests(&self) -> impl Iterator<Item = &Executable> {
        self.0.iter().filter(|executable| executable.root_test)
    }

    fn find(&self, name: &str, fits: impl Fn(&Executable) -> bool) -> Result<&Path> {
        let found = self.0.iter().find(|executable| executable.name == name && fits(executable));
        Ok(&found.with_context(|| format!("cargo built no {name}"))?.path)
    }
}
