//! Gathers the libraries of a lasthop that is not static, such as one from `cargo install`. No program is run for that.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use super::UploadFile;
use super::elf::{self, Needs};
use crate::architecture::Architecture;

/// The loader's list of the system's libraries.
const CACHE: &str = "/etc/ld.so.cache";
const USUAL_FOLDERS: [&str; 4] = ["/lib64", "/usr/lib64", "/lib", "/usr/lib"];

/// The loader, under the name `loader_name`, and each library that the program needs, directly or through another.
pub fn gather(program: &Path, needs: Needs, architecture: Architecture, loader_name: &str) -> Result<Vec<UploadFile>> {
    let loader = Path::new(needs.loader.as_deref().unwrap_or_default());
    let own_name = loader.file_name().unwrap_or_default().to_string_lossy().into_owned();
    ensure!(own_name.starts_with("ld-linux"), "its loader is not glibc's");
    let loader = loader.canonicalize().with_context(|| format!("this machine lacks its loader {loader:?}"))?;
    let mut files = vec![UploadFile::new(loader_name, fs::read(&loader)?)];

    let cache = fs::read(CACHE).unwrap_or_default();
    let mut unmet = vec![(program.canonicalize()?, needs)];
    while let Some((file, needs)) = unmet.pop() {
        for name in needs.libraries.iter().filter(|&name| *name != own_name) {
            ensure!(!name.contains('/'), "it names the library {name} by its path");
            if files.iter().any(|file| file.name == *name) {
                continue;
            }
            let preferred = preferred_folders(&file, &needs, &loader).into_iter().map(|folder| folder.join(name));
            let usual = USUAL_FOLDERS.iter().map(|folder| Path::new(folder).join(name));
            let mut paths = preferred.chain(cached(&cache, name)).chain(usual);
            let path = paths.find(|path| elf::architecture(path).is_ok_and(|found| found == Some(architecture)));
            let path = path.with_context(|| format!("this machine lacks {name}"))?;
            let bytes = fs::read(&path).with_context(|| format!("cannot read {path:?}"))?;
            let further = Needs::of(&bytes).with_context(|| format!("{path:?} is damaged"))?;
            files.push(UploadFile::new(name, bytes));
            unmet.push((path, further));
        }
    }
    Ok(files)
}

/// The folders that go before the system's list. The loader's own is among them, since it only works with the C library
/// that it was built with.
fn preferred_folders(file: &Path, needs: &Needs, loader: &Path) -> Vec<PathBuf> {
    let origin = file.parent().unwrap_or(file).to_string_lossy();
    let own = needs.folders.iter().map(|folder| folder.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin));
    let listed = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = env::split_paths(&listed).chain(own.map(PathBuf::from)).chain(loader.parent().map(Path::to_owned));
    folders.filter(|folder| folder.is_absolute()).collect()
}

/// The paths that the cache has for a library. In every version of the cache, each is a string that ends in NUL.
fn cached<'a>(cache: &'a [u8], name: &'a str) -> impl Iterator<Item = PathBuf> + 'a {
    let strings = cache.split(|&byte| byte == 0).filter_map(|string| str::from_utf8(string).ok());
    // A library under `glibc-hwcaps` is built for this machine's processor, and the node's may be older.
    let paths = strings.filter(|string| string.starts_with('/') && !string.contains("/glibc-hwcaps/"));
    paths.map(PathBuf::from).filter(move |path| path.ends_with(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_gives_only_the_plain_build_of_a_library() {
        let cache = b"\xff\0libc.so.6\0/a/glibc-hwcaps/x86-64-v3/libc.so.6\0/a/glibc.so.6\0/b/libc.so.6\0";
        assert_eq!(cached(cache, "libc.so.6").collect::<Vec<_>>(), [Path::new("/b/libc.so.6")]);
    }

    /// This test's own program is linked as `cargo install` links lasthop.
    #[test]
    #[cfg(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static")))]
    fn a_dynamic_program_starts_from_the_gathered_files_alone() {
        use std::process::Command;

        let (program, folder) = (env::current_exe().unwrap(), tempfile::tempdir().unwrap());
        let needs = Needs::of(&fs::read(&program).unwrap()).unwrap();
        let (loader, architecture) = (needs.loader.clone().unwrap(), elf::architecture(&program).unwrap().unwrap());
        for file in gather(&program, needs, architecture, "loader").unwrap() {
            fs::write(folder.path().join(file.name), file.plain).unwrap();
        }
        assert_eq!(fs::read(folder.path().join("loader")).unwrap(), fs::read(&loader).unwrap());
        let listed = Command::new(loader).arg("--library-path").arg(folder.path()).arg("--list").arg(program).output();
        let listed = String::from_utf8(listed.unwrap().stdout).unwrap();
        let mut libraries = listed.lines().filter(|line| line.contains(" => ") && !line.contains("ld-linux"));
        assert!(listed.contains("libc.so"), "{listed}");
        assert!(libraries.all(|line| line.contains(folder.path().to_str().unwrap())), "{listed}");
    }
}
