//! A scenario under `lasthop top`, which is told nothing of the client.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::expect::has_drop_reasons;
use super::{Expect, Scenario};
use crate::lab::{Disguise, Process, in_guest};
use crate::wait;

/// The client tries so often, and so many seconds apart, for `top` to observe a flow.
const TRIES: usize = 30;
const APART: u64 = 2;
/// These say what happened where a packet ended. A drop alone may show no more, though its way shows a deeper cause.
const AT_THE_END: [&str; 4] = ["no-route", "neighbour-unreachable", "rule-drop", "forwarding-off"];

/// The verdicts that `top --updates` has printed so far, each with whether it is observed. Other labs' are left out.
fn verdicts(top: &Process) -> Result<Vec<(Value, bool)>> {
    let (mut verdicts, lines) = (Vec::new(), top.stdout()?);
    for update in lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
        for row in update["rows"].as_array().into_iter().flatten().filter(|row| row[1]["New"].is_object()) {
            let is_ours = Path::new("/run/netns").join(row[0]["place"].as_str().unwrap_or("?")).exists();
            verdicts.extend(is_ours.then(|| (row[1]["New"]["verdict"].clone(), row[0]["basis"] == "observed")));
        }
    }
    Ok(verdicts)
}

impl Scenario {
    /// The cause that a trace must name on this kernel.
    pub fn cause(&self) -> Option<&'static str> {
        self.expected.iter().find_map(|expect| match *expect {
            Expect::Cause(cause) | Expect::WhenBridged(&Expect::Cause(cause)) => Some(cause),
            Expect::WithDropReasons(&Expect::Cause(cause)) if has_drop_reasons() => Some(cause),
            Expect::WithKprobes(&Expect::Cause(cause)) if in_guest() => Some(cause),
            _ => None,
        })
    }

    /// `top` must name the `cause`, and on the way there no other but what happened at the packet's end.
    pub fn test_top(&self, disguise: Disguise, cause: &str) -> Result<()> {
        let lab = self.build(disguise)?;
        let (top, mut clients) = (lab.attached("node-a", "top", "--updates")?, Vec::new());
        for tried in 0..TRIES {
            let (from, line) = self.client.bare(5);
            clients.push(lab.start(from, &line)?);
            // After some tries, an inferred cause will do: a retry may show less than the drop did.
            let is_it = |(verdict, observed): &(Value, bool)| (*observed || tried > 1) && verdict["cause"] == cause;
            if wait::at_most(APART, || Ok(verdicts(&top)?.iter().any(is_it)))? {
                break;
            }
        }
        let verdicts = verdicts(&top)?;
        let said = verdicts.iter().map(|(verdict, _)| format!("\n{} {}", verdict["cause"], verdict["summary"]));
        let said = said.collect::<String>() + &top.stderr()?;
        let mut named = verdicts.iter().filter_map(|(verdict, _)| verdict["cause"].as_str());
        ensure!(named.clone().any(|named| named == cause), "top did not name {cause}:{said}");
        ensure!(named.all(|named| named == cause || AT_THE_END.contains(&named)), "top named more than {cause}:{said}");
        top.interrupt()?;
        top.finish().map(drop)
    }
}
