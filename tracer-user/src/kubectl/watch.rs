//! `kubectl lasthop watch`

use std::time::Duration;

use anyhow::Result;
use lasthop::cli::{duration, output};
use lasthop_cluster::watch::{Plan, Request};
use lasthop_cluster::{Access, Cluster, Collected};

use crate::args::{Common, Flows};
use crate::progress::StderrProgress;
use crate::{present, signals};

/// Send nothing, and explain the flows that match a tcpdump filter, on several nodes at once
///
/// Starts a privileged pod on each node of --node and --selector, or else on every node up to --max-pods. Each node's
/// verdicts go to standard error as they are known, and the joined paths are printed at the end. The exit status is
/// the worst flow's, or 2 if that would be 0 and a node could not be watched.
#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:
  kubectl lasthop watch port 30080 or port 8080 --node node-a,node-b
  kubectl lasthop watch --losses --selector pool=edge --duration 1h -w edge.hop")]
pub struct Args {
    #[command(flatten)]
    flows: Flows,
    /// Stop once a node has seen this many flows
    #[arg(short, long, value_name = "FLOWS", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Stop after this long
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration::parse)]
    duration: Duration,
    /// Print and record only the flows that lost a packet
    #[arg(long)]
    losses: bool,
    /// Observe the rules of a flow's first packet too; the nodes' other traffic pays for that
    #[arg(long)]
    exact: bool,
    #[command(flatten)]
    pub common: Common,
}

/// Gives None after a dry run.
pub async fn run(access: &Access, args: &Args) -> Result<Option<Collected>> {
    let request = Request {
        filter: args.flows.filter()?,
        flags: args.flows.flags().into_iter().chain(args.exact.then(|| "--exact".into())).collect(),
        count: args.count,
        duration: args.duration,
        losses: args.losses,
        pods: args.common.pods.settings(),
        probes: args.common.probe_settings(),
    };
    let cluster = Cluster::connect(access).await?;
    let plan = Plan::new(&cluster, &request).await?;
    plan.left_out.iter().for_each(|left_out| output::warn(left_out));
    if args.common.pods.dry_run {
        return present::print_manifests(plan.manifests().await).map(|()| None);
    }
    let (progress, interrupt) = (StderrProgress::new(), signals::catch()?);
    let collected = plan.run(progress.clone(), &interrupt).await;
    progress.clear();
    collected.map(Some)
}
