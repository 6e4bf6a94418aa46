//! One suite of Debian's archive, for one architecture.
//!
//! apt is used with lists of its own, which leaves the machine's alone and still checks Debian's signatures.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::arch::Arch;
use crate::host::Run;
use crate::lacking::{self, Lacking};
use crate::packages;

pub struct Archive<'a> {
    work: &'a Path,
    arch: Arch,
}

impl<'a> Archive<'a> {
    /// `name` is `debian` or `debian-security`. The lists and the downloads go into `work`.
    pub fn open(work: &'a Path, arch: Arch, name: &str, suite: &str) -> Result<Self> {
        lacking::require("apt-get", packages::NEEDS_DEBIAN)?;
        let sources =
            Command::new("apt-get").args(["indextargets", "--no-release-info", "--format", "$(REPO_URI)"]).read()?;
        let configured = sources.lines().find(|uri| uri.trim_end_matches('/').ends_with(&format!("/{name}")));
        let mirror = match std::env::var("DEBIAN_MIRROR") {
            Ok(base) => format!("{}/{name}", base.trim_end_matches('/')),
            Err(_) => configured.map(str::to_owned).ok_or_else(|| {
                Lacking::error("a Debian mirror", format!("set DEBIAN_MIRROR to the URL under which {name}/ lies"))
            })?,
        };
        let keyring = "/usr/share/keyrings/debian-archive-keyring.gpg";
        let line = format!("deb [arch={} signed-by={keyring}] {mirror} {suite} main\n", arch.debian());
        fs::write(work.join("sources.list"), line)?;
        fs::create_dir_all(work.join("lists/partial"))?;
        fs::create_dir_all(work.join("partial"))?;
        let archive = Self { work, arch };
        archive.apt("apt-get").arg("update").run()?;
        Ok(archive)
    }

    pub fn apt(&self, program: &str) -> Command {
        let (mut apt, here, arch) = (Command::new(program), self.work.display(), self.arch.debian());
        apt.current_dir(self.work).args([
            format!("-oDir::Etc::SourceList={here}/sources.list"),
            format!("-oDir::State::Lists={here}/lists"),
            format!("-oDir::Cache={here}"),
            format!("-oDir::Cache::Archives={here}"),
            format!("-oAPT::Architecture={arch}"),
            format!("-oAPT::Architectures={arch}"),
        ]);
        apt.args(["-oDir::Etc::SourceParts=-", "-oDir::State::Status=/dev/null", "-oAPT::Sandbox::User=root", "-qq"]);
        apt
    }

    /// The packages that have been downloaded.
    pub fn files(&self) -> Result<Vec<PathBuf>> {
        let files = fs::read_dir(self.work)?.flatten().map(|entry| entry.path());
        Ok(files.filter(|path| path.extension().is_some_and(|extension| extension == "deb")).collect())
    }
}
