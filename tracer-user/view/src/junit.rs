//! Tests' results as JUnit XML, which CI systems show.

use std::fmt::Write;

use lasthop_analysis::expect::{Checked, Mark};

use super::{findings, safe};

/// Text for an element or an attribute. XML has no way to write the two characters that are replaced here.
fn escaped(text: &str) -> String {
    safe::html(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// One suite, with a case for each result.
pub fn document(suite: &str, results: &[Checked]) -> String {
    let (suite, count) = (escaped(suite), |mark: Mark| results.iter().filter(|result| result.mark == mark).count());
    let counts = format!(
        r#"name="{suite}" tests="{}" failures="{}" errors="{}" skipped="{}""#,
        results.len(),
        count(Mark::Failed),
        count(Mark::Error),
        count(Mark::Skipped)
    );
    let mut out =
        format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n  <testsuite {counts}>\n");
    for result in results {
        let seconds = result.milliseconds.unwrap_or(0.0) / 1e3;
        let _ =
            write!(out, r#"    <testcase classname="{suite}" name="{}" time="{seconds:.6}""#, escaped(&result.name));
        let element = match result.mark {
            Mark::Passed => {
                out += "/>\n";
                continue;
            }
            Mark::Failed => "failure",
            Mark::Skipped => "skipped",
            Mark::Error => "error",
        };
        let lines: Vec<String> = reasons(result).iter().map(|line| escaped(line)).collect();
        let (message, body) = (lines.first().map_or("", String::as_str), lines.join("\n"));
        let _ = writeln!(out, ">\n      <{element} message=\"{message}\">{body}</{element}>\n    </testcase>");
    }
    out + "  </testsuite>\n</testsuites>\n"
}

/// What was expected and not seen, the verdict, its evidence, and what to run next.
fn reasons(result: &Checked) -> Vec<String> {
    let missed = result.findings.iter().filter(|finding| !finding.holds).map(findings::miss);
    let mut lines: Vec<String> = result.problem.iter().cloned().chain(missed).collect();
    if let Some(verdict) = &result.verdict {
        lines.push(verdict.headline() + &verdict.cause.as_ref().map(|cause| format!(" [{cause}]")).unwrap_or_default());
        lines.extend(verdict.evidence.iter().cloned().chain(verdict.next.iter().map(|next| format!("Next: {next}"))));
    }
    lines
}
