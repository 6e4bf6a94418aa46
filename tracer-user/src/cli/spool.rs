//! Keeps data compressed in a temporary file, for commands that need more of a recording than fits in memory.

use std::io::{self, Read, Seek, SeekFrom, Write};

use anyhow::{Result, anyhow};
use tempfile::SpooledTempFile;

/// Up to this many bytes stay in memory, so that a small recording needs no writable folder.
const IN_MEMORY: usize = 2 << 20;
const ZSTD_LEVEL: i32 = 1;

/// Where a [`Spool`] holds a value. Later values have greater slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(u64);

/// The file has no name and only its owner can read it, so nothing is left of it however lasthop ends.
pub struct Spool {
    file: SpooledTempFile,
    compressor: zstd::bulk::Compressor<'static>,
    decompressor: zstd::bulk::Decompressor<'static>,
}

impl Spool {
    pub fn new() -> Result<Self> {
        let (compressor, decompressor) = (zstd::bulk::Compressor::new(ZSTD_LEVEL)?, zstd::bulk::Decompressor::new()?);
        Ok(Self { file: SpooledTempFile::new(IN_MEMORY), compressor, decompressor })
    }

    /// Appends the value's length, its compressed length, and the compressed bytes.
    pub fn put(&mut self, value: &[u8]) -> Result<Slot> {
        let mut append = || {
            let (slot, packed) = (self.file.seek(SeekFrom::End(0))?, self.compressor.compress(value)?);
            self.file.write_all([value.len().to_ne_bytes(), packed.len().to_ne_bytes()].as_flattened())?;
            self.file.write_all(&packed).map(|()| Slot(slot))
        };
        append().map_err(explain)
    }

    pub fn get(&mut self, slot: Slot) -> Result<Vec<u8>> {
        let mut read = || {
            let mut lengths = [0_usize.to_ne_bytes(); 2];
            self.file.seek(SeekFrom::Start(slot.0))?;
            self.file.read_exact(lengths.as_flattened_mut())?;
            let [length, packed_length] = lengths.map(usize::from_ne_bytes);
            let mut packed = vec![0; packed_length];
            self.file.read_exact(&mut packed)?;
            self.decompressor.decompress(&packed, length)
        };
        read().map_err(explain)
    }
}

fn explain(error: io::Error) -> anyhow::Error {
    let folder = std::env::temp_dir();
    anyhow!(
        "a recording this large needs a temporary file, and {} cannot hold one ({}); set TMPDIR to a folder that can",
        folder.display(),
        error.kind()
    )
}
