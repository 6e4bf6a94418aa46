//! `cargo xtask`: builds, tests and measures lasthop. Each task installs what it lacks.

mod ebpf;
mod host;
mod toolchain;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Rebuild the committed eBPF object from tracer-ebpf
    Ebpf {
        /// Write nothing; fail if the committed object differs from a new build
        #[arg(long)]
        check: bool,
        /// Write nothing; run clippy on the probes
        #[arg(long, conflicts_with = "check")]
        clippy: bool,
    },
}

fn main() -> ExitCode {
    let result = if ebpf::called_as_rustc() { ebpf::wrap_rustc() } else { perform(Task::parse()) };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn perform(task: Task) -> Result<()> {
    match task {
        Task::Ebpf { check: true, .. } => ebpf::check(),
        Task::Ebpf { clippy: true, .. } => ebpf::clippy(),
        Task::Ebpf { .. } => ebpf::renew(),
    }
}
