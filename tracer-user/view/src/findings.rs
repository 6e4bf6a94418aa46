//! What was expected and what was seen, styled as `text` is.

use super::style::{PLAIN, STRONG, Sign, paint};
use lasthop_analysis::expect::Finding;

/// A line for each finding, after `indent`.
pub fn findings(findings: &[Finding], indent: &str) -> String {
    let line = |Finding { expected, holds, seen }: &Finding| match holds {
        true => format!("{indent}{} {}\n", Sign::Arrived.painted(), paint(PLAIN, &expected.to_string())),
        false => {
            format!("{indent}{} {}\n", Sign::Lost.painted(), paint(STRONG, &format!("expected {expected}, saw {seen}")))
        }
    };
    findings.iter().map(line).collect()
}
