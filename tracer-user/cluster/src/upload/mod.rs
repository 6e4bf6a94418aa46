//! The files to copy into a pod whose image lacks lasthop: the program, and any libraries that it needs.

mod elf;
mod libraries;
mod search;

use std::cell::OnceCell;
use std::fs;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use flate2::Compression;
use flate2::write::GzEncoder;

use self::elf::Needs;
use crate::architecture::Architecture;
use crate::manifest::FOLDER;

pub struct Upload {
    pub files: Vec<UploadFile>,
    /// The command that starts lasthop in the pod.
    pub command: Vec<String>,
}

/// A file in [`FOLDER`].
pub struct UploadFile {
    pub name: String,
    pub plain: Vec<u8>,
    gzipped: OnceCell<Vec<u8>>,
}

impl UploadFile {
    pub fn new(name: &str, plain: Vec<u8>) -> Self {
        Self { name: name.into(), plain, gzipped: OnceCell::new() }
    }

    pub fn gzipped(&self) -> &[u8] {
        self.gzipped.get_or_init(|| {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&self.plain).and_then(|()| encoder.finish()).expect("a vector takes every write")
        })
    }
}

impl Upload {
    /// Whether a lasthop for this architecture is among the `given` files or, if there are none, is installed.
    pub fn exists(given: &[PathBuf], architecture: Architecture) -> bool {
        search::find(given, architecture).is_ok()
    }

    pub fn read(given: &[PathBuf], architecture: Architecture) -> Result<Self> {
        let path = search::find(given, architecture)?;
        let remedy = format!("give --binary a release's {}, which is static", architecture.file_name());
        let bytes = fs::read(&path).map_err(|error| anyhow!("cannot read the file {path:?}: {error}; {remedy}"))?;
        let needs = Needs::of(&bytes).with_context(|| format!("{path:?} is damaged or cut short; {remedy}"))?;
        let lasthop = format!("{FOLDER}/lasthop");
        if needs.loader.is_none() {
            return Ok(Self { files: vec![UploadFile::new("lasthop", bytes)], command: vec![lasthop] });
        }
        // `cargo install` links to this machine's C library, so the libraries and their loader are copied too. The
        // loader's file is named `lasthop`, because the process gets the name of the file that is executed.
        let mut files = libraries::gather(&path, needs, architecture, "lasthop")
            .map_err(|error| anyhow!("cannot gather the libraries of {path:?}: {error:#}; {remedy}"))?;
        files.push(UploadFile::new("program", bytes));
        Ok(Self { files, command: vec![lasthop, "--library-path".into(), FOLDER.into(), format!("{FOLDER}/program")] })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_static_program_is_copied_alone() {
        let (file, bytes) = (tempfile::NamedTempFile::new().unwrap(), elf::empty_program(Architecture::Arm64));
        fs::write(&file, &bytes).unwrap();
        let Upload { files, command } = Upload::read(&[file.path().into()], Architecture::Arm64).unwrap();
        assert!(matches!(&files[..], [only] if only.name == "lasthop" && only.plain == bytes));
        assert_eq!(command, ["/lasthop/lasthop"]);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_program_that_is_cut_short_is_refused() {
        let (file, whole) = (tempfile::NamedTempFile::new().unwrap(), std::env::current_exe().unwrap());
        fs::write(&file, &fs::read(&whole).unwrap()[..100_000]).unwrap();
        let refusal = Upload::read(&[file.path().into()], elf::architecture(&whole).unwrap().unwrap()).err().unwrap();
        assert!(refusal.to_string().contains("cut short"), "{refusal}");
    }
}
