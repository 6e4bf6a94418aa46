//! The files that are installed: static programs, their manual pages and completions, the docs and the licences.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use super::Profile;
use crate::arch::{self, Arch};
use crate::host::{self, Run};

pub const DOC: &str = "usr/share/doc/lasthop";
pub const PROGRAMS: [&str; 2] = ["lasthop", "kubectl-lasthop"];
const TEXTS: [&str; 6] =
    ["README.md", "CONTRIBUTING.md", "docs", "LICENSE-MIT", "LICENSE-APACHE", "tracer-ebpf/LICENSE-GPL-2.0"];
const COPYRIGHT: &str = "lasthop is under the MIT or the Apache-2.0 licence, at your choice. Its probes are also under
GPL-2.0. The texts are in this folder. The programs are linked with the GNU C Library, which is under LGPL-2.1, and
with these crates:\n\n";

pub fn lay_out(root: &Path, arch: Arch, profile: Profile) -> Result<()> {
    let put = |path: &str, text: String| {
        let file = root.join(path);
        fs::create_dir_all(file.parent().unwrap_or(root)).and_then(|()| fs::write(file, text))
    };
    fs::create_dir_all(root.join("usr/bin"))?;
    for name in PROGRAMS {
        let (program, page) = (root.join("usr/bin").join(name), format!("usr/share/man/man1/{name}.1"));
        match arch {
            Arch::X86_64 => link_statically(name, profile, &program)?,
            Arch::Arm64 => cross_compile(name, profile, &program)?,
        }
        for (what, path) in [
            ("man", page.clone()),
            ("bash", format!("usr/share/bash-completion/completions/{name}")),
            ("zsh", format!("usr/share/zsh/vendor-completions/_{name}")),
            ("fish", format!("usr/share/fish/vendor_completions.d/{name}.fish")),
        ] {
            put(&path, arch.command(&program)?.args(["generate", what]).read()?)?;
        }
        Command::new("gzip").arg("-9n").arg(root.join(page)).run()?;
    }
    put(&format!("{DOC}/copyright"), copyright()?)?;
    Command::new("cp").arg("-r").args(TEXTS).arg(root.join(DOC)).current_dir(host::workspace()).run()?;
    // Whatever the umask.
    Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(root).run()
}

fn cross_compile(program: &str, profile: Profile, to: &Path) -> Result<()> {
    let mut cargo = Arch::Arm64.cargo("build")?;
    cargo.args(["--locked", "--package=tracer-user", "--bin", program]);
    cargo.args((profile == Profile::Release).then_some("--release")).run()?;
    let built = arch::arm64_programs(if profile == Profile::Release { "release" } else { "debug" }).join(program);
    Command::new("aarch64-linux-gnu-strip").arg(built).arg("-o").arg(to).run()
}

/// Only the last step is told to link statically, so everything before it is shared with an ordinary build.
fn link_statically(program: &str, profile: Profile, to: &Path) -> Result<()> {
    let metadata = host::cargo().args(["metadata", "--format-version=1", "--no-deps"]).read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let target = Path::new(metadata["target_directory"].as_str().context("cargo names no target folder")?);
    let built = target.join(if profile == Profile::Release { "release" } else { "debug" }).join(program);

    // cargo puts it in the place of the ordinary program, which tests and benchmarks go on to use.
    let ordinary = built.with_extension("ordinary");
    let set_aside = fs::rename(&built, &ordinary).is_ok();
    let mut cargo = host::cargo();
    cargo.args(["rustc", "--locked", "--package=tracer-user", "--bin", program]);
    cargo.args((profile == Profile::Release).then_some("--release"));
    cargo.args(["--", "-Ctarget-feature=+crt-static", "-Cstrip=symbols"]);
    // Folding equal functions and packing the relocations, which glibc reads from 2.36 on, save 0.7 MB.
    let linked = cargo.arg("-Clink-arg=-Wl,--icf=all,-z,pack-relative-relocs").run();
    let copied = linked.and_then(|()| fs::copy(&built, to).with_context(|| format!("cannot copy {}", built.display())));
    if set_aside {
        fs::rename(ordinary, built)?;
    }
    copied.map(drop)
}

/// Whose code the programs for Linux hold.
pub fn copyright() -> Result<String> {
    Ok(COPYRIGHT.to_owned() + &crates("x86_64-unknown-linux-gnu")?)
}

/// A line for each crate of others that is linked in, with its licence.
pub fn crates(target: &str) -> Result<String> {
    let mut tree = host::cargo();
    tree.args(["tree", "--locked", "--package=tracer-user", "--edges=normal,no-proc-macro", "--prefix=none"]);
    let tree = tree.args(["--format={p}: {l}", "--target", target]).read()?;
    let others = tree.lines().filter(|line| !line.starts_with("tracer-") && !line.starts_with("lasthop-"));
    let lines: BTreeSet<String> = others.map(|line| format!("{}\n", line.trim_end_matches(" (*)"))).collect();
    Ok(lines.into_iter().collect())
}
