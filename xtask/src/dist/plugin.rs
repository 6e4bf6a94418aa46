//! The kubectl plugin's archives, and the krew manifest that lists them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::files::DOC;
use super::{Profile, VERSION, sha256, tar};
use crate::arch::Arch;
use crate::host::Run;

const PLUGIN: &str = "kubectl-lasthop";
const LICENCES: [&str; 3] = ["LICENSE-MIT", "LICENSE-APACHE", "LICENSE-GPL-2.0"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum System {
    Linux,
    MacOs,
    Windows,
}

impl System {
    /// As Go, and so krew, calls it.
    fn name(self) -> &'static str {
        match self {
            Self::Linux => "linux",
            Self::MacOs => "darwin",
            Self::Windows => "windows",
        }
    }

    /// The name of a program's file.
    pub fn program(self, name: &str) -> String {
        if self == Self::Windows { format!("{name}.exe") } else { name.to_owned() }
    }
}

/// A kind of machine on which kubectl runs.
pub struct Platform {
    pub system: System,
    pub arch: Arch,
    /// What its archive alone holds, the plugin among it.
    pub files: Vec<PathBuf>,
}

/// Writes an archive for each of the Linux `roots` and of the `others`. Each also holds the `lasthop` of every root.
/// `url` is the folder in which they are to be published. `work` does not exist yet.
pub fn write(
    roots: &[(Arch, PathBuf)],
    others: Vec<Platform>,
    work: &Path,
    out: &Path,
    url: &str,
    profile: Profile,
) -> Result<()> {
    let linux = roots.iter().map(|(arch, root)| {
        let files = vec![root.join("usr/bin").join(PLUGIN), root.join(DOC).join("copyright")];
        Platform { system: System::Linux, arch: *arch, files }
    });
    let archive = |platform: Platform| -> Result<Value> {
        let (os, arch) = (platform.system.name(), platform.arch.debian());
        let (name, folder) = (format!("{PLUGIN}-{VERSION}-{os}-{arch}.tar.gz"), work.join(format!("{os}-{arch}")));
        lay_out(&folder, &platform, roots)?;
        tar(&folder, &out.join(&name)).arg(profile.gzip()).args(super::names(&folder)?).run()?;
        Ok(json!({
            "selector": {"matchLabels": {"os": os, "arch": arch}},
            "uri": format!("{}/{name}", url.trim_end_matches('/')),
            "sha256": sha256(&fs::read(out.join(&name))?),
            "bin": platform.system.program(PLUGIN),
        }))
    };
    let manifest = json!({
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": {"name": "lasthop"},
        "spec": {
            "version": format!("v{VERSION}"),
            "shortDescription": "Say where a connection's packets end, and why",
            "description": "Follows one flow across a cluster's nodes with eBPF, by a privileged pod on each.",
            "platforms": linux.chain(others).map(archive).collect::<Result<Vec<Value>>>()?,
        },
    });
    // JSON is YAML too.
    Ok(fs::write(out.join("lasthop.yaml"), format!("{manifest:#}\n"))?)
}

fn lay_out(folder: &Path, platform: &Platform, roots: &[(Arch, PathBuf)]) -> Result<()> {
    fs::create_dir_all(folder)?;
    for (arch, root) in roots {
        fs::copy(root.join("usr/bin/lasthop"), folder.join(format!("lasthop-{}-linux", arch.name())))?;
    }
    let licences = LICENCES.map(|name| roots[0].1.join(DOC).join(name));
    for file in platform.files.iter().chain(&licences) {
        fs::copy(file, folder.join(file.file_name().context("a file has no name")?))?;
    }
    // Whatever the umask.
    Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(folder).run()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_platform_gets_its_own_plugin_and_every_linux_lasthop() {
        let work = tempfile::tempdir().unwrap();
        let put = |path: String| {
            let file = work.path().join(&path);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(&file, path).unwrap();
            file
        };
        let roots = [Arch::X86_64, Arch::Arm64].map(|arch| {
            let texts = LICENCES.into_iter().chain(["copyright"]).map(|name| format!("{DOC}/{name}"));
            for path in texts.chain(["lasthop", PLUGIN].map(|name| format!("usr/bin/{name}"))) {
                put(format!("{}/{path}", arch.name()));
            }
            (arch, work.path().join(arch.name()))
        });
        let others = [(System::MacOs, Arch::Arm64), (System::Windows, Arch::X86_64)].map(|(system, arch)| Platform {
            system,
            arch,
            files: vec![put(format!("{}/{}", system.name(), system.program(PLUGIN)))],
        });
        write(&roots, others.into(), &work.path().join("plugin"), work.path(), "./", Profile::Dev).unwrap();

        let manifest: Value = serde_json::from_slice(&fs::read(work.path().join("lasthop.yaml")).unwrap()).unwrap();
        let platforms = manifest["spec"]["platforms"].as_array().unwrap();
        let expected = [
            ("linux", "amd64", "x86_64/usr/bin/kubectl-lasthop"),
            ("linux", "arm64", "aarch64/usr/bin/kubectl-lasthop"),
            ("darwin", "arm64", "darwin/kubectl-lasthop"),
            ("windows", "amd64", "windows/kubectl-lasthop.exe"),
        ];
        assert_eq!(platforms.len(), expected.len());
        for (platform, (os, arch, plugin)) in platforms.iter().zip(expected) {
            assert_eq!(platform["selector"]["matchLabels"], json!({"os": os, "arch": arch}));
            let archive = work.path().join(platform["uri"].as_str().unwrap());
            assert_eq!(platform["sha256"], sha256(&fs::read(&archive).unwrap()));
            let member = |name: &str| Command::new("tar").arg("-xOf").arg(&archive).arg(name).read().unwrap();
            assert_eq!(member(platform["bin"].as_str().unwrap()), plugin);
            assert_eq!(member("lasthop-x86_64-linux"), "x86_64/usr/bin/lasthop");
            assert_eq!(member("lasthop-aarch64-linux"), "aarch64/usr/bin/lasthop");
        }
    }
}
