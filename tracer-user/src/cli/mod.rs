//! The command line.

pub mod as_test;
pub mod check;
mod debug_log;
pub mod diff;
pub mod doctor;
pub mod duration;
pub mod explain;
pub mod export;
mod flow_store;
pub mod generate;
mod in_pod;
pub mod live;
pub mod output;
mod print_thread;
pub mod recording_file;
pub mod redact;
pub mod replay;
pub mod request_flags;
pub mod rotation;
mod show;
mod spool;
mod stall;
pub mod trace;
pub mod tui;
pub mod watch;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

/// What `--version` prints.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("LASTHOP_COMMIT"), ")");
/// The exit status of a usage or environment error.
pub const NO_VERDICT: u8 = 2;

/// Follows a connection through the kernel, and says where it ends and why
#[derive(Debug, Parser)]
#[command(name = "lasthop", version = VERSION, after_help = "Start with: sudo lasthop trace ADDRESS:PORT")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Trace(trace::Args),
    Watch(watch::Args),
    Show(show::Args),
    Check(check::Args),
    Diff(diff::Args),
    Redact(redact::Args),
    Export(export::Args),
    Doctor(doctor::Args),
    Explain(explain::Args),
    Generate(generate::Args),
    #[command(hide = true, subcommand)]
    InPod(in_pod::Job),
}

impl Cli {
    pub fn run(self) -> Result<ExitCode> {
        match self.command {
            Command::Trace(args) => trace::run(args),
            Command::Watch(args) => watch::run(args),
            Command::Show(args) => show::run(args),
            Command::Check(args) => check::run(args),
            Command::Diff(args) => diff::run(args),
            Command::Redact(args) => redact::run(args),
            Command::Export(args) => export::run(args),
            Command::Doctor(args) => doctor::run(args),
            Command::Explain(args) => explain::run(args),
            Command::Generate(args) => generate::run(args, "lasthop", &Self::command()),
            Command::InPod(job) => in_pod::run(job),
        }
    }
}
