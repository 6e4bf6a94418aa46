//! Reading what the plugin printed.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tests::lab::Finished;

/// The report of a run that ended with `status`.
pub fn report(end: &Finished, status: i32) -> Result<Value> {
    ensure!(end.status == Some(status), "expected status {status}: {end:#?}");
    serde_json::from_str(&end.stdout).with_context(|| format!("{end:#?}"))
}

pub fn has(text: &str, phrases: &[&str]) -> Result<()> {
    phrases.iter().try_for_each(|phrase| {
        ensure!(text.contains(phrase), "expected {phrase:?} in:\n{text}");
        Ok(())
    })
}

/// The hosts that made a report's recordings.
pub fn hosts(report: &Value) -> Vec<&str> {
    report["recordings"].as_array().into_iter().flatten().filter_map(|header| header["host"].as_str()).collect()
}
