//! The file of expectations beside a recording: finding it, reading it, and `check --update`.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use lasthop_analysis::expect::{self, Checker, Expectation};

use super::recording_file;
use super::replay::Replay;

/// A file's name without `ending`, in any letter case.
pub fn without(path: &Path, ending: &str) -> Option<String> {
    let name = path.file_name()?.to_string_lossy();
    let (stem, rest) = name.split_at_checked(name.len().checked_sub(ending.len())?)?;
    rest.eq_ignore_ascii_case(ending).then(|| stem.to_owned())
}

pub fn stem(recording: &Path) -> Option<String> {
    without(recording, ".hop").or_else(|| without(recording, ".hop.gz"))
}

/// The file of expectations for a recording. Windows editors add `.txt`.
pub fn beside(recording: &Path) -> Option<PathBuf> {
    let stem = stem(recording).or_else(|| Some(recording.file_stem()?.to_string_lossy().into_owned()))?;
    let names = [".expect", ".EXPECT", ".expect.txt", ".hop.expect"].into_iter();
    names.map(|ending| recording.with_file_name(format!("{stem}{ending}"))).find(|path| path.is_file())
}

fn bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(expect::MAX_FILE as u64 + 1).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|error| anyhow!("cannot read {}: {error}", path.display()))
}

pub fn read(path: &Path) -> Result<Vec<Expectation>> {
    expect::parse_file(&bytes(path)?).map_err(|error| anyhow!("{} {error}", path.display()))
}

/// Makes the recording's file hold of it. Returns a line that says what was done.
pub fn update(recording: &Path) -> Result<String> {
    let (name, existing) = (recording_file::name(recording), beside(recording));
    let stem = stem(recording).with_context(|| format!("{name} is not called NAME.hop, so it has no NAME.expect"))?;
    let path = existing.clone().unwrap_or_else(|| recording.with_file_name(format!("{stem}.expect")));
    let in_file = |error: String| anyhow!("{} {error}", path.display());
    let old = existing.as_deref().map(bytes).transpose()?.unwrap_or_default();
    let expectations = expect::lines_to_check(&old).map_err(in_file)?;
    let mut checker = Checker::new(&expectations);
    let report = Replay::open(recording)?.flows(|flow| {
        checker.add(&flow);
        Ok(())
    })?;
    checker.count_tries(&report.recordings);
    let (None, Some(leading)) = (checker.obstacle(&report.coverage), checker.leading_flow()) else {
        bail!("nothing can be expected of {name}: it is {}", checker.obstacle(&report.coverage).unwrap_or_default());
    };
    let findings = checker.findings(&report.coverage);
    if !findings.is_empty() && findings.iter().all(|finding| finding.holds) {
        return Ok(format!("{} holds as it is", path.display()));
    }
    let text = expect::updated(&old, &findings, leading).map_err(in_file)?;
    let written = if existing.is_some() { replace(&path, &text) } else { fs::write(&path, &text) };
    written.map_err(|error| recording_file::unwritable(&path, &error))?;
    let now: Vec<String> =
        expect::lines_to_check(text.as_bytes()).map_err(in_file)?.iter().map(ToString::to_string).collect();
    Ok(format!("wrote {}: {}", path.display(), now.join(" ")))
}

/// The old text stays until the new one is whole.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let path = fs::canonicalize(path)?;
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    new.write_all(text.as_bytes())?;
    new.as_file().set_permissions(fs::metadata(&path)?.permissions())?;
    Ok(new.persist(&path).map(drop)?)
}
