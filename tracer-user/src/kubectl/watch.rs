//! `kubectl lasthop watch`

use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use lasthop::cli::duration;
use lasthop_rules::filter::Filter;
use lasthop_view::style::Sign;

use crate::api::Cluster;
use crate::args::{Access, Common};
use crate::fleet::Fleet;
use crate::interrupt::Interrupt;
use crate::nodes;
use crate::present::Findings;
use crate::remote::{Running, STALL};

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
    /// host, net, port, portrange, src, dst, tcp, udp, icmp, ip, ip6, and, or, not, and brackets
    filter: Vec<String>,
    /// Stop once a node has seen this many flows
    #[arg(short, long, value_name = "FLOWS", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Stop after this long
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration::parse)]
    duration: Duration,
    /// Print and record only the flows that lost a packet
    #[arg(long)]
    losses: bool,
    #[command(flatten)]
    pub common: Common,
}

/// None after a dry run.
pub async fn run(access: &Access, args: &Args) -> Result<Option<Findings>> {
    let pods = &args.common.pods;
    let mut words = args.common.probes.words("watch");
    words.extend(args.count.map(|count| format!("--count={count}")));
    words.extend(args.losses.then(|| "--losses".into()));
    words.extend(["--".into(), Filter::parse(&args.filter)?.to_string()]);
    let cluster = Cluster::connect(access).await?;
    let mut names = nodes::chosen(&cluster, pods).await?;
    let beyond = names.split_off(names.len().min(pods.max_pods.into()));

    let fleet = Fleet::new(&cluster, pods, pods.start_timeout + STALL * 3 + args.duration);
    let mut findings = Findings::default();
    if !beyond.is_empty() {
        let (nodes, cap) = (nodes::listed(&beyond), pods.max_pods);
        let gap = format!("left out: {nodes}, as --max-pods is {cap}; choose with --node or --selector");
        lasthop::cli::output::warn(&gap);
        findings.left_out.push(gap);
    }
    if pods.dry_run {
        return fleet.print(&names).await.map(|()| None);
    }
    let interrupt = Interrupt::catch()?;
    let jobs = names.into_iter().map(|node| (node, words.clone())).collect();
    let watched = async {
        let listeners = interrupt.or(async { Ok(listen(&fleet, jobs, true, &mut findings).await) }).await?;
        tokio::select! {
            () = until_enough(&listeners, &fleet) => {}
            () = interrupt.comes() => {}
            () = tokio::time::sleep(args.duration) => {}
        }
        findings.gather(listeners, &fleet.progress).await;
        anyhow::Ok(())
    };
    let watched = watched.await;
    fleet.disband().await;
    watched.map(|()| Some(findings))
}

/// Until one node has seen its count of flows, or all have failed.
async fn until_enough(listeners: &[(String, Running)], fleet: &Fleet<'_>) {
    let ends = listeners.iter().map(|(node, running)| async move { (node, running.until_over().await) });
    let mut ends: FuturesUnordered<_> = ends.collect();
    while let Some((node, false)) = ends.next().await {
        fleet.progress.say(node, "no longer listens");
    }
}

/// Starts `lasthop watch` on each node with its words, and returns those that listen. With `aloud`, their verdicts
/// are passed on.
pub async fn listen(
    fleet: &Fleet<'_>,
    jobs: Vec<(String, Vec<String>)>,
    aloud: bool,
    findings: &mut Findings,
) -> Vec<(String, Running)> {
    let start = |(node, words): (String, Vec<String>)| async move {
        let (progress, name) = (fleet.progress.clone(), node.clone());
        let hear = move |line: &str| {
            if aloud && [Sign::Arrived, Sign::Lost, Sign::Unsure].iter().any(|sign| line.starts_with(sign.symbol())) {
                progress.say(&name, line);
            }
        };
        let running = async { fleet.shell(&node).await?.run(&words, hear).await?.until_listening().await }.await;
        match &running {
            Ok(_) => fleet.progress.step(&node, "listening"),
            // A watch may run for long before its report says why.
            Err(error) if aloud => fleet.progress.say(&node, &format!("{error:#}")),
            Err(_) => fleet.progress.step(&node, "failed"),
        }
        (node, running)
    };
    let mut listeners = Vec::new();
    for (node, running) in join_all(jobs.into_iter().map(start)).await {
        match running {
            Ok(running) => listeners.push((node, running)),
            Err(error) => findings.failures.push(format!("{node}: {error:#}")),
        }
    }
    listeners
}
