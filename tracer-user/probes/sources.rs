//! What the committed probe object was built from. Shared by `build.rs` and `cargo xtask ebpf`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sha2::{Digest, Sha256};

/// The manifests and source folders that go into the object, relative to the workspace.
pub const INPUTS: [&str; 4] =
    ["tracer-common/Cargo.toml", "tracer-common/src", "tracer-ebpf/Cargo.toml", "tracer-ebpf/src"];

/// A line for each input file, as `sha256sum` prints it.
pub fn digest(workspace: &Path) -> io::Result<String> {
    let mut files = Vec::new();
    for input in INPUTS {
        collect(workspace, PathBuf::from(input), &mut files)?;
    }
    files.sort();
    files
        .iter()
        .map(|file| Ok(format!("{:x}  {}\n", Sha256::digest(fs::read(workspace.join(file))?), file.display())))
        .collect()
}

fn collect(workspace: &Path, path: PathBuf, files: &mut Vec<PathBuf>) -> io::Result<()> {
    if workspace.join(&path).is_dir() {
        for entry in fs::read_dir(workspace.join(&path))? {
            collect(workspace, path.join(entry?.file_name()), files)?;
        }
    } else if path.extension().is_some_and(|extension| extension == "rs" || extension == "toml") {
        files.push(path);
    }
    Ok(())
}
