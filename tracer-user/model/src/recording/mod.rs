//! The `.hop` file, as `docs/recording-format.md` describes it.
//!
//! Three layers: a preamble that names the format, blocks that are each one checksummed zstd frame, and entries within
//! the blocks. A block's records are returned only after its checksum has been verified.

mod blocks;
mod entries;
mod error;
mod preamble;
mod reader;
mod tables;
mod writer;

#[cfg(test)]
pub(crate) mod sample;
#[cfg(test)]
mod tests;

pub use error::{Ending, Error};
pub use reader::Reader;
pub use writer::Writer;

/// Raised only by a change that older releases cannot skip. Later releases go on reading every earlier major.
pub const MAJOR: u8 = 1;
/// Raised when an entry kind, a field or a variant is added.
pub const MINOR: u8 = 1;

/// The most bytes in one entry.
const MAX_ENTRY: usize = 4 << 20;
/// The most bytes in one block, unpacked.
const MAX_BLOCK: usize = 5 << 20;
/// The deepest nesting of maps and arrays in an entry.
const MAX_DEPTH: usize = 32;
/// A file may unpack to `FREE_UNPACKED` bytes, plus `MAX_RATIO` times its packed size. This stops decompression bombs.
const FREE_UNPACKED: u64 = 8 << 20;
const MAX_RATIO: u64 = 64;
/// The most values, and the most bytes, in one table.
const MAX_SLOTS: usize = 4096;
const MAX_TABLE: usize = 8 << 20;
