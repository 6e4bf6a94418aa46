//! `lasthop show`

use std::process::ExitCode;

use anyhow::Result;

use super::output::{self, Format, Printer};
use super::replay::{Files, Replay};

/// Explain recordings; several nodes' files become one path
///
/// One file prints exactly what its trace or watch printed, with the same exit status. Needs no root.
#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:
  lasthop show incident.hop
  lasthop show -v incident.hop
  lasthop show node-a.hop node-b.hop
  ssh node-a cat incident.hop | lasthop show --json -")]
pub struct Args {
    #[command(flatten)]
    pub files: Files,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print JSON without the hops
    #[arg(long)]
    pub summary: bool,
    /// Explore the hops on a full screen
    #[arg(long, conflicts_with_all = ["json", "summary"])]
    pub tui: bool,
    /// Show every flow, packet, hop and rule
    #[arg(short, long)]
    pub verbose: bool,
    /// Exit with 4, and not 0, if a request failed though its packets arrived
    #[arg(long, conflicts_with = "tui")]
    pub fail: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let format = Format::new(args.json, args.verbose).or_summary(args.summary);
    if args.tui {
        return Ok(super::tui::show(&args.files, format)?.into());
    }
    let (status, printer) = if let [path] = &args.files.paths[..] {
        let replay = Replay::open(path)?;
        let mut printer = Printer::new(format, replay.header());
        (replay.print(&mut printer)?, printer)
    } else {
        let mut printer = Printer::whole(format);
        (printer.finish(&args.files.report()?)?, printer)
    };
    Ok(output::with_fail(status, args.fail && printer.request_failed()).into())
}
