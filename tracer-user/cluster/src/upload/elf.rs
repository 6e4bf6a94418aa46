//! What a Linux program or library says about itself.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use object::Endianness;
use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH, EM_AARCH64, EM_X86_64, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};

use crate::architecture::Architecture;

type Header = FileHeader64<Endianness>;

/// What a file is built for. None if it is no ELF file for one of lasthop's architectures. Only its header is read.
pub fn architecture(path: &Path) -> io::Result<Option<Architecture>> {
    // Opening a pipe could block for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut start = Vec::new();
    File::open(path)?.take(size_of::<Header>() as u64).read_to_end(&mut start)?;
    let machine = Header::parse(&*start).ok().map(|header| header.e_machine(Endianness::Little));
    Ok(match machine {
        Some(EM_X86_64) => Some(Architecture::X86_64),
        Some(EM_AARCH64) => Some(Architecture::Arm64),
        _ => None,
    })
}

/// What must be there for a file to be loaded.
#[derive(Debug, Default)]
pub struct Needs {
    /// None for a static program.
    pub loader: Option<String>,
    pub libraries: Vec<String>,
    /// The folders in which the file itself asks the loader to look.
    pub folders: Vec<String>,
}

impl Needs {
    /// None if the file is damaged.
    pub fn of(bytes: &[u8]) -> Option<Self> {
        let (endian, header) = (Endianness::Little, Header::parse(bytes).ok()?);
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let mut needs = Self::default();
        for segment in header.program_headers(endian, bytes).ok()? {
            // This fails for a file that was cut short.
            segment.data(endian, bytes).ok()?;
            needs.loader = needs.loader.or(segment.interpreter(endian, bytes).ok()?.map(text));
        }
        let table = header.sections(endian, bytes).ok()?.dynamic_table(endian, bytes).ok()?;
        for entry in &table {
            match entry.tag {
                DT_NEEDED => needs.libraries.push(text(table.string(entry).ok()?)),
                DT_RPATH | DT_RUNPATH => {
                    needs.folders.extend(text(table.string(entry).ok()?).split(':').map(str::to_owned));
                }
                _ => {}
            }
        }
        Some(needs)
    }
}

/// The header of a static program that has no code.
#[cfg(test)]
pub fn empty_program(architecture: Architecture) -> Vec<u8> {
    let mut bytes = b"\x7fELF\x02\x01\x01".to_vec();
    bytes.resize(size_of::<Header>(), 0);
    let machine = if architecture == Architecture::Arm64 { EM_AARCH64 } else { EM_X86_64 };
    bytes[18..20].copy_from_slice(&machine.to_le_bytes());
    bytes
}
