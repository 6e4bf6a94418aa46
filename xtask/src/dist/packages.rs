//! The installed files as a Debian package, and as an RPM package.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{Profile, VERSION};
use crate::arch::Arch;
use crate::host::{self, Run};
use crate::packages;

const SUMMARY: &str = "says where a connection's packets end, and why";
const DESCRIPTION: [&str; 2] = [
    "Follows one flow through netfilter, NAT, IPVS and tunnels with eBPF, on one",
    "node or, as a kubectl plugin, across a cluster.",
];

/// It adds the folder `DEBIAN` to `root`.
pub fn deb(root: &Path, arch: Arch, out: &Path, profile: Profile) -> Result<()> {
    let size = Command::new("du").args(["-sk", "--apparent-size"]).arg(root).read()?;
    let control = format!(
        "Package: lasthop\nVersion: {VERSION}\nArchitecture: {}\nMaintainer: lasthop\nInstalled-Size: {}\n\
         Section: net\nPriority: optional\nDescription: {SUMMARY}\n {}\n",
        arch.debian(),
        size.split_whitespace().next().unwrap_or_default(),
        DESCRIPTION.join("\n ")
    );
    fs::create_dir(root.join("DEBIAN"))?;
    fs::set_permissions(root.join("DEBIAN"), Permissions::from_mode(0o755))?;
    fs::write(root.join("DEBIAN/control"), control)?;
    // Every dpkg reads gzip.
    let mut dpkg = Command::new("dpkg-deb");
    dpkg.args(["--root-owner-group", "-Zgzip", &format!("-z{}", profile.compression()), "--build"]);
    dpkg.arg(root).arg(out.join(format!("lasthop_{VERSION}_{}.deb", arch.debian()))).read().map(drop)
}

pub fn rpm(root: &Path, arch: Arch, out: &Path, profile: Profile) -> Result<()> {
    packages::install(&["rpm"])?;
    let work = host::scratch()?;
    let files = work.path().join("files");
    Command::new("cp").arg("-r").arg(root).arg(&files).run()?;
    // Only Debian's zsh looks in vendor-completions.
    fs::rename(files.join("usr/share/zsh/vendor-completions"), files.join("usr/share/zsh/site-functions"))?;
    let spec = format!(
        "Name: lasthop\nVersion: {VERSION}\nRelease: 1\nSummary: {SUMMARY}\nLicense: (MIT OR Apache-2.0) AND LGPL-2.1-or-later\n\
         AutoReqProv: no\n%description\n{}\n%files\n%defattr(-,root,root)\n/usr/bin/*\n/usr/share/doc/lasthop\n\
         /usr/share/man/man1/*\n/usr/share/bash-completion/completions/*\n/usr/share/zsh/site-functions/*\n\
         /usr/share/fish/vendor_completions.d/*\n",
        DESCRIPTION.join("\n")
    );
    fs::write(work.path().join("lasthop.spec"), spec)?;
    let settings = [
        format!("_topdir {}", work.path().display()),
        format!("_dbpath {}/database", work.path().display()),
        format!("_rpmdir {}", out.display()),
        "_rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm".to_owned(),
        format!("_binary_payload w{}.gzdio", profile.compression()),
        "_buildhost localhost".to_owned(),
        "_build_id_links none".to_owned(),
    ];
    let mut rpmbuild = Command::new("rpmbuild");
    rpmbuild.args(["-bb", "--quiet", "--target", &format!("{}-linux", arch.name()), "--buildroot"]).arg(&files);
    rpmbuild.args(settings.iter().flat_map(|setting| ["--define", setting]));
    rpmbuild.arg(work.path().join("lasthop.spec")).read().map(drop)
}
