//! The `lasthop` command.

use std::process::ExitCode;

use clap::Parser;
use lasthop::cli::{Cli, NO_VERDICT, output};

fn main() -> ExitCode {
    Cli::parse().run().unwrap_or_else(|error| {
        output::warn(&format!("{error:#}"));
        NO_VERDICT.into()
    })
}
