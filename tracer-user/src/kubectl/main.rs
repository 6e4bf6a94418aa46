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
mod top;
mod trace;
mod watch;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use lasthop::cli::{NO_VERDICT, VERSION, output};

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
    Top(top::Args),
    Generate(generate::Args),
}

fn main() -> ExitCode {
    resolver::use_only_files_and_dns();
    run(Cli::parse()).unwrap_or_else(|error| {
        output::warn(&format!("{error:#}"));
        NO_VERDICT.into()
    })
}

fn run(Cli { command, access }: Cli) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let access: lasthop_cluster::Access = access.into();
    let (output_flags, collected) = match command {
        Command::Trace(args) => (args.common.output.prepare()?, runtime.block_on(trace::run(&access, &args))),
        Command::Watch(args) => (args.common.output.prepare()?, runtime.block_on(watch::run(&access, &args))),
        Command::Top(args) => {
            let status = runtime.block_on(top::run(&access, &args));
            runtime.shutdown_background();
            return status.map(ExitCode::from);
        }
        Command::Generate(args) => return generate::run(&args, access.namespace.as_deref(), &Cli::command()),
    };
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    Ok(collected?.map_or(Ok(0), |collected| output_flags.present(collected))?.into())
}
