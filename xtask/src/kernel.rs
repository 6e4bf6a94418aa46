//! Debian's kernels, unpacked into the cache with an initrd that boots into this machine's files.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::arch::Arch;
use crate::archive::Archive;
use crate::host::{self, Run};
use crate::{packages, userland};

const BUSYBOX: &str = "/bin/busybox";
/// `# MOUNTS` stands for the lines that bring in another architecture's programs.
const INIT: &str = r#"#!/busybox sh
set -e
for module in /modules/*; do /busybox insmod "$module"; done
options=trans=virtio,version=9p2000.L,msize=262144
/busybox mount -t 9p -o $options,ro,cache=loose host /host
/busybox mount -t 9p -o $options exchange /host/mnt
# MOUNTS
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
    #[value(name = "arm64-6.1")]
    Arm6_1,
    #[value(name = "arm64-6.12")]
    Arm6_12,
    #[value(name = "arm64-7.3")]
    Arm7_3,
}

impl Series {
    /// The version, and the archive and suite that carry it.
    fn origin(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::V5_10 => ("5.10", "debian", "bullseye"),
            Self::V6_1 | Self::Arm6_1 => ("6.1", "debian", "bookworm"),
            Self::V6_12 | Self::Arm6_12 => ("6.12", "debian-security", "bookworm-security"),
            Self::V7_3 | Self::Arm7_3 => ("7.3", "debian", "trixie-backports"),
        }
    }

    /// As the command line names it.
    pub fn version(self) -> &'static str {
        match self {
            Self::Arm6_1 => "arm64-6.1",
            Self::Arm6_12 => "arm64-6.12",
            Self::Arm7_3 => "arm64-7.3",
            _ => self.origin().0,
        }
    }

    pub fn arch(self) -> Arch {
        if matches!(self, Self::Arm6_1 | Self::Arm6_12 | Self::Arm7_3) { Arch::Arm64 } else { Arch::X86_64 }
    }
}

pub struct Kernel {
    /// Holds `vmlinuz`, `initrd` and `lib/modules`.
    pub folder: PathBuf,
    pub arch: Arch,
}

impl Kernel {
    pub fn fetch(series: Series) -> Result<Self> {
        packages::install(&[packages::GUEST, packages::LAB].concat())?;
        let arch = series.arch();
        let userland =
            (arch == Arch::Arm64).then(|| packages::install(&["qemu-system-arm"]).and_then(|()| userland::arm64()));
        let userland = userland.transpose()?;
        let folder = host::cache()?.join(format!("linux-{}", series.version()));
        if !folder.exists() {
            eprintln!("Fetching Debian's Linux {}, once", series.version());
            // Made aside, so that an interrupted run leaves nothing that looks complete.
            let work = tempfile::tempdir_in(host::cache()?)?;
            let unpacked = work.path().join("unpacked");
            for package in download(series, work.path())? {
                Command::new("dpkg-deb").arg("--extract").arg(package).arg(&unpacked).run()?;
            }
            make_bootable(&unpacked, &work.path().join("initrd"), userland.as_deref())?;
            fs::rename(unpacked, &folder)?;
        }
        Ok(Self { folder, arch })
    }
}

fn download(series: Series, work: &Path) -> Result<Vec<PathBuf>> {
    let ((version, name, suite), arch) = (series.origin(), series.arch().debian());
    let archive = Archive::open(work, series.arch(), name, suite)?;
    let names = archive.apt("apt-cache").args(["pkgnames", "linux-"]).read()?;
    // Newer kernels come as three packages: the image, the modules, and the lists of both.
    let (whole, modules) = (format!("linux-image-{version}."), format!("linux-modules-{version}."));
    let plain = |name: &&str| {
        let fits = (name.starts_with(&whole) && name.ends_with(&format!("-{arch}-unsigned")))
            || (name.starts_with(&modules) && name.ends_with(&format!("-{arch}")));
        fits && !name.contains("-cloud-") && !name.contains("-rt-")
    };
    let numbers = |name: &&str| -> Vec<u32> {
        name.split(|letter: char| !letter.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
    };
    let newest = names.lines().filter(plain).max_by_key(numbers);
    let newest = newest.with_context(|| format!("{suite} has no Linux {version}"))?;
    let parts = |release| ["binary-unsigned", "base"].map(|part| format!("linux-{part}-{release}"));
    let rest = newest.strip_prefix("linux-modules-").into_iter().flat_map(parts);
    archive.apt("apt-get").args(["download", newest]).args(rest).run()?;
    archive.files()
}

/// `userland` holds the guest's programs, unless it runs this machine's.
fn make_bootable(kernel: &Path, staging: &Path, userland: Option<&Path>) -> Result<()> {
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
    fs::copy(userland.map_or(BUSYBOX.into(), |root| root.join("bin/busybox")), staging.join("busybox"))?;
    let mounts = match userland {
        Some(root) => {
            let root = shlex::try_quote(root.to_str().context("the cache's path is not UTF-8")?)?;
            format!("for folder in usr etc; do /busybox mount -o bind /host{root}/$folder /host/$folder; done")
        }
        None => String::new(),
    };
    fs::write(staging.join("init"), INIT.replace("# MOUNTS", &mounts))?;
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
