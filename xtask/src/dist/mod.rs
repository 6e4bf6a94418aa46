//! `cargo xtask dist`: static programs, as tarballs, Debian and RPM packages, an OCI image and plugin archives.

mod files;
mod frameworks;
mod image;
mod laptops;
mod packages;
mod plugin;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use sha2::{Digest, Sha256};

use self::plugin::Platform;
use crate::arch::Arch;
use crate::host::{self, Run};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Profile {
    Release,
    /// For tests, which then need no second build of every dependency.
    Dev,
}

impl Profile {
    fn compression(self) -> u8 {
        if self == Self::Release { 9 } else { 1 }
    }

    /// The option by which tar compresses.
    fn gzip(self) -> String {
        format!("--use-compress-program=gzip -n -{}", self.compression())
    }
}

/// `url` is the folder in which the packages are to be published.
pub fn release(url: &str, linux_only: bool) -> Result<bool> {
    let work = host::scratch()?;
    let laptops = if linux_only { Vec::new() } else { laptops::build(work.path())? };
    let folder = build_for(&[Arch::X86_64, Arch::Arm64], laptops, Profile::Release, url)?;
    for name in names(&folder)? {
        println!("{:5.1} MB  {}", fs::metadata(folder.join(&name))?.len() as f64 / 1e6, folder.join(name).display());
    }
    Ok(true)
}

/// The packages for this machine's architecture alone. Returns the folder that holds them.
pub fn build(profile: Profile) -> Result<PathBuf> {
    build_for(&[Arch::X86_64], Vec::new(), profile, ".")
}

/// An earlier folder is replaced only once the new one is whole.
fn build_for(arches: &[Arch], laptops: Vec<Platform>, profile: Profile, url: &str) -> Result<PathBuf> {
    let work = host::scratch()?;
    let out = work.path().join("out");
    fs::create_dir(&out)?;
    let roots: Vec<(Arch, PathBuf)> = arches.iter().map(|&arch| (arch, work.path().join(arch.name()))).collect();
    for (arch, root) in &roots {
        files::lay_out(root, *arch, profile)?;
        let name = format!("lasthop-{VERSION}-{}-linux", arch.name());
        let mut tarball = tar(root, &out.join(format!("{name}.tar.gz")));
        tarball.args([profile.gzip(), format!("--transform=s,^usr,{name},"), "usr".into()]).run()?;
        packages::rpm(root, *arch, &out, profile)?;
        packages::deb(root, *arch, &out, profile)?;
    }
    image::write(&roots, &work.path().join("image"), &out.join(format!("lasthop-{VERSION}-oci.tar")), profile)?;
    plugin::write(&roots, laptops, &work.path().join("plugin"), &out, url, profile)?;
    let sum = |name: String| Ok(format!("{}  {name}\n", sha256(&fs::read(out.join(&name))?)));
    fs::write(out.join("SHA256SUMS"), names(&out)?.into_iter().map(sum).collect::<Result<String>>()?)?;

    let folder = host::workspace().join(if profile == Profile::Release { "target/dist" } else { "target/dist-dev" });
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::rename(out, &folder)?;
    Ok(folder)
}

/// Packs files of `folder`, with no trace of who did so.
fn tar(folder: &Path, archive: &Path) -> Command {
    let mut tar = Command::new("tar");
    tar.args(["--create", "--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--directory"]).arg(folder);
    tar.arg("--file").arg(archive);
    tar
}

fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

fn names(folder: &Path) -> Result<Vec<String>> {
    let names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names: Vec<String> = names.collect::<Result<_>>()?;
    names.sort();
    Ok(names)
}
