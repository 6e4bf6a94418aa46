//! Recordings on disk: opening one, and creating one without losing what was there.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};

use super::files::{self, Identity, create, give_to_sudo_user};
use super::rotation::{self, Rotation};
use lasthop_model::recording::{Reader, Writer};
use lasthop_model::{Header, Record};

pub(super) fn is_dash(path: &Path) -> bool {
    path == Path::new("-")
}

/// The name by which messages refer to an input file.
pub fn name(path: &Path) -> String {
    if is_dash(path) { "standard input".into() } else { path.display().to_string() }
}

/// Opens a recording, or standard input for `-`.
pub fn open(path: &Path) -> Result<Reader<'static>> {
    Reader::new(input(path)?).map_err(|error| anyhow!("{} {error}", name(path)))
}

/// The bytes of a recording, or of standard input for `-`.
pub(super) fn input(path: &Path) -> Result<Box<dyn Read + Send>> {
    let name = name(path);
    if is_dash(path) {
        ensure!(!io::stdin().is_terminal(), "standard input is a terminal; name a file, or pipe one in");
        return Ok(Box::new(io::stdin()));
    }
    ensure!(!path.is_dir(), "{name} is a folder; name a file in it");
    Ok(Box::new(File::open(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => anyhow!("{name} does not exist; check the path"),
        ErrorKind::PermissionDenied => {
            anyhow!("cannot read {name}: permission denied; a recording is for its owner only, so chown it")
        }
        _ => anyhow!("cannot read {name}: {error}"),
    })?))
}

/// Refuses to write over the file that is being read, under whatever name.
pub fn refuse_same(input: &Path, output: &Path) -> Result<()> {
    let identity = |path: &Path, stream: io::Result<File>| {
        if is_dash(path) {
            Identity::of(&stream.ok().filter(|stream| stream.metadata().is_ok_and(|found| found.is_file()))?)
        } else {
            Identity::at(Some(path).filter(|path| path.is_file())?)
        }
    };
    let read = identity(input, files::duplicate(io::stdin()));
    if read.is_some() && read == identity(output, files::duplicate(io::stdout())) {
        bail!("{} is both the input and the output; name another file to write", name(input));
    }
    Ok(())
}

/// A path that is known to be writable, and is still as it was found.
pub struct Prepared {
    path: PathBuf,
    /// None if nothing is there yet.
    existing: Option<File>,
    stdout: bool,
    rotation: Option<Rotation>,
}

/// Checks that `path` can be written, and changes nothing. `-` is standard output; a FIFO waits for its reader.
pub fn prepare(path: &Path) -> Result<Prepared> {
    let stdout = files::duplicate(io::stdout());
    let ours = stdout.as_ref().ok().and_then(Identity::of);
    let same = ours.is_some() && Identity::at(path) == ours && path != Path::new("/dev/null");
    let is_stdout = is_dash(path) || same;
    let existing = match if is_stdout { stdout } else { OpenOptions::new().write(true).open(path) } {
        Ok(file) if file.is_terminal() => bail!("{} is a terminal; name a file, or redirect it", path.display()),
        Ok(file) => Some(file),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            // The only sure test is to create the file. It is removed at once, so that a killed run leaves nothing.
            let trial = create(path).and_then(|_| fs::remove_file(fs::canonicalize(path)?));
            trial.map_err(|error| unwritable(path, &error))?;
            None
        }
        Err(error) => return Err(unwritable(path, &error)),
    };
    Ok(Prepared { path: path.into(), existing, stdout: is_stdout, rotation: None })
}

/// The cause and the remedy of a failed write.
pub fn unwritable(path: &Path, error: &io::Error) -> anyhow::Error {
    let why = match error.kind() {
        ErrorKind::NotFound => "its folder does not exist; create it, or name another path".into(),
        ErrorKind::PermissionDenied => "permission denied; name a path that you may write to".into(),
        ErrorKind::IsADirectory => "it is a folder; name a file in it".into(),
        ErrorKind::ReadOnlyFilesystem => "the file system is read-only; name a path on another, such as /tmp".into(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "the disk is full; free space, or use another".into(),
        _ => format!("{error}; name another path"),
    };
    anyhow!("cannot write {}: {why}", path.display())
}

impl Prepared {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The file is standard output, so nothing else may be printed there.
    pub fn is_stdout(&self) -> bool {
        self.stdout
    }

    pub fn rotating(self, rotation: Rotation) -> Result<Self> {
        rotation::check(&self.path, self.stdout)?;
        Ok(Self { rotation: Some(rotation), ..self })
    }

    /// The file, if it was there before.
    pub fn existing(&self) -> Option<&File> {
        self.existing.as_ref()
    }

    /// Empties or creates the file, for its owner only.
    pub fn create(self) -> Result<File> {
        let claim = || {
            let file = self.existing.map_or_else(|| create(&self.path).inspect(give_to_sudo_user), Ok)?;
            if file.metadata()?.is_file() {
                files::keep_from_others(&file)?;
                if !self.stdout {
                    file.set_len(0)?;
                }
            }
            Ok(file)
        };
        claim().map_err(|error| unwritable(&self.path, &error))
    }

    /// Begins the recording. Only now is an earlier file at this path lost.
    pub fn start(self, header: &Header) -> Result<Recorder> {
        let (path, rotation) = (self.path.clone(), self.rotation);
        let writer = Writer::new(self.create()?, header).map_err(|error| unwritable(&path, &error))?;
        Ok(Recorder { path, rotation, writer: Ok(writer) })
    }
}

/// A recording that is being written. A failed write ends the recording, while the trace goes on.
pub struct Recorder {
    path: PathBuf,
    rotation: Option<Rotation>,
    writer: io::Result<Writer<File>>,
}

impl Recorder {
    pub fn write(&mut self, record: &Record) {
        self.attempt(|writer| writer.write(record));
    }

    pub fn flush(&mut self) {
        self.attempt(Writer::flush);
    }

    /// Whether it has reached the size at which it rotates.
    pub fn is_full(&self) -> bool {
        self.rotation.is_some_and(|rotation| fs::metadata(&self.path).is_ok_and(|file| file.len() >= rotation.bytes))
    }

    /// Moves the file aside, and goes on in a new one.
    pub fn rotate(&mut self, header: &Header) {
        let (path, Some(rotation)) = (self.path.clone(), self.rotation) else { return };
        self.attempt(|writer| {
            writer.flush()?;
            rotation.shift(&path)?;
            *writer = Writer::new(create(&path).inspect(give_to_sudo_user)?, header)?;
            Ok(())
        });
    }

    /// A write has failed, and [`Self::finish`] will say why.
    pub fn has_ended(&self) -> bool {
        self.writer.is_err()
    }

    /// Flushes, and returns the error that ended the recording early, if any. A closed pipe is not an error.
    pub fn finish(self) -> Result<()> {
        match self.writer.and_then(Writer::finish) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => {
                bail!("{}. The recording ends there, and what was written opens", unwritable(&self.path, &error))
            }
            _ => Ok(()),
        }
    }

    fn attempt(&mut self, step: impl FnOnce(&mut Writer<File>) -> io::Result<()>) {
        if let Ok(writer) = &mut self.writer
            && let Err(error) = step(writer)
        {
            self.writer = Err(error);
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    fn sample() -> (Header, Vec<Record>) {
        let reader = Reader::new(&include_bytes!("../../tests/recordings/udp.hop")[..]).unwrap();
        (reader.header().clone(), reader.map(Result::unwrap).collect())
    }

    #[test]
    fn nothing_changes_until_the_start() {
        let (header, records) = sample();
        let folder = tempfile::tempdir().unwrap();
        let (old, new) = (folder.path().join("old.hop"), folder.path().join("new.hop"));
        fs::write(&old, vec![7; 9000]).unwrap();
        let prepared = (prepare(&old).unwrap(), prepare(&new).unwrap());
        assert_eq!(fs::read(&old).unwrap(), vec![7; 9000]);
        assert!(!new.exists());

        for (prepared, path) in [(prepared.0, &old), (prepared.1, &new)] {
            let mut recorder = prepared.start(&header).unwrap();
            records.iter().for_each(|record| recorder.write(record));
            recorder.finish().unwrap();
            assert_eq!(fs::metadata(path).unwrap().mode() & 0o777, 0o600);
            let mut reader = open(path).unwrap();
            assert_eq!(reader.by_ref().count(), records.len());
            assert_eq!(reader.ending(), lasthop_model::recording::Ending::Whole);
        }
    }

    #[test]
    fn unwritable_paths_are_explained() {
        let folder = tempfile::tempdir().unwrap();
        let refusal = |path: &Path| prepare(path).and_then(|file| file.start(&sample().0)).err().unwrap();
        assert!(refusal(&folder.path().join("no/such.hop")).to_string().contains("folder does not exist"));
        assert!(refusal(folder.path()).to_string().contains("is a folder"));
        assert!(refusal(Path::new("/dev/full")).to_string().contains("disk is full"));
    }

    #[test]
    fn a_link_to_the_input_is_refused_as_the_output() {
        let folder = tempfile::tempdir().unwrap();
        let (input, link) = (folder.path().join("a.hop"), folder.path().join("b.hop"));
        fs::write(&input, "x").unwrap();
        assert!(refuse_same(&input, &link).is_ok());
        fs::hard_link(&input, &link).unwrap();
        assert!(refuse_same(&input, &link).is_err());
    }
}
