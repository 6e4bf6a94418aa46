//! `-w FILE.hop --rotate SIZE`: a full recording becomes `FILE.1.hop`, which becomes `FILE.2.hop`, and so on.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

const SMALLEST: u64 = 1000;

#[derive(Clone, Copy, Debug)]
pub struct Rotation {
    pub bytes: u64,
    /// How many full files are kept.
    pub keep: u16,
}

/// Parses a size such as `100M`, `500 kB` or `1.5GiB`. A bare number is bytes.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    match parse_size::parse_size(text.trim()) {
        Ok(bytes @ SMALLEST..) => Ok(bytes),
        Ok(_) => Err("it must be at least 1 kB; give a unit, as in 100M"),
        Err(_) => Err("give a size such as 100M or 1GiB"),
    }
}

/// Fails unless `path` is a file that can be renamed, or is not there yet.
pub fn check(path: &Path, is_stdout: bool) -> Result<()> {
    let plain = !is_stdout && fs::symlink_metadata(path).map_or(true, |found| found.is_file());
    ensure!(plain, "--rotate renames {}, so that must be a plain file, and no pipe, device or link", path.display());
    Ok(())
}

fn numbered(path: &Path, number: u16) -> PathBuf {
    let mut extension = std::ffi::OsString::from(number.to_string());
    if let Some(own) = path.extension() {
        extension.push(".");
        extension.push(own);
    }
    if number == 0 { path.into() } else { path.with_extension(extension) }
}

impl Rotation {
    /// Renames `path` and its older files to the next number each. The oldest is lost only if all numbers are taken.
    pub fn shift(self, path: &Path) -> io::Result<()> {
        let is_free = |&number: &u16| {
            fs::symlink_metadata(numbered(path, number)).is_err_and(|error| error.kind() == ErrorKind::NotFound)
        };
        let last = (1..self.keep).find(is_free).unwrap_or(self.keep);
        (1..=last).rev().try_for_each(|number| fs::rename(numbered(path, number - 1), numbered(path, number)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_sizes() {
        let sizes = ["100M", " 500 kB", "1.5GiB", "2m", "4096"].map(|text| parse_size(text).ok());
        assert_eq!(sizes, [100_000_000, 500_000, 3 << 29, 2_000_000, 4096].map(Some));
        assert_eq!(["", "100", "-1M", "big", "1e99"].map(|text| parse_size(text).ok()), [None; 5]);
    }

    #[test]
    fn keeps_the_latest_files() {
        let folder = tempfile::tempdir().unwrap();
        for (name, older) in [("a.hop", ["a.1.hop", "a.2.hop"]), ("b", ["b.1", "b.2"])] {
            for content in ["first", "second", "third"] {
                fs::write(folder.path().join(name), content).unwrap();
                Rotation { bytes: SMALLEST, keep: 2 }.shift(&folder.path().join(name)).unwrap();
            }
            assert_eq!(older.map(|name| fs::read_to_string(folder.path().join(name)).unwrap()), ["third", "second"]);
        }
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 4);
    }
}
