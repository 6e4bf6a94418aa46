//! Remarks on a whole trace.

use std::collections::BTreeMap;

use super::{Flow, Outcome};
use crate::request::words;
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
        Mode::Target { .. } | Mode::Watch { .. } | Mode::Tries { .. } => Vec::new(),
    }
}

/// A line for each backend: how its connections ended, what they lost and got over, and how long they took.
fn by_backend(flows: &[Flow]) -> Vec<String> {
    let own = flows.iter().filter(|flow| flow.request.opened_by.is_none());
    let target = own.clone().next_back().map(|flow| &flow.original.destination);
    let mut backends: BTreeMap<&str, Vec<&Flow>> = BTreeMap::new();
    for flow in own.filter(|flow| Some(&flow.original.destination) == target) {
        backends.entry(flow.backend.as_ref().unwrap_or(&flow.original.destination)).or_default().push(flow);
    }
    backends.into_iter().map(|(backend, flows)| format!("{backend}: {}", sum_up(&flows))).collect()
}

fn sum_up(flows: &[&Flow]) -> String {
    let mut results: BTreeMap<(Option<usize>, String), usize> = BTreeMap::new();
    for verdict in flows.iter().map(|flow| &flow.verdict) {
        let place = Outcome::ALL.iter().position(|outcome| *outcome == verdict.outcome);
        *results.entry((place, verdict.result())).or_default() += 1;
    }
    let mut line =
        results.iter().map(|((_, result), count)| format!("{count} {result}")).collect::<Vec<_>>().join(", ");
    if let repaired @ 1.. = flows.iter().map(|flow| flow.verdict.repaired_losses).sum::<u64>() {
        line += &format!("; {repaired} lost packet{} repaired", if repaired == 1 { "" } else { "s" });
    }
    let mut times: Vec<f64> = flows.iter().filter_map(|flow| flow.request.timing.total).collect();
    times.sort_by(f64::total_cmp);
    if let (Some(&median), Some(&slowest)) = (times.get(times.len() / 2), times.last()) {
        line += &format!("; median {}, slowest {}", words::milliseconds(median), words::milliseconds(slowest));
    }
    line
}
