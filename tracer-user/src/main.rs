//! The `lasthop` command.

use std::process::ExitCode;

use clap::Parser;
use lasthop::cli::{Cli, output};

const USAGE_OR_ENVIRONMENT: u8 = 2;

fn main() -> ExitCode {
    Cli::parse().run().unwrap_or_else(|error| {
        output::warn(&format!("{error:#}"));
        USAGE_OR_ENVIRONMENT.into()
    })
}
