//! Debian's kernels, unpacked into the cache with an initrd that boots into this machine's files.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::host::{self, Run};
use crate::lacking::{self, Lacking};
use crate::packages;

const BUSYBOX: &str = "/bin/busybox";
const INIT: &str = r#"#!/busybox sh
set -e
for module in /modules/*; do /busybox insmod "$module"; done
options=trans=virtio,version=9p2000.L,msize=262144
/busybox mount -t 9p -o $options,ro,cache=loose host /host
/busybox mount -t 9p -o $options exchange /host/mnt
exec /busybox switch_root /host /bin/sh /mnt/boot
"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Series {
    #[value(name = "5.10")]
    V5_10,
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
    #[value(name = "7.3")]
    V7_3,
}

impl Series {
    /// The version, and the archive and suite that carry it.
    fn origin(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::V5_10 => ("5.10", "debian", "bullseye"),
            Self::V6_1 => ("6.1", "debian", "bookworm"),
            Self::V6_12 => ("6.12", "debian-security", "bookworm-security"),
            Self::V7_3 => ("7.3", "debian", "trixie-backports"),
        }
    }

    pub fn version(self) -> &'static str {
        self.origin().0
    }
}

pub struct Kernel {
    /// Holds `vmlinuz`, `initrd` and `lib/modules`.
    pub folder: PathBuf,
}

impl Kernel {
    pub fn fetch(series: Series) -> Result<Self> {
        packages::install(&[packages::GUEST, packages::LAB].concat())?;
        let folder = host::cache()?.join(format!("linux-{}", series.version()));
        if !folder.exists() {
            lacking::require("apt-get", packages::NEEDS_DEBIAN)?;
            eprintln!("Fetching Debian's Linux {}, once", series.version());
            // Made aside, so that an interrupted run leaves nothing that looks complete.
            let work = tempfile::tempdir_in(host::cache()?)?;
            let unpacked = work.path().join("unpacked");
            for package in download(series, work.path())? {
                Command::new("dpkg-deb").arg("--extract").arg(package).arg(&unpacked).run()?;
            }
            make_bootable(&unpacked, &work.path().join("initrd"))?;
            fs::rename(unpacked, &folder)?;
        }
        Ok(Self { folder })
    }
}

/// Uses apt with lists of its own, which leaves the machine's alone and still checks Debian's signatures.
fn download(series: Series, work: &Path) -> Result<Vec<PathBuf>> {
    let (version, archive, suite) = series.origin();
    let sources =
        Command::new("apt-get").args(["indextargets", "--no-release-info", "--format", "$(REPO_URI)"]).read()?;
    let configured = sources.lines().find(|uri| uri.trim_end_matches('/').ends_with(&format!("/{archive}")));
    let mirror = match std::env::var("DEBIAN_MIRROR") {
        Ok(base) => format!("{}/{archive}", base.trim_end_matches('/')),
        Err(_) => configured.map(str::to_owned).ok_or_else(|| {
            Lacking::error("a Debian mirror", format!("set DEBIAN_MIRROR to the URL under which {archive}/ lies"))
        })?,
    };
    let keyring = "/usr/share/keyrings/debian-archive-keyring.gpg";
    fs::write(work.join("sources.list"), format!("deb [arch=amd64 signed-by={keyring}] {mirror} {suite} main\n"))?;
    fs::create_dir_all(work.join("lists/partial"))?;
    let apt = |program: &str| {
        let mut apt = Command::new(program);
        let here = work.display();
        apt.current_dir(work).args([
            format!("-oDir::Etc::SourceList={here}/sources.list"),
            format!("-oDir::State::Lists={here}/lists"),
            format!("-oDir::Cache={here}"),
        ]);
        apt.args(["-oDir::Etc::SourceParts=-", "-oDir::State::Status=/dev/null", "-oAPT::Sandbox::User=root", "-qq"]);
        apt
    };
    apt("apt-get").arg("update").run()?;
    let names = apt("apt-cache").args(["pkgnames", "linux-"]).read()?;
    // Newer kernels come as three packages: the image, the modules, and the lists of both.
    let (whole, modules) = (format!("linux-image-{version}."), format!("linux-modules-{version}."));
    let plain = |name: &&str| {
        let fits = (name.starts_with(&whole) && name.ends_with("-amd64-unsigned"))
            || (name.starts_with(&modules) && name.ends_with("-amd64"));
        fits && !name.contains("-cloud-") && !name.contains("-rt-")
    };
    let numbers = |name: &&str| -> Vec<u32> {
        name.split(|letter: char| !letter.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
    };
    let newest = names.lines().filter(plain).max_by_key(numbers);
    let newest = newest.with_context(|| format!("{suite} has no Linux {version}"))?;
    let parts = |release| ["binary-unsigned", "base"].map(|part| format!("linux-{part}-{release}"));
    let rest = newest.strip_prefix("linux-modules-").into_iter().flat_map(parts);
    apt("apt-get").args(["download", newest]).args(rest).run()?;
    let files = fs::read_dir(work)?.flatten().map(|entry| entry.path());
    Ok(files.filter(|path| path.extension().is_some_and(|extension| extension == "deb")).collect())
}

fn make_bootable(kernel: &Path, staging: &Path) -> Result<()> {
    if !kernel.join("lib").exists() {
        symlink("usr/lib", kernel.join("lib"))?;
    }
    let modules = entry(&kernel.join("lib/modules"), |_| true)?;
    let image = |folder: &Path| entry(folder, |name| name.starts_with("vmlinuz"));
    fs::copy(image(&kernel.join("boot")).or_else(|_| image(&modules))?, kernel.join("vmlinuz"))?;
    let release = modules.file_name().context("the modules have no release")?;
    Command::new("/sbin/depmod").arg("--basedir").arg(kernel).arg(release).run()?;

    let needed = Command::new("/sbin/modprobe")
        .args(["--show-depends", "--all", "--dirname"])
        .args([kernel.as_os_str(), "--set-version".as_ref(), release])
        .args(["virtio_pci", "9pnet_virtio", "9p"])
        .read()?;
    let mut files: Vec<&str> = Vec::new();
    for file in needed.lines().filter_map(|line| line.strip_prefix("insmod ")).map(str::trim_end) {
        if !files.contains(&file) {
            files.push(file);
        }
    }
    fs::create_dir_all(staging.join("modules"))?;
    fs::create_dir(staging.join("host"))?;
    for (order, file) in files.iter().enumerate() {
        let plain = File::create(staging.join(format!("modules/{order:02}.ko")))?;
        Command::new("xz").args(["--decompress", "--stdout", "--force", file]).stdout(plain).run()?;
    }
    fs::copy(BUSYBOX, staging.join("busybox"))?;
    fs::write(staging.join("init"), INIT)?;
    fs::set_permissions(staging.join("init"), fs::Permissions::from_mode(0o755))?;
    Command::new("sh")
        .args(["-c", &format!("find . | {BUSYBOX} cpio -o -H newc")])
        .current_dir(staging)
        .stdout(File::create(kernel.join("initrd"))?)
        .stderr(Stdio::null())
        .run()
}

fn entry(folder: &Path, fits: impl Fn(&str) -> bool) -> Result<PathBuf> {
    let found = fs::read_dir(folder)?.flatten().find(|entry| fits(&entry.file_name().to_string_lossy()));
    Ok(found.with_context(|| format!("{} lacks a part of the kernel", folder.display()))?.path())
}
