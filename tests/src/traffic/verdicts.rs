//! Reads the verdicts of a recording from `lasthop show --json`.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::results::Original;
use crate::tracer;

/// What `watch` said about a flow. A connection that lives on gets another if its outcome changes.
pub struct Reported {
    pub original: Original,
    pub began: u64,
    pub verdict: Verdict,
}

#[derive(Deserialize)]
pub struct Verdict {
    pub outcome: String,
    pub summary: String,
    pub place: Place,
    pub deciding_rule: Option<PlacedRule>,
}

#[derive(Deserialize)]
pub struct Place {
    pub namespace: String,
}

#[derive(Deserialize)]
pub struct PlacedRule {
    pub namespace: String,
    pub text: String,
}

#[derive(Deserialize)]
pub struct Coverage {
    pub lost_events: u64,
    pub blind: Vec<String>,
    pub incomplete: bool,
}

/// The flows in the order in which they began, and the coverage at the end.
pub fn read(recording: &Path) -> Result<(Vec<Reported>, Coverage)> {
    let mut show = Command::new(tracer::binary()?);
    let mut show = show.args(["show", "--json"]).arg(recording).stdout(Stdio::piped()).spawn()?;
    let (mut flows, mut last) = (Vec::new(), String::new());
    for line in BufReader::with_capacity(1 << 16, show.stdout.take().context("no pipe")?).lines() {
        last = line?;
        if let Some(flow) = after(&last, "flows")?.strip_prefix("[{") {
            let (original, began, verdict) = (field(flow, "original")?, field(flow, "began")?, field(flow, "verdict")?);
            flows.push(Reported { original, began, verdict });
        }
    }
    let status = show.wait()?;
    ensure!(matches!(status.code(), Some(0 | 1 | 3)), "`lasthop show {}` ended with {status}", recording.display());
    flows.sort_by_key(|flow| flow.began);
    Ok((flows, field(&last, "coverage")?))
}

fn after<'a>(json: &'a str, key: &str) -> Result<&'a str> {
    Ok(json.split_once(&format!("\"{key}\":")).with_context(|| format!("a report without `{key}`"))?.1)
}

/// Parses only the first value with this key. The hops are nearly all of a line, and would take most of a run's time.
fn field<T: DeserializeOwned>(json: &str, key: &str) -> Result<T> {
    T::deserialize(&mut serde_json::Deserializer::from_str(after(json, key)?)).with_context(|| format!("in `{key}`"))
}
