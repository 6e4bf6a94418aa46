//! `kubectl lasthop`: runs lasthop on the nodes that a flow touches, and joins what they saw.
//!
//! These modules parse the arguments, show the progress and print the report. The work through the Kubernetes API is
//! in the crate `lasthop-cluster`.

mod args;
mod generate;
mod present;
mod progress;
mod resolver;
#[cfg_attr(unix, path = "signals/unix.rs")]
#[cfg_attr(windows, path = "signals/windows.rs")]
mod signals;
mod sweep;
mod top;
mod trace;
mod watch;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use lasthop::cli::{NO_VERDICT, VERSION, output, typed};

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
    Sweep(sweep::Args),
    Watch(watch::Args),
    Top(top::Args),
    Generate(generate::Args),
}

fn main() -> ExitCode {
    resolver::use_only_files_and_dns();
    typed::meant(std::env::args_os().collect(), &Cli::command()).map(Cli::parse_from).and_then(run).unwrap_or_else(
        |error| {
            output::warn(&format!("{error:#}"));
            NO_VERDICT.into()
        },
    )
}

/// Runs a command that prints its own result, and gives its exit status.
fn to_the_end(runtime: tokio::runtime::Runtime, command: impl Future<Output = Result<u8>>) -> Result<ExitCode> {
    let status = runtime.block_on(command);
    runtime.shutdown_background();
    status.map(ExitCode::from)
}

fn run(Cli { command, access }: Cli) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let access: lasthop_cluster::Access = access.into();
    let (output_flags, collected) = match command {
        Command::Trace(args) => (args.common.output.prepare()?, runtime.block_on(trace::run(&access, &args))),
        Command::Watch(args) => (args.common.output.prepare()?, runtime.block_on(watch::run(&access, &args))),
        Command::Sweep(args) => return to_the_end(runtime, sweep::run(&access, &args)),
        Command::Top(args) => return to_the_end(runtime, top::run(&access, &args)),
        Command::Generate(args) => return generate::run(&args, access.namespace.as_deref(), &Cli::command()),
    };
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    Ok(collected?.map_or(Ok(0), |collected| output_flags.present(collected))?.into())
}
