//! A scenario's recording, kept with what `lasthop check` is to find in it.

use std::fs;
use std::path::Path;

use anyhow::Result;
use lasthop::report::Report;

use super::Expect;
use super::expect::has_drop_reasons;
use crate::lab::Finished;
use crate::tracer;

pub fn save(folder: &Path, name: &str, live: &Finished, expected: &[Expect]) -> Result<()> {
    let report: Report = serde_json::from_str(&live.stdout)?;
    // A look-up that found no address may have been delivered, but `check` does not count the trace as that.
    let checkable = |expect: &&Expect| !(report.unresolved && matches!(expect, Expect::Outcome("delivered")));
    let lines: String = expected.iter().filter(checkable).filter_map(line).collect();
    // A copy would keep the recording's mode, and only root could read it.
    fs::write(folder.join(format!("{name}.hop")), fs::read(tracer::file(&format!("{name}.hop")))?)?;
    Ok(fs::write(folder.join(format!("{name}.expect")), lines)?)
}

fn line(expect: &Expect) -> Option<String> {
    let (key, value) = match *expect {
        Expect::Outcome(outcome) => ("outcome", outcome),
        Expect::Cause(cause) => ("cause", cause),
        Expect::NoCause => ("cause", "none"),
        Expect::Via(name) => ("via", name),
        Expect::Backend(backend) => ("backend", backend),
        Expect::WhenBridged(expect) => return line(expect),
        Expect::WithDropReasons(expect) if has_drop_reasons() => return line(expect),
        Expect::WithDropReasons(_) => ("cause", "none"),
        _ => return None,
    };
    Some(format!("{key}={value}\n"))
}
