//! `kubectl lasthop trace`

use anyhow::{Context, Result};
use lasthop::cli::request_flags::RequestFlags;
use lasthop_cluster::trace::{Plan, Request};
use lasthop_cluster::{Access, Cluster, Collected};
use lasthop_model::target::Target;
use lasthop_rules::filter::Filter;

use crate::args::Common;
use crate::progress::StderrProgress;
use crate::{present, signals};

/// Open one connection from a pod or a node, and follow it across the cluster
///
/// Starts a short-lived privileged pod on the source's node, and on each node that the connection may reach. The exit
/// status is 0 if it was delivered; 1 if it was dropped, rejected or not sent; 3 if it left the traced nodes
/// unanswered or its end is unknown; and 2 if nothing could be traced.
#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:
  kubectl lasthop trace svc/shop/web --from shop/client
  kubectl lasthop trace -n shop http://web/large --from client -w incident.hop
  kubectl lasthop trace 192.0.2.2:30080 --from node/node-a --node node-b")]
pub struct Args {
    /// svc/[NAMESPACE/]NAME[:PORT], HOST:PORT, [IPV6]:PORT, a URL, udp://HOST:PORT, dns://SERVER/NAME or icmp://HOST
    target: String,
    /// Start in this pod, as [NAMESPACE/]NAME or deploy/NAME, or on a node, as node/NAME [default: the first --node]
    #[arg(long, value_name = "SOURCE")]
    from: Option<String>,
    /// Open this many connections, and sum them up by backend
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=1000))]
    repeat: u32,
    #[command(flatten)]
    request: RequestFlags,
    #[command(flatten)]
    pub common: Common,
}

/// Gives None after a dry run.
pub async fn run(access: &Access, args: &Args) -> Result<Option<Collected>> {
    let Common { pods, .. } = &args.common;
    // A mistyped target is reported even if the cluster cannot be reached.
    let options = args.request.options()?;
    args.target.parse::<Target>()?.with_options(options.clone())?;
    let from = args.from.clone().or_else(|| Some(format!("node/{}", pods.nodes.first()?)));
    let request = Request {
        target: args.target.clone(),
        from: from.context("say where the connection starts: --from NAMESPACE/POD, or --from node/NAME")?,
        options,
        repeat: args.repeat,
        pods: pods.settings(),
        probes: args.common.probe_settings(),
        report: present::report,
        filter_matches: |filter, packet| Ok(Filter::parse(&[filter.to_owned()])?.matches(packet)),
    };
    let cluster = Cluster::connect(access).await?;
    let plan = Plan::new(&cluster, &request).await?;
    if pods.dry_run {
        return present::print_manifests(plan.manifests().await).map(|()| None);
    }
    let (progress, interrupt) = (StderrProgress::new(), signals::catch()?);
    let collected = plan.run(progress.clone(), &interrupt).await;
    progress.clear();
    collected.map(Some)
}
