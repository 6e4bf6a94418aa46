//! What was expected and what was seen: styled as `text` is, or as JSON.

use lasthop_analysis::expect::{Checked, Finding, Mark};
use lasthop_analysis::report::SCHEMA;
use serde_json::{Value, json};

use super::style::{PLAIN, STRONG, Sign, paint};
use super::{text, words};

pub(crate) fn miss(Finding { expected, seen, .. }: &Finding) -> String {
    format!("expected {expected}, saw {seen}")
}

/// A line for each finding, after `indent`.
pub fn findings(findings: &[Finding], indent: &str) -> String {
    let line = |finding: &Finding| match finding.holds {
        true => format!("{indent}{} {}\n", Sign::Arrived.painted(), paint(PLAIN, &finding.expected.to_string())),
        false => format!("{indent}{} {}\n", Sign::Lost.painted(), paint(STRONG, &miss(finding))),
    };
    findings.iter().map(line).collect()
}

/// A test's name and, if it failed, why. With `every_finding`, those that hold are listed too.
pub fn result(result: &Checked, every_finding: bool) -> String {
    let sign = match result.mark {
        Mark::Passed => Sign::Arrived,
        Mark::Failed => Sign::Lost,
        Mark::Skipped | Mark::Error => Sign::Unsure,
    };
    let listed: Vec<Finding> = result.findings.iter().filter(|one| every_finding || !one.holds).cloned().collect();
    let mut out = format!("{} {}\n{}", sign.painted(), paint(PLAIN, &result.name), findings(&listed, "    "));
    out.extend(result.problem.iter().map(|problem| format!("    {}\n", paint(STRONG, problem))));
    if let Some(verdict) = result.verdict.as_ref().filter(|_| !result.holds()) {
        out += &format!("    The verdict was: {}\n", text::verdict_line(verdict));
    }
    out
}

/// `3 recordings: 2 passed, 1 failed`.
pub fn sum(results: &[Checked], noun: &str) -> String {
    let count = |mark: Mark| results.iter().filter(|result| result.mark == mark).count();
    let rare = [(Mark::Skipped, "stayed silent"), (Mark::Error, "could not be checked")].into_iter();
    let rare: String =
        rare.filter(|one| count(one.0) > 0).map(|(mark, what)| format!(", {} {what}", count(mark))).collect();
    let all = words::count(results.len() as u64, noun);
    format!("{all}: {} passed, {} failed{rare}", count(Mark::Passed), count(Mark::Failed))
}

/// What `check --json` prints.
pub fn document(results: &[Checked]) -> Value {
    let finding = |one: &Finding| json!({"expected": one.expected.to_string(), "holds": one.holds, "seen": one.seen});
    let result = |one: &Checked| {
        let expectations: Vec<Value> = one.findings.iter().map(finding).collect();
        json!({"name": one.name, "holds": one.holds(), "error": one.problem, "expectations": expectations, "verdict": one.verdict})
    };
    let holds = results.iter().all(Checked::holds);
    json!({"schema": SCHEMA, "holds": holds, "results": results.iter().map(result).collect::<Vec<_>>()})
}
