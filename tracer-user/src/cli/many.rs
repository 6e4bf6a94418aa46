//! Runs many tries, for `sweep` and for a trace of several targets, and judges them as tests.

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use lasthop_analysis::expect::{Checked, Expectation};
use lasthop_analysis::report::Report;
use lasthop_analysis::tries::{Attempt, Tries};
use lasthop_model::{Purpose, command_line};
use lasthop_node::session::Job;
use lasthop_node::session::tries::{Batch, Planned};
use lasthop_view::style::{STRONG, Sign, paint};
use lasthop_view::{findings, text, tries};

use super::junit::JunitFile;
use super::live::{self, Common, Manner};
use super::output::{self, Format, Printer};

/// How many tries begin in a second, unless the user says otherwise.
pub const DEFAULT_RATE: u32 = 500;

/// What is expected of the tries.
pub struct Tests {
    /// For each target, in their order. One that has none must succeed.
    pub expectations: Vec<Vec<Expectation>>,
    /// How many tries in a row are of one target.
    pub repeat: usize,
    pub junit: Option<JunitFile>,
    /// Even with no expectation, a request that fails makes the status 1, though its packets were delivered.
    pub must_succeed: bool,
}

pub fn run(batch: Batch, common: &Common, tests: Tests) -> Result<ExitCode> {
    let (recording, format, batch) = (common.prepare()?, common.format(), Arc::new(batch));
    let stdout_is_taken = format.is_json() || recording.as_ref().is_some_and(|file| file.is_stdout());
    let (plan, all) = (common.plan(Job::Tries(batch.clone())), || tests.expectations.iter().flatten());
    let is_test = all().next().is_some();
    let ended = if common.tui {
        super::tui::live_with(&plan, common.detail(), format, recording, None)?
    } else {
        // An expected drop is no failure, so the results of the tests are printed in place of the list of failures.
        let (is_quiet, keeps_hops) = (is_test && !format.is_json(), all().any(Expectation::needs_hops));
        live::run_as(&plan, format, recording, Manner { is_test, is_quiet, keeps_hops, ..common.manner() })?
    };
    let results = if is_test || tests.junit.is_some() { judge(&ended.report, &batch, &tests) } else { Vec::new() };
    if is_test {
        print_results(&results, &ended.report, batch.is_sweep, format, stdout_is_taken)?;
    }
    tests
        .junit
        .map(|file| file.write(if batch.is_sweep { "lasthop sweep" } else { "lasthop trace" }, &results))
        .transpose()?;
    let status = if is_test { u8::from(!results.iter().all(Checked::holds)) } else { ended.status };
    // A drop that was expected is not a request that failed.
    let has_failed =
        |result: &Checked| result.verdict.as_ref().is_some_and(|verdict| verdict.failed_answer().is_some());
    let failed = if is_test { results.iter().any(has_failed) } else { has_a_failure(&ended.report) };
    let status = output::with_fail(status, common.fail && failed);
    Ok(if status == 0 && failed && tests.must_succeed && !is_test { 1 } else { status }.into())
}

fn has_a_failure(report: &Report) -> bool {
    Tries::of(report).is_some_and(|tries| tries.attempts.iter().any(Attempt::has_failed))
}

fn judge(report: &Report, batch: &Batch, tests: &Tests) -> Vec<Checked> {
    let attempts = Tries::of(report).map(|tries| tries.attempts).unwrap_or_default();
    let result = |(index, (planned, expected)): (usize, (&Planned, &Vec<Expectation>))| {
        let first = |target: usize| attempts.partition_point(|one| (one.tried.number as usize) < target * tests.repeat);
        let (own, name) = (&attempts[first(index)..first(index + 1)], name(planned, batch));
        match own.len() < tests.repeat {
            true => Checked::error(name, "lasthop was stopped before it had tried this".into()),
            false => Checked::of_flows(
                name,
                own.iter().flat_map(|one| one.flows.iter().copied()),
                expected,
                &report.coverage,
            ),
        }
    };
    batch.tries.iter().step_by(tests.repeat).zip(&tests.expectations).enumerate().map(result).collect()
}

/// A try in one line, as a test's name.
pub fn name(planned: &Planned, batch: &Batch) -> String {
    let target = command_line::mask_target(&planned.target.to_string());
    let service = planned.service.as_ref().map(|service| format!("{service} ")).unwrap_or_default();
    match planned.from.as_ref().or(batch.from.as_ref()) {
        _ if planned.purpose != Purpose::Target => service + &tries::describe(planned.purpose, &target),
        Some(from) => format!("{from} → {target}"),
        None => target,
    }
}

fn print_results(results: &[Checked], report: &Report, is_sweep: bool, format: Format, to_stderr: bool) -> Result<()> {
    let verbose = format == Format::Text { verbose: true };
    let sign = if results.iter().all(Checked::holds) { Sign::Arrived } else { Sign::Lost };
    let mut out = format!("{} {}\n\n", sign.painted(), paint(STRONG, &findings::sum(results, "target")));
    let (failed, passed): (Vec<&Checked>, Vec<&Checked>) = results.iter().partition(|result| !result.holds());
    let passed = passed.into_iter().filter(|_| verbose || !is_sweep);
    out.extend(failed.into_iter().chain(passed).map(|result| findings::result(result, verbose)));
    if !format.is_json() {
        out +=
            &text::footer_after(report, report.flows.iter().all(|flow| flow.is_settled()), text::Options { verbose });
    }
    let printer = Printer::whole(Format::Text { verbose });
    if to_stderr { printer.to(anstream::stderr()) } else { printer }.text(&out)
}
