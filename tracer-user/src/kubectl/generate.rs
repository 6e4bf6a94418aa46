//! `kubectl lasthop generate`

use std::process::ExitCode;

use anyhow::Result;
use clap::{Command, ValueEnum};
use lasthop::cli::{generate, output};
use lasthop_cluster::daemon_set::{self, DEFAULT_PORT, OWN_IMAGE};

/// Print the manual page, completions for a shell, or a DaemonSet that keeps `lasthop top` running with metrics
#[derive(clap::Args, Debug)]
#[command(after_help = "Example:
  kubectl lasthop generate daemonset -n monitoring --image REGISTRY/lasthop:TAG | kubectl apply -f -")]
pub struct Args {
    what: What,
    /// For daemonset: lasthop's own image, as the nodes can pull it
    #[arg(long, value_name = "IMAGE", default_value = OWN_IMAGE)]
    image: String,
    /// For daemonset: the port of the metrics, on each node's own address
    #[arg(long, default_value_t = DEFAULT_PORT, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum What {
    Man,
    Bash,
    Zsh,
    Fish,
    Daemonset,
}

/// `namespace` is that of `-n`. The cluster is not asked anything.
pub fn run(args: &Args, namespace: Option<&str>, program: &Command) -> Result<ExitCode> {
    let what = match args.what {
        What::Man => generate::What::Man,
        What::Bash => generate::What::Bash,
        What::Zsh => generate::What::Zsh,
        What::Fish => generate::What::Fish,
        What::Daemonset => {
            let manifest = daemon_set::manifest(namespace.unwrap_or("kube-system"), args.image.trim(), args.port);
            return output::print(&serde_norway::to_string(&manifest)?).map(|()| ExitCode::SUCCESS);
        }
    };
    generate::run(generate::Args { what }, "kubectl-lasthop", program)
}
