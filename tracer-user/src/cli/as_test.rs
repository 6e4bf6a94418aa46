//! A trace or a sweep as a test: `--expect`, `--against` and `--junit`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::output::{Format, Printer};
use super::recording_file;
use super::replay::Replay;
use lasthop_analysis::diff;
use lasthop_analysis::expect::{Checked, Expectation, Mark};
use lasthop_analysis::report::Report;
use lasthop_model::Mode;
use lasthop_view as view;

#[derive(clap::Args, Clone, Debug)]
#[group(skip)]
#[command(next_help_heading = "As a test, with status 0 if all holds and 1 if not")]
pub struct Args {
    /// What must hold, as for check, such as outcome=delivered; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',')]
    pub expect: Vec<Expectation>,
    /// Show where the path parts from the one in this recording
    #[arg(long, value_name = "GOOD")]
    pub against: Option<PathBuf>,
    /// Count another backend of the same Service as a difference
    #[arg(long, requires = "against")]
    pub strict: bool,
    /// Also write the results as JUnit XML; a target with no expectation must succeed
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
}

pub struct Test {
    expect: Vec<Expectation>,
    pub good: Option<Report>,
    pub options: diff::Options,
}

impl Args {
    /// Reads the good recording before anything is traced. None if this trace is no test.
    pub fn prepare(&self, write: Option<&Path>) -> Result<Option<Test>> {
        let options = diff::Options { strict: self.strict };
        let read = |path: &PathBuf| {
            write.map_or(Ok(()), |write| recording_file::refuse_same(path, write))?;
            let good = distinct_flows(Replay::open(path)?, options)?;
            ensure!(!good.flows.is_empty(), "{} holds no flow to compare with", recording_file::name(path));
            Ok(good)
        };
        let good = self.against.as_ref().map(read).transpose()?;
        let test = Test { expect: self.expect.clone(), good, options };
        Ok((test.good.is_some() || !test.expect.is_empty()).then_some(test))
    }
}

/// The recording's report, with only the first of the flows that no comparison can tell apart.
fn distinct_flows(replay: Replay, options: diff::Options) -> Result<Report> {
    let headers = [replay.header().clone()];
    let (mut catalog, mut groups, mut flows) = (diff::Catalog::new(&headers, &headers, options), 0, Vec::new());
    let report = replay.flows(|flow| {
        let is_new = catalog.add(&flow) == groups;
        groups += usize::from(is_new);
        // A lone flow is compared with one to any destination, so a recording of several must keep two.
        if is_new || flows.len() == 1 {
            flows.push(flow);
        }
        Ok(())
    })?;
    Ok(Report { flows, ..report })
}

impl Test {
    /// Prints the result below the report, or to standard error, and gives the exit status.
    pub fn judge(&self, report: &Report, format: Format, to_stderr: bool) -> Result<u8> {
        self.result(report, format, to_stderr).map(|result| u8::from(!result.holds()))
    }

    /// As [`Self::judge`], and gives the result.
    pub(super) fn result(&self, report: &Report, format: Format, to_stderr: bool) -> Result<Checked> {
        let mut result = Checked::of_flows(name(report), &report.flows, &self.expect, &report.coverage);
        let comparison = self.good.as_ref().map(|good| diff::compare(good, report, self.options));
        let verbose = format == Format::Text { verbose: true };
        let difference = comparison.as_ref().map(|comparison| view::diff::comparison(comparison, verbose));
        let text = format!("\n{}{}", difference.unwrap_or_default(), view::findings::findings(&result.findings, ""));
        let printer = Printer::whole(Format::Text { verbose });
        if to_stderr { printer.to(anstream::stderr()) } else { printer }.text(&text)?;
        let differs = comparison.is_some_and(|found| !found.is_equal());
        let holds = !differs && result.findings.iter().all(|finding| finding.holds);
        result.mark = if holds { Mark::Passed } else { Mark::Failed };
        result.problem = differs.then(|| "the path or the verdict differs from the good recording's".into());
        Ok(result)
    }
}

/// What was traced, as the name of a test.
pub(super) fn name(report: &Report) -> String {
    let (what, from) = match report.recordings.first().map(|header| &header.mode) {
        Some(Mode::Target { target, from, .. }) => (target.clone(), from.as_ref()),
        Some(Mode::Command { words, from }) => (words.join(" "), from.as_ref()),
        _ => ("trace".into(), None),
    };
    from.map_or_else(|| what.clone(), |from| format!("{from} → {what}"))
}
