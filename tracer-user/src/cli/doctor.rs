//! `lasthop doctor`

use std::process::ExitCode;

use anyhow::Result;

use super::live::Probes;
use super::output;
use lasthop_model::ProbeSet;
use lasthop_node::capture::{Checked, Checkup, Finding, checkup};
use lasthop_view::style::{PLAIN, STRONG, Sign, paint};

/// Say what this kernel and these privileges let lasthop see, and how to get the rest
///
/// As root it attaches the probes for a moment, to see which the kernel takes. It then tests them on two datagrams
/// in a private network namespace, which meet a known rule, NAT and drop.
#[derive(clap::Args, Debug)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Also log what the probes and the kernel's verifier say
    #[arg(long)]
    pub verbose: bool,
    #[command(flatten)]
    pub probes: Probes,
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.verbose {
        super::debug_log::enable();
    }
    let checkup = checkup(&args.probes.options());
    output::print(&if args.json { serde_json::to_string_pretty(&checkup)? + "\n" } else { text(&checkup) })?;
    Ok(ExitCode::SUCCESS)
}

fn text(Checkup { survey, coverage, .. }: &Checkup) -> String {
    let failed = coverage.iter().any(|checked| matches!(checked.finding, Finding::Failed { .. }));
    let (sign, headline) = match survey.probe_set {
        Some(_) if failed => (Sign::Unsure, "lasthop's probes attach here, but failed a part of their test"),
        Some(ProbeSet::Kprobes) => (Sign::Arrived, "lasthop can trace here, with kprobes and tracepoints"),
        Some(ProbeSet::Hooks) => {
            (Sign::Arrived, "lasthop can trace here, with tracepoints and netfilter-hook programs")
        }
        None => (Sign::Lost, "lasthop cannot trace here yet"),
    };
    let yes = |holds: bool| if holds { "yes" } else { "no" }.to_owned();
    let engines = survey.engines.as_ref().map_or(vec!["unknown without root".to_owned()], |engines| {
        let used =
            engines.iter().map(|(engine, count)| format!("{engine}, in {count} of {} namespaces", survey.namespaces));
        if engines.is_empty() { vec!["none in use".to_owned()] } else { used.collect() }
    });
    let rows: [(&str, Vec<String>); 11] = [
        ("Kernel", vec![survey.kernel.clone()]),
        ("BTF", vec![yes(survey.btf)]),
        ("Drop reasons", vec![if survey.btf { yes(survey.drop_reasons) } else { "unknown".into() }]),
        ("Kprobes", vec![yes(survey.kprobes)]),
        ("Root", vec![yes(survey.privileged)]),
        ("Lockdown", vec![survey.lockdown.clone().unwrap_or_else(|| "not reported".into())]),
        ("Probes", survey.probes.chunks(4).map(|names| names.join(", ")).collect()),
        ("Rule engines", engines),
        ("Coverage", coverage_lines(coverage)),
        ("Not seen", survey.blind.clone()),
        ("To get it", survey.remedies.clone()),
    ];
    let mut out = format!("{} {}\n\n", sign.painted(), paint(STRONG, headline));
    for (label, lines) in rows {
        for (index, line) in lines.iter().enumerate() {
            out += &format!("{:14}{}\n", if index == 0 { label } else { "" }, paint(PLAIN, line));
        }
    }
    out
}

/// A line for the checks that passed, one for those that failed, and one for each that was skipped.
fn coverage_lines(coverage: &[Checked]) -> Vec<String> {
    let (mut passed, mut failed, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
    for Checked { check, finding, .. } in coverage {
        match finding {
            Finding::Passed => passed.push(*check),
            Finding::Failed { .. } => failed.push(*check),
            Finding::Skipped { why } => skipped.push(format!("not tested: {check}: {why}")),
        }
    }
    let lists = [("passed", passed), ("failed", failed)].into_iter().filter(|(_, checks)| !checks.is_empty());
    lists.map(|(result, checks)| format!("{result}: {}", checks.join(", "))).chain(skipped).collect()
}
