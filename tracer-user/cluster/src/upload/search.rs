//! Finds the lasthop that is built for a node.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use super::elf;
use crate::architecture::Architecture;

/// The first of the `given` files that is for this architecture. If none is given, the first that is installed.
pub fn find(given: &[PathBuf], architecture: Architecture) -> Result<PathBuf> {
    if given.is_empty() { installed(&folders(), architecture) } else { among(given, architecture) }
}

fn among(given: &[PathBuf], architecture: Architecture) -> Result<PathBuf> {
    first_for(architecture, given.iter().cloned()).map_err(|unfit| {
        let file = architecture.file_name();
        anyhow!("{}; give --binary a release's {file}, and repeat the flag for each architecture", unfit.join("; "))
    })
}

/// A nearer folder wins over a better name, as the lasthop beside the plugin is most likely of the same release.
fn installed(folders: &[PathBuf], architecture: Architecture) -> Result<PathBuf> {
    let file = architecture.file_name();
    let paths = folders.iter().flat_map(|folder| [folder.join(file), folder.join("lasthop")]);
    first_for(architecture, paths.filter(|path| path.is_file())).map_err(|unfit| {
        let nearest = unfit.first().map(|why| format!(" ({why})")).unwrap_or_default();
        anyhow!(
            "no lasthop for {architecture} Linux is beside this plugin or on PATH{nearest}; put a release's {file} \
             beside the plugin or give it to --binary, or give --image lasthop's own"
        )
    })
}

/// If no file fits, the error says of each why not.
fn first_for(wanted: Architecture, paths: impl Iterator<Item = PathBuf>) -> Result<PathBuf, Vec<String>> {
    let mut unfit = Vec::new();
    for path in paths {
        unfit.push(match elf::architecture(&path) {
            Ok(Some(found)) if found == wanted => return Ok(path),
            Ok(Some(found)) => format!("{path:?} is for {found}, and the node is {wanted}"),
            Ok(None) => format!("{path:?} is no program for {wanted} Linux"),
            Err(error) => format!("cannot read the file {path:?}: {error}"),
        });
    }
    Err(unfit)
}

/// The plugin's own folder, and then those of `PATH`.
fn folders() -> Vec<PathBuf> {
    // krew starts the plugin through a link, which only Linux resolves by itself.
    let started = env::current_exe().ok();
    let resolved = started.as_ref().and_then(|plugin| plugin.canonicalize().ok());
    let beside = [resolved, started].into_iter().flatten().filter_map(|plugin| plugin.parent().map(Path::to_owned));
    let path = env::var_os("PATH").unwrap_or_default();
    beside.chain(env::split_paths(&path).filter(|folder| folder.is_absolute())).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::architecture::Architecture::{Arm64, X86_64};

    const MACH_O: &[u8] = b"\xcf\xfa\xed\xfe\x0c\0\0\x01";

    fn says(result: Result<PathBuf>, phrases: &[&str]) {
        let message = result.unwrap_err().to_string();
        assert!(phrases.iter().all(|phrase| message.contains(phrase)), "{message}");
    }

    #[test]
    fn each_architecture_gets_the_nearest_file_that_is_built_for_it() {
        let kept = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let folders = kept.each_ref().map(|folder| folder.path().to_owned());
        let put = |folder: usize, name: &str, architecture| {
            fs::write(folders[folder].join(name), elf::empty_program(architecture)).unwrap();
            folders[folder].join(name)
        };
        let found = || Architecture::ALL.map(|architecture| installed(&folders, architecture).unwrap());

        let (far_x86, far_arm) = (put(1, "lasthop-x86_64-linux", X86_64), put(1, "lasthop-aarch64-linux", Arm64));
        assert_eq!(found(), [far_x86, far_arm.clone()]);
        let plain = put(0, "lasthop", X86_64);
        assert_eq!(found(), [plain, far_arm.clone()]);
        let named = put(0, "lasthop-x86_64-linux", X86_64);
        put(0, "lasthop-aarch64-linux", X86_64);
        assert_eq!(found(), [named, far_arm]);
    }

    #[test]
    fn a_missing_file_is_named_with_its_remedy() {
        let folder = tempfile::tempdir().unwrap();
        let (folders, plain) = ([folder.path().to_owned()], folder.path().join("lasthop"));
        says(installed(&folders, X86_64), &["no lasthop for x86-64 Linux", "lasthop-x86_64-linux", "--binary"]);
        fs::write(&plain, MACH_O).unwrap();
        says(installed(&folders, Arm64), &["is no program for arm64 Linux", "lasthop-aarch64-linux", "--image"]);
        fs::write(&plain, elf::empty_program(X86_64)).unwrap();
        says(installed(&folders, Arm64), &["is for x86-64, and the node is arm64", "lasthop-aarch64-linux"]);
    }

    #[test]
    fn given_files_are_told_apart_by_their_content() {
        let folder = tempfile::tempdir().unwrap();
        let given = ["a", "b"].map(|name| folder.path().join(name));
        fs::write(&given[0], elf::empty_program(Arm64)).unwrap();
        says(find(&given, X86_64), &["is for arm64, and the node is x86-64", "cannot read the file", "--binary"]);
        fs::write(&given[1], elf::empty_program(X86_64)).unwrap();
        assert_eq!([Arm64, X86_64].map(|architecture| find(&given, architecture).unwrap()), given);
        says(find(&[folder.path().into()], X86_64), &["not a regular file"]);
    }
}
