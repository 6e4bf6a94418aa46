//! Running the lasthop under test, on node-a.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::lab::{FOLDER, Finished, Lab, Process};

/// `$LASTHOP`, else the one that was built beside the running test.
pub fn binary() -> Result<PathBuf> {
    if let Some(path) = env::var_os("LASTHOP") {
        return Ok(std::path::absolute(path)?);
    }
    let this = env::current_exe()?;
    let mut nearby = this.ancestors().skip(1).take(2).map(|folder| folder.join("lasthop"));
    nearby.find(|path| path.is_file()).context("lasthop is not built; run `cargo build`, or set LASTHOP")
}

/// A file in the folder that lasthop runs in.
pub fn file(name: &str) -> PathBuf {
    Path::new(FOLDER).join(name)
}

impl Lab {
    pub fn lasthop_command(&self, arguments: &str) -> Result<Command> {
        let mut command = Process::command(binary()?);
        command.arg0("lasthop").args(self.words(arguments)?);
        Ok(command)
    }

    pub fn start_lasthop(&self, arguments: &str) -> Result<Process> {
        self.spawn("node-a", self.lasthop_command(arguments)?, "")
    }

    pub fn lasthop(&self, arguments: &str) -> Result<Finished> {
        self.start_lasthop(arguments)?.finish()
    }

    /// Starts `lasthop VERB ARGUMENTS` in a namespace, and returns once its probes are attached.
    pub fn attached(&self, namespace: &str, verb: &str, arguments: &str) -> Result<Process> {
        let command = self.lasthop_command(&format!("{verb} --ready-file ready {arguments}"))?;
        let mut lasthop = self.spawn(namespace, command, "")?;
        lasthop.until("the ready file", |_| Ok(std::fs::remove_file(file("ready")).is_ok()))?;
        Ok(lasthop)
    }
}

impl Finished {
    fn documents(&self) -> impl Iterator<Item = Result<Value>> {
        let documents = serde_json::Deserializer::from_str(&self.stdout).into_iter::<Value>();
        documents.map(move |document| document.with_context(|| format!("not JSON: {self:#?}")))
    }

    /// As the last JSON document that it printed has it.
    pub fn lost_events(&self) -> Result<u64> {
        let last = self.documents().last().context("no report")??;
        last["coverage"]["lost_events"].as_u64().context("a report without coverage")
    }

    /// The flows of every JSON document that it printed.
    pub fn flows(&self) -> Result<Vec<Value>> {
        let mut flows = Vec::new();
        for document in self.documents() {
            let document = document?;
            flows.extend(document["flows"].as_array().context("a report without flows")?.iter().cloned());
        }
        Ok(flows)
    }

    pub fn only_flow(&self) -> Result<Value> {
        let flows = self.flows()?;
        let listed: Vec<_> = flows.iter().map(|flow| flow["original"].to_string()).collect();
        let [flow] = flows.try_into().ok().with_context(|| format!("not one flow: {listed:#?}\n{}", self.stderr))?;
        Ok(flow)
    }
}
