//! The errors that refuse a file, and the ways in which a readable recording can end.

use std::{fmt, io};

use super::MAJOR;

/// Why a file cannot be shown at all. It reads as a sentence after the file's name.
#[derive(Debug)]
pub enum Error {
    Empty,
    /// Another kind of file: what it is, and what to do.
    Foreign(&'static str),
    /// A recording that a text-mode copy has altered.
    Mangled,
    Newer {
        major: u8,
        minor: u8,
    },
    /// Not even the header is whole.
    NoHeader(Ending),
    /// The header is whole, but holds something that this release does not know.
    UnknownHeader,
    /// The file exceeds the documented limit that this names.
    Limit(String),
    Io(io::Error),
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => out.write_str("is empty; make a recording with `lasthop trace TARGET -w FILE.hop`"),
            Self::Foreign(what) => write!(out, "is not a lasthop recording: {what}"),
            Self::Mangled => out.write_str(
                "is a recording that a text-mode copy has mangled; copy it again as binary \
                 (scp, kubectl cp, or kubectl exec without -t; in git, mark *.hop as binary)",
            ),
            Self::Newer { major, minor } => write!(
                out,
                "is in recording format {major}.{minor}, and this lasthop reads up to format {MAJOR}; \
                 open it with a newer lasthop"
            ),
            Self::NoHeader(Ending::Damaged { .. }) => {
                out.write_str("is a recording that is damaged from its start; copy it again")
            }
            Self::NoHeader(_) => out.write_str("is a recording that is cut short within its header; copy it again"),
            Self::UnknownHeader => out.write_str("has a header that this lasthop cannot read; try a newer lasthop"),
            Self::Limit(limit) => write!(out, "is refused: {limit}, which no recording by lasthop does"),
            Self::Io(error) => write!(out, "cannot be read: {error}"),
        }
    }
}

impl std::error::Error for Error {}

/// How a recording ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// Whole, but other bytes follow it.
    Trailing,
    CutShort,
    /// The block that begins at this byte is not as it was written.
    Damaged {
        offset: u64,
    },
}

impl Ending {
    pub fn is_whole(self) -> bool {
        matches!(self, Self::Whole | Self::Trailing)
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole => out.write_str("is whole"),
            Self::Trailing => {
                out.write_str("has bytes after its end, which are ignored; give each recording its own file")
            }
            Self::CutShort => out.write_str("is incomplete: it is cut short, and only what is whole is used"),
            Self::Damaged { offset } => {
                write!(out, "is incomplete: it is damaged after byte {offset}, and only what comes before is used")
            }
        }
    }
}

/// Why the reader stopped.
pub(super) enum Stop {
    Ended(Ending),
    Refused(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}
