//! `cargo xtask`: builds, tests and measures lasthop. Each task installs what it lacks.

mod arch;
mod archive;
mod artifacts;
mod bench;
mod cable;
mod cluster;
mod conda;
mod dist;
mod ebpf;
mod everything;
mod guest;
mod host;
mod kernel;
mod kernels_page;
mod kubernetes;
mod lacking;
mod packages;
mod portable;
mod programs;
mod proxies;
mod root;
mod suites;
mod tally;
mod tasks;
mod toolchain;
mod traffic;
mod userland;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::kernel::Series;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Stage a fault in private namespaces, and trace it (needs root)
    Demo {
        /// The scenario
        #[arg(default_value = "stale-hostport")]
        name: String,
        /// List the scenarios
        #[arg(long)]
        list: bool,
        /// Stage it in a guest on this Debian kernel
        #[arg(long)]
        kernel: Option<Series>,
        /// Flags for `lasthop trace`, such as -v or --json
        #[arg(last = true)]
        flags: Vec<String>,
    },
    /// Run every check and test, on this kernel (needs root) and in guests
    Test {
        /// Fail, and do not skip, where this machine lacks what a test needs
        #[arg(long)]
        require_all: bool,
    },
    /// Run the end-to-end tests on this kernel (needs root)
    Native {
        /// Only the tests whose names contain this
        filter: Option<String>,
    },
    /// Run the end-to-end tests in a QEMU guest on a Debian kernel
    Vm {
        kernel: Series,
        /// Only the tests whose names contain this
        filter: Option<String>,
    },
    /// Join the recordings of two guests that have a cable between them
    Cable {
        #[arg(default_value = "6.12")]
        kernel: Series,
    },
    /// Run the tests against real Kubernetes parts (needs root and micromamba)
    Kubernetes {
        /// Only the tests whose names contain this
        filter: Option<String>,
    },
    /// Run the tests behind real proxies and resolvers (needs root and micromamba)
    Proxies {
        /// Only the tests whose names contain this
        filter: Option<String>,
    },
    /// Run the tests against real ufw, firewalld, Docker, Podman, keepalived and strongSwan (needs root)
    Programs {
        /// Only the tests whose names contain this
        filter: Option<String>,
    },
    /// Test the packages and kubectl lasthop on two real Kubernetes nodes (needs root and micromamba)
    Cluster(cluster::Args),
    /// Type-check both programs for macOS and Windows
    Portable,
    /// Make the table in docs/kernels.md anew, on every kernel (needs root)
    Kernels,
    /// Measure time and memory, and print the table of docs/performance.md (needs root)
    Bench(bench::Args),
    /// Generate untidy traffic with random drops, and compare each verdict with its client's result (needs root)
    Traffic(traffic::Args),
    /// Write static programs to target/dist: tarballs, packages, an OCI image, plugin archives, and checksums
    Dist {
        /// Where the files will be published, for the krew manifest
        #[arg(long, default_value = ".")]
        url: String,
        /// Leave out the archives for macOS and Windows
        #[arg(long)]
        linux_only: bool,
    },
    /// Record tests/fixtures anew (needs root)
    Fixtures {
        /// Only the scenarios whose names begin with this
        name: Option<String>,
        /// Record in a guest on this Debian kernel, into tests/fixtures/KERNEL
        #[arg(long)]
        kernel: Option<Series>,
    },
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
    let result = if ebpf::called_as_rustc() { ebpf::wrap_rustc().map(|()| true) } else { perform(Task::parse()) };
    match result {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn perform(task: Task) -> Result<bool> {
    match task {
        Task::Demo { name, list, kernel, flags } => {
            tasks::demo((!list).then_some(&name), kernel, &flags.iter().map(String::as_str).collect::<Vec<_>>())
        }
        Task::Test { require_all } => everything::test(require_all),
        Task::Native { filter } => tasks::e2e(None, filter.as_deref()),
        Task::Vm { kernel, filter } => tasks::e2e(Some(kernel), filter.as_deref()),
        Task::Cable { kernel } => tasks::cable(kernel),
        Task::Kubernetes { filter } => kubernetes::alone(filter.as_deref()),
        Task::Proxies { filter } => proxies::alone(filter.as_deref()),
        Task::Programs { filter } => programs::alone(filter.as_deref()),
        Task::Cluster(args) => cluster::alone(args),
        Task::Portable => portable::check().map(|()| true),
        Task::Kernels => kernels_page::renew(),
        Task::Bench(args) => bench::run(args),
        Task::Traffic(args) => traffic::run(args),
        Task::Dist { url, linux_only } => dist::release(&url, linux_only),
        Task::Fixtures { name, kernel } => tasks::fixtures(name.as_deref(), kernel),
        Task::Ebpf { check: true, .. } => ebpf::check().map(|()| true),
        Task::Ebpf { clippy: true, .. } => ebpf::clippy().map(|()| true),
        Task::Ebpf { .. } => ebpf::renew().map(|()| true),
    }
}
