//! Remarks on a whole trace.

use std::collections::BTreeMap;

use super::{Flow, Outcome};
use lasthop_model::Mode;

/// Programs whose `exec` starts a command through a daemon, outside the traced processes.
const REMOTE_RUNNERS: [&str; 6] = ["kubectl", "oc", "crictl", "docker", "nerdctl", "ctr"];

pub fn notes(mode: &Mode, flows: &[Flow], whole: bool) -> Vec<String> {
    match mode {
        Mode::Command { words, .. } => {
            let runner =
                words.iter().filter_map(|word| word.rsplit('/').next()).find(|name| REMOTE_RUNNERS.contains(name));
            let runner = runner.filter(|_| words.iter().any(|word| word == "exec"));
            let none = (flows.is_empty() && whole).then(|| "The command opened no IPv4 or IPv6 flow".to_owned());
            let elsewhere = runner.map(|runner| {
                format!("`{runner} exec` starts its command elsewhere, where it is not traced; use --from with that pod instead")
            });
            none.into_iter().chain(elsewhere).collect()
        }
        Mode::Target { repeat: 2.., .. } => by_backend(flows),
        Mode::Target { .. } | Mode::Watch { .. } => Vec::new(),
    }
}

fn by_backend(flows: &[Flow]) -> Vec<String> {
    let mut tally: BTreeMap<&str, [usize; Outcome::ALL.len()]> = BTreeMap::new();
    let target = flows.last().map(|flow| &flow.original.destination);
    for flow in flows.iter().filter(|flow| Some(&flow.original.destination) == target) {
        let counts = tally.entry(flow.backend.as_ref().unwrap_or(&flow.original.destination)).or_default();
        for (outcome, count) in Outcome::ALL.iter().zip(counts) {
            *count += usize::from(*outcome == flow.verdict.outcome);
        }
    }
    let line = |(backend, counts): (&str, [usize; Outcome::ALL.len()])| {
        let seen = Outcome::ALL.iter().zip(counts).filter(|(_, count)| *count > 0);
        format!(
            "{backend}: {}",
            seen.map(|(outcome, count)| format!("{count} {outcome}")).collect::<Vec<String>>().join(", ")
        )
    };
    tally.into_iter().map(line).collect()
}
