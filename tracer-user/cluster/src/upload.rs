//! The files to copy into a pod whose image lacks lasthop: the program, and any libraries that it needs.

use std::cell::OnceCell;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use object::Endianness;
use object::elf::{EM_X86_64, FileHeader64, PT_INTERP};
use object::read::elf::{FileHeader, ProgramHeader};

use crate::manifest::FOLDER;

const REMEDY: &str = "give --binary the lasthop of a release for x86-64";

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
    pub fn read(given: Option<&Path>) -> Result<Self> {
        let path = given.map(Path::to_owned).or_else(installed);
        let path = path.with_context(|| format!("no lasthop is beside this plugin or on PATH; {REMEDY}"))?;
        let bytes = path.is_file().then(|| fs::read(&path).ok()).flatten();
        let bytes = bytes.with_context(|| format!("cannot read the file {path:?}; {REMEDY}"))?;
        let dynamic =
            is_dynamic(&bytes).with_context(|| format!("{path:?} is no program for x86-64 Linux; {REMEDY}"))?;
        let lasthop = format!("{FOLDER}/lasthop");
        if !dynamic {
            return Ok(Self { files: vec![UploadFile::new("lasthop", bytes)], command: vec![lasthop] });
        }
        // `cargo install` links to this machine's C library, so the libraries and their loader are copied too. The
        // loader's file is named `lasthop`, because the process gets the name of the file that is executed.
        let mut files = vec![UploadFile::new("program", bytes)];
        files.extend(libraries(&path).with_context(|| format!("cannot gather the libraries of {path:?}; {REMEDY}"))?);
        Ok(Self { files, command: vec![lasthop, "--library-path".into(), FOLDER.into(), format!("{FOLDER}/program")] })
    }
}

fn installed() -> Option<PathBuf> {
    let beside = env::current_exe().ok().and_then(|plugin| Some(plugin.parent()?.to_owned()));
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = beside.into_iter().chain(env::split_paths(&path).filter(|folder| folder.is_absolute()));
    folders.map(|folder| folder.join("lasthop")).find(|path| path.is_file())
}

/// Whether a program is dynamically linked. None if it is no ELF file for x86-64.
fn is_dynamic(bytes: &[u8]) -> Option<bool> {
    let endian = Endianness::Little;
    let header =
        FileHeader64::<Endianness>::parse(bytes).ok().filter(|header| header.e_machine(endian) == EM_X86_64)?;
    Some(header.program_headers(endian, bytes).ok()?.iter().any(|segment| segment.p_type(endian) == PT_INTERP))
}

/// The program's libraries and loader. With `LD_TRACE_LOADED_OBJECTS`, glibc's loader lists them and runs nothing.
fn libraries(program: &Path) -> Result<Vec<UploadFile>> {
    let mut loader = Command::new(std::path::absolute(program)?);
    let listed = loader.env("LD_TRACE_LOADED_OBJECTS", "1").env_remove("LD_PRELOAD").stdin(Stdio::null()).output()?;
    let mut files = Vec::new();
    for line in String::from_utf8_lossy(&listed.stdout).lines() {
        let line = line.trim().rsplit_once(" (0x").map_or(line.trim(), |(line, _)| line);
        let (name, path) = match line.split_once(" => ") {
            Some((name, path)) if !name.starts_with('/') => (name, path),
            Some((_, path)) => ("lasthop", path),
            None if line.starts_with('/') => ("lasthop", line),
            None => continue,
        };
        files.push(UploadFile::new(name, fs::read(path).with_context(|| line.to_owned())?));
    }
    ensure!(files.iter().any(|file| file.name == "lasthop"), "its loader is not glibc's");
    Ok(files)
}
