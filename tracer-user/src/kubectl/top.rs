//! `kubectl lasthop top`

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use lasthop::cli::table::Manner;
use lasthop::cli::{NO_VERDICT, duration, output};
use lasthop_cluster::top::{Counted, Plan, Request};
use lasthop_cluster::{Access, Cluster};

use crate::args::{Flows, Pods, Probes};
use crate::progress::StderrProgress;
use crate::{present, signals};

/// Count what each node is losing, by kind, in one table
///
/// Starts a privileged pod on each node of --node and --selector, or else on every node up to --max-pods. On a terminal
/// it shows a live table, and otherwise prints lines. The exit status is that of `lasthop top`, or 2 if that would be 0
/// and a node could not be counted. To leave it running, see `kubectl lasthop generate daemonset`.
#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:
  kubectl lasthop top
  kubectl lasthop top --service shop/web --selector pool=edge --duration 5m --json")]
pub struct Args {
    #[command(flatten)]
    flows: Flows,
    /// Stop after this long
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = duration::parse)]
    duration: Duration,
    /// Print only one JSON document, at the end
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pods: Pods,
    #[command(flatten)]
    probes: Probes,
}

/// Gives the exit status.
pub async fn run(access: &Access, args: &Args) -> Result<u8> {
    let (filter, flags) = (args.flows.filter()?, args.flows.flags());
    let request =
        Request { filter, flags, duration: args.duration, pods: args.pods.settings(), probes: args.probes.settings() };
    let cluster = Cluster::connect(access).await?;
    let plan = Plan::new(&cluster, &request).await?;
    plan.left_out.iter().for_each(|left_out| output::warn(left_out));
    if args.pods.dry_run {
        return present::print_manifests(plan.manifests().await).map(|()| 0);
    }
    let (manner, progress, interrupt) = (Manner::choose(args.json), StderrProgress::new(), signals::catch()?);
    let ((sender, display), (tell_counting, counting)) = (manner.channel(), mpsc::sync_channel(1));
    let (left, steps) = (interrupt.clone(), progress.clone());
    let displayed = thread::Builder::new().spawn(move || {
        // Until a node counts, the pods' progress has the terminal.
        let shown = counting.recv().map_or(Ok(()), |()| {
            if steps.is_on_a_terminal() || manner == Manner::Screen {
                steps.hold();
            }
            display.run()
        });
        left.raise();
        shown
    })?;
    let show = move |losses| {
        let _ = tell_counting.try_send(());
        sender.send(losses, false);
    };
    let counted = plan.run(progress.clone(), &interrupt, show).await;
    let shown = displayed.join().map_err(|_| anyhow!("the display crashed"))?;
    progress.clear();
    progress.release();
    let Counted { losses, has_failures } = counted?;
    let status = manner.finish(&losses)?;
    shown.map(|()| if status == 0 && has_failures { NO_VERDICT } else { status })
}
