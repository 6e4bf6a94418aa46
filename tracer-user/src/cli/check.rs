//! `lasthop check`

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail, ensure};

use super::expect_file::{self, beside, stem, without};
use super::junit::JunitFile;
use super::output::{self, Format, Printer};
use super::replay::{self, Replay};
use super::{NO_VERDICT, recording_file};
use lasthop_analysis::expect::{Checked, Checker, Expectation, Mark};
use lasthop_view::findings;
use lasthop_view::style::{PLAIN, paint};

/// How deep a folder is searched.
const MAX_DEPTH: usize = 16;

/// Assert on recordings; exits 0 if all holds and 1 if not
///
/// Without --expect, NAME.hop is held to the file NAME.expect beside it, which has one KEY=VALUE a line. A folder
/// stands for every recording under it, each held to its own file and also to any --expect. Nothing holds of a
/// recording that is incomplete, shed flows or lost events.
#[derive(clap::Args, Debug)]
#[command(after_help = "Keys, each with = or !=:
  outcome   delivered, dropped, rejected, not-sent, left-node or unknown
  cause     a cause's id, such as policy-drop, or none
  place     the pod, node, namespace or device at which the packet ended
  rule      TABLE/CHAIN of the rule that decided, or none
  owner     that rule's program or object, such as calico or shop/deny-all
  answer    ok, failed, none, or a code such as 200, 2xx or NXDOMAIN
  via       a device, chain or namespace that a packet passed
  backend   ADDRESS or ADDRESS:PORT, after the last translation
  losses    how many packets were lost; also losses<3
  time      how long each request took, as in 'time<500ms'

Examples:
  lasthop check good.hop --expect outcome=delivered --expect via=flannel.1
  lasthop check --update incident.hop
  lasthop check tests/fixtures --junit results.xml")]
pub struct Args {
    /// Recordings or folders of them; - is standard input
    #[arg(value_name = "FILE", required = true)]
    pub paths: Vec<PathBuf>,
    /// What must hold; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',')]
    pub expect: Vec<Expectation>,
    /// Write each recording's NAME.expect, or correct the lines in it that do not hold
    #[arg(long, conflicts_with_all = ["expect", "json", "junit"])]
    pub update: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
}

pub fn run(Args { mut paths, mut expect, update, json, junit }: Args) -> Result<ExitCode> {
    // In `--expect A=1 B=2`, clap takes the second for a file.
    let listed = !expect.is_empty();
    for word in
        paths.extract_if(.., |path| listed && path.to_string_lossy().contains(['=', '<', '>']) && !path.exists())
    {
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
    if update {
        return update_all(&recordings);
    }
    let junit =
        junit.map(|path| JunitFile::prepare(&path, recordings.iter().map(|one| one.0.as_path()))).transpose()?;
    let (alone, mut results) = (matches!(recordings[..], [(_, false)]), Vec::new());
    for (path, in_folder) in &recordings {
        let result = check(path, *in_folder, &expect).unwrap_or_else(|error| {
            output::warn(&format!("{error:#}"));
            Checked::error(recording_file::name(path), format!("{error:#}"))
        });
        if !json && result.mark != Mark::Error {
            output::print(&findings::result(&result, alone))?;
        }
        results.push(result);
    }
    if json {
        Printer::whole(Format::Json).json(&findings::document(&results))?;
    } else if !alone {
        output::print(&format!("\n{}\n", findings::sum(&results, "recording")))?;
    }
    junit.map(|file| file.write("lasthop check", &results)).transpose()?;
    let is_unusable = results.iter().any(|result| result.mark == Mark::Error);
    Ok(if is_unusable { NO_VERDICT } else { u8::from(!results.iter().all(Checked::holds)) }.into())
}

fn update_all(recordings: &[(PathBuf, bool)]) -> Result<ExitCode> {
    let mut status = 0;
    for (path, _) in recordings {
        match expect_file::update(path) {
            Ok(done) => output::print(&format!("{}\n", paint(PLAIN, &done)))?,
            Err(error) => {
                output::warn(&format!("{error:#}"));
                status = NO_VERDICT;
            }
        }
    }
    Ok(status.into())
}

fn check(path: &Path, in_folder: bool, given: &[Expectation]) -> Result<Checked> {
    let (replay, name) = (Replay::open(path)?, recording_file::name(path));
    let mut expectations = given.to_vec();
    if in_folder || given.is_empty() {
        match beside(path) {
            Some(file) => expectations.extend(expect_file::read(&file)?),
            None if given.is_empty() => {
                let file = stem(path).unwrap_or("NAME".into());
                bail!("nothing is expected of {name}; give --expect KEY=VALUE, or have --update write {file}.expect")
            }
            None => {}
        }
    }
    let mut checker = Checker::new(&expectations);
    let report = replay.flows(|flow| {
        checker.add(&flow);
        Ok(())
    })?;
    checker.count_tries(&report.recordings);
    Ok(Checked::new(name, &checker, &report.coverage))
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
