//! `lasthop check`

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail, ensure};

use super::replay::{self, Replay};
use super::{output, recording_file};
use lasthop_analysis::expect::{self, Checker, Expectation};
use lasthop_view::style::{PLAIN, Sign, paint};
use lasthop_view::{findings, text, words};

/// How deep a folder is searched.
const MAX_DEPTH: usize = 16;

/// Assert on recordings; exits 0 if all holds and 1 if not
///
/// Without --expect, NAME.hop is held to the file NAME.expect beside it, which has one KEY=VALUE a line. A folder
/// stands for every recording under it, each held to its own file and also to any --expect. Nothing holds of a
/// recording that is incomplete, shed flows or lost events.
#[derive(clap::Args, Debug)]
#[command(after_help = "Keys:
  outcome   delivered, dropped, rejected, not-sent, left-node or unknown; of the worst flow
  cause     a cause's id, such as policy-drop, or none
  via       a device, chain or namespace that a packet passed
  backend   ADDRESS or ADDRESS:PORT, after the last translation

Examples:
  lasthop check good.hop --expect outcome=delivered --expect via=flannel.1
  lasthop check tests/fixtures")]
pub struct Args {
    /// Recordings or folders of them; - is standard input
    #[arg(value_name = "FILE", required = true)]
    pub paths: Vec<PathBuf>,
    /// What must hold; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',')]
    pub expect: Vec<Expectation>,
}

pub fn run(Args { mut paths, mut expect }: Args) -> Result<ExitCode> {
    // In `--expect A=1 B=2`, clap takes the second for a file.
    let listed = !expect.is_empty();
    for word in paths.extract_if(.., |path| listed && path.to_string_lossy().contains('=') && !path.exists()) {
        expect.push(word.to_string_lossy().parse().map_err(|error: String| anyhow!(error))?);
    }
    ensure!(!paths.is_empty(), "name a recording or a folder to check");
    replay::once_from_stdin(&paths)?;

    // Each recording, and whether it was found in a folder.
    let mut recordings: Vec<(PathBuf, bool)> = Vec::new();
    for path in paths {
        if path.is_dir() {
            let found = search(&path, 0)?;
            ensure!(!found.is_empty(), "{} holds no recording (NAME.hop or NAME.hop.gz)", path.display());
            recordings.extend(found.into_iter().map(|path| (path, true)));
        } else {
            recordings.push((path, false));
        }
    }
    if let [(path, false)] = &recordings[..] {
        return Ok(u8::from(!check(path, false, &expect, true)?).into());
    }
    let (mut failed, mut unusable) = (0, 0);
    for (path, in_folder) in &recordings {
        match check(path, *in_folder, &expect, false) {
            Ok(holds) => failed += usize::from(!holds),
            Err(error) => {
                output::warn(&error.to_string());
                unusable += 1;
            }
        }
    }
    let (all, passed) = (words::count(recordings.len() as u64, "recording"), recordings.len() - failed - unusable);
    let unchecked = if unusable > 0 { format!(", {unusable} could not be checked") } else { String::new() };
    output::print(&format!("\n{all}: {passed} passed, {failed} failed{unchecked}\n"))?;
    Ok(if unusable > 0 { 2 } else { u8::from(failed > 0) }.into())
}

/// Checks one recording, and prints the result. Unless it is `alone`, only the expectations that fail are listed.
fn check(path: &Path, in_folder: bool, given: &[Expectation], alone: bool) -> Result<bool> {
    let (replay, name) = (Replay::open(path)?, recording_file::name(path));
    let mut expectations = given.to_vec();
    if in_folder || given.is_empty() {
        match beside(path) {
            Some(file) => expectations.extend(read_expectations(&file)?),
            None if given.is_empty() => {
                let file = stem(path).unwrap_or("NAME".into());
                bail!("nothing is expected of {name}; give --expect KEY=VALUE, or write such lines in {file}.expect")
            }
            None => {}
        }
    }
    let mut checker = Checker::new(&expectations);
    let report = replay.flows(|flow| {
        checker.add(&flow);
        Ok(())
    })?;
    let mut found = checker.findings(&report.coverage);
    let holds = found.iter().all(|finding| finding.holds);
    found.retain(|finding| alone || !finding.holds);
    let sign = if holds { Sign::Arrived } else { Sign::Lost };
    let mut out = format!("{} {}\n{}", sign.painted(), paint(PLAIN, &name), findings::findings(&found, "    "));
    if let Some(flow) = checker.leading_flow().filter(|_| !holds) {
        out += &format!("    The verdict was: {}\n", text::headline(flow));
    }
    output::print(&out)?;
    Ok(holds)
}

/// A file's name without `ending`, in any letter case.
fn without(path: &Path, ending: &str) -> Option<String> {
    let name = path.file_name()?.to_string_lossy();
    let (stem, rest) = name.split_at_checked(name.len().checked_sub(ending.len())?)?;
    rest.eq_ignore_ascii_case(ending).then(|| stem.to_owned())
}

fn stem(recording: &Path) -> Option<String> {
    without(recording, ".hop").or_else(|| without(recording, ".hop.gz"))
}

/// The file of expectations for a recording. Windows editors add `.txt`.
fn beside(recording: &Path) -> Option<PathBuf> {
    let stem = stem(recording).or_else(|| Some(recording.file_stem()?.to_string_lossy().into_owned()))?;
    let names = [".expect", ".EXPECT", ".expect.txt", ".hop.expect"].into_iter();
    names.map(|ending| recording.with_file_name(format!("{stem}{ending}"))).find(|path| path.is_file())
}

fn read_expectations(path: &Path) -> Result<Vec<Expectation>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(expect::MAX_FILE as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| anyhow!("cannot read {}: {error}", path.display()))?;
    expect::parse_file(&bytes).map_err(|error| anyhow!("{} {error}", path.display()))
}

/// The recordings under a folder, sorted by name. A missing recording is listed too if its `.expect` file exists.
fn search(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    ensure!(depth <= MAX_DEPTH, "{} is more than {MAX_DEPTH} folders deep; name it directly", folder.display());
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.map_err(|error| anyhow!("cannot read {}: {error}", folder.display()))?;
    let visible = entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let (folders, files): (Vec<PathBuf>, Vec<PathBuf>) =
        visible.map(fs::DirEntry::path).partition(|path| path.is_dir() && !path.is_symlink());
    let mut found: Vec<PathBuf> = files.iter().filter(|path| stem(path).is_some()).cloned().collect();
    let used: std::collections::HashSet<PathBuf> = found.iter().filter_map(|path| beside(path)).collect();
    let unused = files.iter().filter(|path| !used.contains(*path)).filter_map(|path| without(path, ".expect"));
    found.extend(unused.map(|stem| folder.join(format!("{stem}.hop"))));
    for folder in folders {
        found.extend(search(&folder, depth + 1)?);
    }
    found.sort();
    Ok(found)
}
