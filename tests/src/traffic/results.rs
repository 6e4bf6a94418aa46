//! The clients' results, and their file: a line of JSON about the batch, and then one for each flow.

use std::fs;
use std::io;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::plan::Flow;
use super::{Batch, Folder, PROXIES};

#[derive(Serialize, Deserialize)]
pub struct About {
    /// The command that generates the same batch.
    pub command: String,
    pub losses: bool,
}

/// A flow's protocol and ends, as its client addressed it and as a report prints them.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Original {
    pub protocol: String,
    pub source: String,
    pub destination: String,
}

#[derive(Serialize, Deserialize)]
pub struct ClientResult {
    pub number: usize,
    pub original: Original,
    pub shape: String,
    /// None if the client succeeded.
    pub error: Option<String>,
    pub drop: Option<PlannedDrop>,
}

#[derive(Serialize, Deserialize)]
pub struct PlannedDrop {
    pub namespace: String,
    /// The comment of the rule.
    pub comment: String,
    pub for_good: bool,
}

impl ClientResult {
    pub fn new(flow: &Flow, result: io::Result<()>) -> Self {
        Self {
            number: flow.number,
            original: Original {
                protocol: if flow.tcp.is_some() { "tcp" } else { "udp" }.into(),
                source: flow.source().to_string(),
                destination: flow.destination().to_string(),
            },
            shape: flow.to_string(),
            error: result.err().map(|error| error.to_string()),
            drop: flow.fault.map(|fault| PlannedDrop {
                namespace: fault.rule.site.namespace(flow.route, fault.victim.goes_to_the_server()).into(),
                comment: fault.rule.comment(),
                for_good: fault.gives_up_after.is_some(),
            }),
        }
    }
}

pub fn write(folder: &Folder, Batch { seed, flows, proxy, losses }: Batch, results: &[ClientResult]) -> Result<()> {
    let (proxy, _) = PROXIES.into_iter().find(|&(_, mode)| mode == proxy).context("a proxy mode without a name")?;
    let flag = if losses { " --losses" } else { "" };
    let command = format!("cargo xtask traffic --seed {seed} --flows {flows} --proxy {proxy}{flag}");
    let mut text = serde_json::to_string(&About { command, losses })? + "\n";
    for result in results {
        text += &(serde_json::to_string(result)? + "\n");
    }
    fs::write(folder.results(), text).context("cannot keep the clients' results")
}

pub fn read(folder: &Folder) -> Result<(About, Vec<ClientResult>)> {
    let read = || -> Result<_> {
        let text = fs::read_to_string(folder.results())?;
        let mut lines = text.lines();
        let about = serde_json::from_str(lines.next().unwrap_or_default())?;
        Ok((about, lines.map(serde_json::from_str).collect::<Result<_, _>>()?))
    };
    read().with_context(|| format!("cannot read {}", folder.results().display()))
}
