//! `--junit FILE`

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use lasthop_analysis::expect::Checked;
use lasthop_view::junit;

use super::recording_file::{self, Prepared};

/// A file that is known to be writable, and is still as it was found.
pub struct JunitFile(Prepared);

impl JunitFile {
    /// `others` are the files that the command reads or writes besides.
    pub fn prepare<'a>(path: &Path, others: impl IntoIterator<Item = &'a Path>) -> Result<Self> {
        for other in others {
            ensure!(other != path, "--junit names {}, which is in use; give it a file of its own", path.display());
            recording_file::refuse_same(other, path)?;
        }
        // In `check --junit *.hop`, the first recording would be taken for this file.
        ensure!(path.extension().is_none_or(|ending| ending != "hop"), "--junit names a recording; give it a FILE.xml");
        let file = recording_file::prepare(path)?;
        ensure!(!file.is_stdout(), "standard output is for the report; give --junit a file's name");
        Ok(Self(file))
    }

    pub fn write(self, suite: &str, results: &[Checked]) -> Result<()> {
        let (path, mut file) = (self.0.path().to_owned(), self.0.create()?);
        let written = file.write_all(junit::document(suite, results).as_bytes());
        written.map_err(|error| recording_file::unwritable(&path, &error))
    }
}
