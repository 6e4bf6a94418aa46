//! The lasthop that is copied into an image which lacks it.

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

pub struct Payload {
    pub parts: Vec<Part>,
    /// What starts it there.
    pub command: Vec<String>,
}

/// A file in [`FOLDER`].
pub struct Part {
    pub name: String,
    pub plain: Vec<u8>,
    gzipped: OnceCell<Vec<u8>>,
}

impl Part {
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

impl Payload {
    pub fn read(given: Option<&Path>) -> Result<Self> {
        let path = given.map(Path::to_owned).or_else(installed);
        let path = path.with_context(|| format!("no lasthop is beside this plugin or on PATH; {REMEDY}"))?;
        let bytes = path.is_file().then(|| fs::read(&path).ok()).flatten();
        let bytes = bytes.with_context(|| format!("cannot read the file {path:?}; {REMEDY}"))?;
        let dynamic =
            is_dynamic(&bytes).with_context(|| format!("{path:?} is no program for x86-64 Linux; {REMEDY}"))?;
        let lasthop = format!("{FOLDER}/lasthop");
        if !dynamic {
            return Ok(Self { parts: vec![Part::new("lasthop", bytes)], command: vec![lasthop] });
        }
        // `cargo install` links to this machine's C library, so that goes along. The loader takes lasthop's name,
        // since the process is called after it.
        let mut parts = vec![Part::new("program", bytes)];
        parts.extend(libraries(&path).with_context(|| format!("cannot gather the libraries of {path:?}; {REMEDY}"))?);
        Ok(Self { parts, command: vec![lasthop, "--library-path".into(), FOLDER.into(), format!("{FOLDER}/program")] })
    }
}

fn installed() -> Option<PathBuf> {
    let beside = env::current_exe().ok().and_then(|plugin| Some(plugin.parent()?.to_owned()));
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = beside.into_iter().chain(env::split_paths(&path).filter(|folder| folder.is_absolute()));
    folders.map(|folder| folder.join("lasthop")).find(|path| path.is_file())
}

/// None if it is no program for x86-64.
fn is_dynamic(bytes: &[u8]) -> Option<bool> {
    let endian = Endianness::Little;
    let header =
        FileHeader64::<Endianness>::parse(bytes).ok().filter(|header| header.e_machine(endian) == EM_X86_64)?;
    Some(header.program_headers(endian, bytes).ok()?.iter().any(|segment| segment.p_type(endian) == PT_INTERP))
}

/// Asks glibc's loader, which then lists them and runs nothing.
fn libraries(program: &Path) -> Result<Vec<Part>> {
    let mut loader = Command::new(std::path::absolute(program)?);
    let listed = loader.env("LD_TRACE_LOADED_OBJECTS", "1").env_remove("LD_PRELOAD").stdin(Stdio::null()).output()?;
    let mut parts = Vec::new();
    for line in String::from_utf8_lossy(&listed.stdout).lines() {
        let line = line.trim().rsplit_once(" (0x").map_or(line.trim(), |(line, _)| line);
        let (name, path) = match line.split_once(" => ") {
            Some((name, path)) if !name.starts_with('/') => (name, path),
            Some((_, path)) => ("lasthop", path),
            None if line.starts_with('/') => ("lasthop", line),
            None => continue,
        };
        parts.push(Part::new(name, fs::read(path).with_context(|| line.to_owned())?));
    }
    ensure!(parts.iter().any(|part| part.name == "lasthop"), "its loader is not glibc's");
    Ok(parts)
}
