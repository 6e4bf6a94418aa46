//! A recording's bytes, kept in memory so that `w` can save them at any time.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, bail, ensure};

use crate::cli::recording_file::{self, unwritable};

const MOST_BYTES: usize = 64 << 20;

#[derive(Default)]
struct State {
    bytes: Vec<u8>,
    /// The recording grew past [`MOST_BYTES`], so `bytes` was freed.
    overflowed: bool,
    ended: bool,
    /// Files that get each further byte.
    copies: Vec<(PathBuf, File)>,
    failures: Vec<String>,
}

/// Writing to the buffer never fails. If writing to one of its files fails, that file is closed, and
/// [`Self::take_failures`] returns the error.
#[derive(Clone, Default)]
pub struct RecordingBuffer(Arc<Mutex<State>>);

impl RecordingBuffer {
    /// Empties it for a new recording, which also goes to `copy`.
    pub fn begin(&self, copy: Option<(PathBuf, File)>) {
        *self.state() = State { copies: copy.into_iter().collect(), ..State::default() };
    }

    pub fn end(&self) {
        let mut state = self.state();
        state.ended = true;
        state.copies.clear();
    }

    pub fn take_failures(&self) -> Vec<String> {
        std::mem::take(&mut self.state().failures)
    }

    /// Writes a new file, which goes on growing until the recording ends. Returns a message for the user.
    pub fn save(&self, name: &str) -> Result<String> {
        // The bulk is written without the lock, from a copy, so that a slow disk does not hold up the capture.
        let so_far = self.state().kept()?.to_vec();
        let (path, mut file) = create_new(name)?;
        file.write_all(&so_far).map_err(|error| unwritable(&path, &error))?;

        let mut state = self.state();
        let Some(rest) = state.kept()?.strip_prefix(so_far.as_slice()) else {
            bail!("a new run has begun; save again")
        };
        file.write_all(rest).map_err(|error| unwritable(&path, &error))?;
        if state.ended {
            return Ok(format!("Saved as {name}"));
        }
        state.copies.push((path, file));
        Ok(format!("Saved as {name}, which grows until the capture ends"))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Creates the file that the user typed at the prompt. It refuses to replace one.
pub fn create_new(name: &str) -> Result<(PathBuf, File)> {
    ensure!(!matches!(name, "" | "-"), "give a file's name");
    let home = name.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let path = home.unwrap_or_else(|| name.into());
    ensure!(path.symlink_metadata().is_err(), "{name} exists; choose another name");
    let file = recording_file::prepare(&path)?.create()?;
    Ok((path, file))
}

impl State {
    fn kept(&self) -> Result<&[u8]> {
        ensure!(
            !self.overflowed,
            "the recording outgrew the {} MiB kept in memory; start with -w FILE",
            MOST_BYTES >> 20
        );
        ensure!(!self.bytes.is_empty(), "this trace failed before it recorded anything");
        Ok(&self.bytes)
    }
}

impl Write for RecordingBuffer {
    fn write(&mut self, more: &[u8]) -> io::Result<usize> {
        let State { bytes, overflowed, copies, failures, .. } = &mut *self.state();
        *overflowed |= bytes.len() + more.len() > MOST_BYTES;
        if *overflowed {
            *bytes = Vec::new()
        } else {
            bytes.extend(more)
        }
        copies.retain_mut(|(path, file)| {
            let failure = file.write_all(more).err().map(|error| unwritable(path, &error));
            failures.extend(
                failure.iter().map(|why| format!("{why}. The recording ends there, and what was written opens")),
            );
            failure.is_none()
        });
        Ok(more.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_saved_file_grows_with_the_recording_and_a_full_disk_is_told() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.hop").into_os_string().into_string().unwrap();
        let mut buffer = RecordingBuffer::default();
        buffer.begin(Some(("/dev/full".into(), File::options().write(true).open("/dev/full").unwrap())));
        buffer.write_all(b"before ").unwrap();
        buffer.save(&path).unwrap();
        buffer.write_all(b"after").unwrap();
        assert!(buffer.save(&path).unwrap_err().to_string().contains("exists"));
        assert_eq!(std::fs::read(&path).unwrap(), b"before after");
        assert!(matches!(&buffer.take_failures()[..], [why] if why.contains("disk is full")));
    }
}
