//! Runs the commands that a verdict gives, word for word, where it says to.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::lab::Lab;

/// Runs the first of the next commands, which is the owner's own. It must succeed.
pub fn show_owner(lab: &Lab, verdict: &Value) -> Result<()> {
    if verdict["owner"].is_null() {
        return Ok(());
    }
    let namespace = verdict["place"]["namespace"].as_str().context("the verdict has no place")?;
    let command = verdict["next"][0].as_str().context("the owner gives no command")?;
    lab.run(namespace, command).map(drop)
}

/// Runs the command in the evidence `to EFFECT, run in NAMESPACE: COMMAND`.
pub fn follow(lab: &Lab, verdict: &Value) -> Result<()> {
    let mut evidence = verdict["evidence"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let change = evidence.find_map(|line| line.split_once(", run in ")?.1.split_once(": "));
    let (namespace, command) = change.with_context(|| format!("no change is suggested: {}", verdict["evidence"]))?;
    lab.run(namespace, command).map(drop)
}
