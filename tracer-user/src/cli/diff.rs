//! `lasthop diff`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::output;
use super::replay::{self, Replay};
use lasthop_analysis::diff;
use lasthop_view as view;

/// Show where two recorded paths part; exits 0 if they are the same and 1 if not
///
/// Ports, times, ids, interface indexes, generated device names and a rule's position do not count.
#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:
  lasthop diff monday.hop today.hop
  sudo lasthop trace 198.51.100.80:80 --against monday.hop")]
pub struct Args {
    /// The recording of the run that worked
    pub good: PathBuf,
    /// The recording to compare with it
    pub bad: PathBuf,
    /// Count another backend of the same Service as a difference
    #[arg(long)]
    pub strict: bool,
    /// Show the two paths side by side, on a full screen
    #[arg(long)]
    pub tui: bool,
    /// Show every flow that differs, with all its hops
    #[arg(short, long)]
    pub verbose: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    args.tui.then(super::tui::check_terminal).transpose()?;
    replay::once_from_stdin(&[&args.good, &args.bad])?;
    let (good, bad) = (Replay::open(&args.good)?.report()?, Replay::open(&args.bad)?.report()?);
    let options = diff::Options { strict: args.strict };
    if args.tui {
        super::tui::diff(&good, &bad, options)?;
    }
    let comparison = diff::compare(&good, &bad, options);
    output::print(&view::diff::comparison(&comparison, args.verbose))?;
    Ok(u8::from(!comparison.is_equal()).into())
}
