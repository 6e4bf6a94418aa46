//! The command line.

pub mod as_test;
pub mod check;
pub mod diff;
pub mod duration;
mod expect_file;
pub mod explain;
pub mod export;
#[cfg_attr(unix, path = "files/unix.rs")]
#[cfg_attr(windows, path = "files/windows.rs")]
mod files;
mod flow_store;
pub mod generate;
pub mod junit;
pub mod output;
pub mod recording_file;
pub mod redact;
pub mod replay;
pub mod request_flags;
pub mod rotation;
mod show;
mod spool;
pub mod table;
pub mod tui;
pub mod typed;

// These need a Linux kernel.
#[cfg(target_os = "linux")]
mod debug_log;
#[cfg(target_os = "linux")]
pub mod doctor;
#[cfg(target_os = "linux")]
mod in_pod;
#[cfg(target_os = "linux")]
pub mod live;
#[cfg(target_os = "linux")]
mod many;
#[cfg(target_os = "linux")]
mod metrics_server;
#[cfg(target_os = "linux")]
mod print_thread;
#[cfg(target_os = "linux")]
pub mod selectors;
#[cfg(target_os = "linux")]
mod spinner;
#[cfg(target_os = "linux")]
mod stall;
#[cfg(target_os = "linux")]
mod sweep;
#[cfg(target_os = "linux")]
mod top;
#[cfg(target_os = "linux")]
pub mod trace;
#[cfg(target_os = "linux")]
pub mod watch;

#[cfg(any(test, not(target_os = "linux")))]
mod linux_only;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

#[cfg(not(target_os = "linux"))]
use self::linux_only::{doctor, sweep, top, trace, watch};

/// What `--version` prints.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("LASTHOP_COMMIT"), ")");
/// The exit status of a usage or environment error.
pub const NO_VERDICT: u8 = 2;

const START_WITH: &str = if cfg!(target_os = "linux") {
    "Start with: sudo lasthop trace ADDRESS:PORT\nIf you do not know what is broken: sudo lasthop sweep"
} else {
    "Start with: lasthop show FILE.hop"
};

/// Follows a connection through the kernel, and says where it ends and why
#[derive(Debug, Parser)]
#[command(name = "lasthop", version = VERSION, after_help = START_WITH)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Trace(trace::Args),
    Sweep(sweep::Args),
    Watch(watch::Args),
    Top(top::Args),
    Show(show::Args),
    Check(check::Args),
    Diff(diff::Args),
    Redact(redact::Args),
    Export(export::Args),
    Doctor(doctor::Args),
    Explain(explain::Args),
    Generate(generate::Args),
    #[cfg(target_os = "linux")]
    #[command(hide = true, subcommand)]
    InPod(in_pod::Job),
}

impl Cli {
    /// As `parse`, and also takes what people type in place of a command line, such as a target alone.
    pub fn as_meant() -> Result<Self> {
        typed::meant(std::env::args_os().collect(), &Self::command()).map(Self::parse_from)
    }

    pub fn run(self) -> Result<ExitCode> {
        match self.command {
            Command::Trace(args) => trace::run(args),
            Command::Sweep(args) => sweep::run(args),
            Command::Watch(args) => watch::run(args),
            Command::Top(args) => top::run(args),
            Command::Show(args) => show::run(args),
            Command::Check(args) => check::run(args),
            Command::Diff(args) => diff::run(args),
            Command::Redact(args) => redact::run(args),
            Command::Export(args) => export::run(args),
            Command::Doctor(args) => doctor::run(args),
            Command::Explain(args) => explain::run(args),
            Command::Generate(args) => generate::run(args, "lasthop", &Self::command()),
            #[cfg(target_os = "linux")]
            Command::InPod(job) => in_pod::run(job),
        }
    }
}
