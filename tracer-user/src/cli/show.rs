//! `lasthop show`

use std::process::ExitCode;

use anyhow::Result;

use super::output::{Format, Printer};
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
    /// Explore the hops on a full screen
    #[arg(long, conflicts_with = "json")]
    pub tui: bool,
    /// Show every flow, packet, hop and rule
    #[arg(short, long)]
    pub verbose: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let format = Format::new(args.json, args.verbose);
    let status = if args.tui {
        super::tui::show(&args.files, format)?
    } else if let [path] = &args.files.paths[..] {
        let replay = Replay::open(path)?;
        let mut printer = Printer::new(format, replay.header());
        replay.print(&mut printer)?
    } else {
        Printer::whole(format).finish(&args.files.report()?)?
    };
    Ok(status.into())
}
