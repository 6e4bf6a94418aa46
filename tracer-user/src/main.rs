//! The `lasthop` command.

use std::process::ExitCode;

use lasthop::cli::{Cli, NO_VERDICT, output};

fn main() -> ExitCode {
    Cli::as_meant().and_then(Cli::run).unwrap_or_else(|error| {
        output::warn(&format!("{error:#}"));
        NO_VERDICT.into()
    })
}
