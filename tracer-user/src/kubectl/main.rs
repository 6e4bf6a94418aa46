//! `kubectl lasthop`: runs lasthop on the nodes that a flow touches, and joins what they saw.
//!
//! Each node gets one pod (`manifest`, `pod`), in which lasthop is started through the API's `exec` (`remote`). Its
//! recording comes back as that command's output, and is analysed here as `lasthop show` would (`present`).

mod api;
mod args;
mod copy;
mod destination;
mod fleet;
mod interrupt;
mod manifest;
mod nodes;
mod onward;
mod payload;
mod pod;
mod present;
mod progress;
mod remote;
mod resolver;
mod source;
mod trace;
mod watch;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use lasthop::cli::{NO_VERDICT, VERSION, generate, output};

/// Follows a connection across the nodes of a cluster, and says where it ends and why
#[derive(Parser)]
#[command(name = "kubectl-lasthop", bin_name = "kubectl lasthop", version = VERSION)]
#[command(after_help = "Start with: kubectl lasthop trace svc/NAMESPACE/NAME --from NAMESPACE/POD")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    access: args::Access,
}

#[derive(Subcommand)]
enum Command {
    Trace(trace::Args),
    Watch(watch::Args),
    Generate(generate::Args),
}

fn main() -> ExitCode {
    resolver::keep_to_built_in();
    run(Cli::parse()).unwrap_or_else(|error| {
        output::warn(&format!("{error:#}"));
        NO_VERDICT.into()
    })
}

fn run(Cli { command, access }: Cli) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (shown, findings) = match command {
        Command::Trace(args) => (args.common.output.prepare()?, runtime.block_on(trace::run(&access, &args))),
        Command::Watch(args) => (args.common.output.prepare()?, runtime.block_on(watch::run(&access, &args))),
        Command::Generate(args) => return generate::run(args, "kubectl-lasthop", &Cli::command()),
    };
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    Ok(findings?.map_or(Ok(0), |findings| shown.present(findings))?.into())
}
