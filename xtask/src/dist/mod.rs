//! `cargo xtask dist`: static programs, as a tarball, a Debian package and an OCI image.

mod files;
mod image;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use sha2::{Digest, Sha256};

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
}

pub fn release() -> Result<bool> {
    let folder = build(Profile::Release)?;
    for name in names(&folder)? {
        println!("{:5.1} MB  {}", fs::metadata(folder.join(&name))?.len() as f64 / 1e6, folder.join(name).display());
    }
    Ok(true)
}

/// Returns the folder that holds the packages. An earlier one is replaced only once the new one is whole.
pub fn build(profile: Profile) -> Result<PathBuf> {
    ensure!(cfg!(target_arch = "x86_64"), "the probes are for x86-64, so build the packages on such a machine");
    let work = host::scratch()?;
    let (root, out) = (work.path().join("root"), work.path().join("out"));
    fs::create_dir(&out)?;
    files::lay_out(&root, profile)?;

    let name = format!("lasthop-{VERSION}-x86_64-linux");
    let mut tarball = tar(&root, &out.join(format!("{name}.tar.gz")));
    let gzip = format!("--use-compress-program=gzip -n -{}", profile.compression());
    tarball.args([gzip, format!("--transform=s,^usr,{name},"), "usr".into()]).run()?;
    image::write(&root, &work.path().join("image"), &out.join(format!("lasthop-{VERSION}-oci.tar")), profile)?;
    deb(&root, &out.join(format!("lasthop_{VERSION}_amd64.deb")), profile)?;
    let sum = |name: String| Ok(format!("{}  {name}\n", sha256(&fs::read(out.join(&name))?)));
    fs::write(out.join("SHA256SUMS"), names(&out)?.into_iter().map(sum).collect::<Result<String>>()?)?;

    let folder = host::workspace().join(if profile == Profile::Release { "target/dist" } else { "target/dist-dev" });
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    fs::rename(out, &folder)?;
    Ok(folder)
}

fn deb(root: &Path, package: &Path, profile: Profile) -> Result<()> {
    let size = Command::new("du").args(["-sk", "--apparent-size"]).arg(root).read()?;
    let control = format!(
        "Package: lasthop\nVersion: {VERSION}\nArchitecture: amd64\nMaintainer: lasthop\nInstalled-Size: {}\n\
         Section: net\nPriority: optional\nDescription: says where a connection's packets end, and why\n \
         Follows one flow through netfilter, NAT, IPVS and tunnels with eBPF, on one\n \
         node or, as a kubectl plugin, across a cluster.\n",
        size.split_whitespace().next().unwrap_or_default()
    );
    fs::create_dir(root.join("DEBIAN"))?;
    fs::set_permissions(root.join("DEBIAN"), Permissions::from_mode(0o755))?;
    fs::write(root.join("DEBIAN/control"), control)?;
    // Every dpkg reads gzip.
    let mut dpkg = Command::new("dpkg-deb");
    dpkg.args(["--root-owner-group", "-Zgzip", &format!("-z{}", profile.compression()), "--build"]);
    dpkg.args([root, package]).read().map(drop)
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
