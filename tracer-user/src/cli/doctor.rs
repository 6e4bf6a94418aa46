//! `lasthop doctor`

use std::process::ExitCode;

use anyhow::Result;

use super::live::Probes;
use super::output;
use lasthop_model::ProbeSet;
use lasthop_node::capture::{Survey, survey};
use lasthop_view::style::{PLAIN, STRONG, Sign, paint};

/// Say what this kernel and these privileges let lasthop see, and how to get the rest
///
/// As root it attaches the probes for a moment, to see which the kernel takes. It follows no packet.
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
    let survey = survey(&args.probes.options());
    output::print(&if args.json { serde_json::to_string_pretty(&survey)? + "\n" } else { text(&survey) })?;
    Ok(ExitCode::SUCCESS)
}

fn text(survey: &Survey) -> String {
    let (sign, headline) = match survey.probe_set {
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
    let rows: [(&str, Vec<String>); 10] = [
        ("Kernel", vec![survey.kernel.clone()]),
        ("BTF", vec![yes(survey.btf)]),
        ("Drop reasons", vec![if survey.btf { yes(survey.drop_reasons) } else { "unknown".into() }]),
        ("Kprobes", vec![yes(survey.kprobes)]),
        ("Root", vec![yes(survey.privileged)]),
        ("Lockdown", vec![survey.lockdown.clone().unwrap_or_else(|| "not reported".into())]),
        ("Probes", survey.probes.chunks(4).map(|names| names.join(", ")).collect()),
        ("Rule engines", engines),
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
