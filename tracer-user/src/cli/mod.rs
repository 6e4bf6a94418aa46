//! The command line.

mod debug_log;
mod duration;
pub mod live;
pub mod output;
pub mod recording_file;
pub mod trace;
pub mod watch;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Follows a connection through the kernel, and says where it ends and why
#[derive(Debug, Parser)]
#[command(name = "lasthop", version, after_help = "Start with: sudo lasthop trace ADDRESS:PORT")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Trace(trace::Args),
    Watch(watch::Args),
}

impl Cli {
    pub fn run(self) -> Result<ExitCode> {
        match self.command {
            Command::Trace(args) => trace::run(args),
            Command::Watch(args) => watch::run(args),
        }
    }
}
