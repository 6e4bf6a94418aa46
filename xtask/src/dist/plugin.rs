//! The kubectl plugin's archives, and the krew manifest that lists them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};

use super::files::DOC;
use super::{Profile, VERSION, sha256, tar};
use crate::arch::Arch;
use crate::host::Run;

const PLUGIN: &str = "kubectl-lasthop";

/// Writes an archive for each of `roots`, with that one's plugin and the `lasthop` of every one. `url` is the folder in
/// which they are to be published. `work` does not exist yet.
pub fn write(roots: &[(Arch, PathBuf)], work: &Path, out: &Path, url: &str, profile: Profile) -> Result<()> {
    fs::create_dir(work)?;
    let mut files = Vec::new();
    for (arch, root) in roots {
        files.push(format!("lasthop-{}-linux", arch.name()));
        fs::copy(root.join("usr/bin/lasthop"), work.join(&files[files.len() - 1]))?;
    }
    files.extend([PLUGIN, "LICENSE-MIT", "LICENSE-APACHE", "LICENSE-GPL-2.0", "copyright"].map(str::to_owned));
    let archive = |(arch, root): &(Arch, PathBuf)| -> Result<Value> {
        for name in &files[roots.len()..] {
            fs::copy(root.join(if name == PLUGIN { "usr/bin" } else { DOC }).join(name), work.join(name))?;
        }
        let name = format!("{PLUGIN}-{VERSION}-linux-{}.tar.gz", arch.debian());
        tar(work, &out.join(&name)).arg(profile.gzip()).args(&files).run()?;
        Ok(json!({
            "selector": {"matchLabels": {"os": "linux", "arch": arch.debian()}},
            "uri": format!("{}/{name}", url.trim_end_matches('/')),
            "sha256": sha256(&fs::read(out.join(&name))?),
            "bin": PLUGIN,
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
            "platforms": roots.iter().map(archive).collect::<Result<Vec<Value>>>()?,
        },
    });
    // JSON is YAML too.
    Ok(fs::write(out.join("lasthop.yaml"), format!("{manifest:#}\n"))?)
}
