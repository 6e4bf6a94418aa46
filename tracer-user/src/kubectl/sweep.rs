//! `kubectl lasthop sweep`

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use lasthop::cli::NO_VERDICT;
use lasthop::cli::junit::JunitFile;
use lasthop::cli::output::{self, Format, Printer};
use lasthop::cli::replay::Replay;
use lasthop_analysis::expect::Checked;
use lasthop_analysis::join;
use lasthop_analysis::report::{Coverage, Report};
use lasthop_analysis::tries::matrix::{self, Matrix};
use lasthop_analysis::tries::{Thinning, Tries};
use lasthop_cluster::sweep::{Plan, Request, Swept};
use lasthop_cluster::{Access, Cluster, NodeRecording};
use lasthop_model::Mode;
use lasthop_view::text::Options;
use lasthop_view::words;
use serde::Serialize;

use crate::args::{Pods, Probes};
use crate::progress::StderrProgress;
use crate::{present, signals};

/// Find out which nodes cannot reach which over the pod network, and why
///
/// Starts a privileged pod with an address of its own on each node, up to --max-pods, and has each ping the others with
/// a small and a full-sized packet. Of more nodes, it takes the newest, and the oldest of each zone. One --node is tried
/// against such a sample, and several against each other. The exit status is that of trace, or 2 if that would be 0 and a
/// node could not be tried.
#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:
  kubectl lasthop sweep
  kubectl lasthop sweep --node node-new --max-pods 4
  kubectl lasthop sweep --selector pool=edge --junit nodes.xml")]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print JSON without the hops
    #[arg(long)]
    summary: bool,
    /// Show the path of one packet for each fault, and every pair
    #[arg(short, long)]
    verbose: bool,
    /// Also write the results as JUnit XML, with a case for each ping
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    pods: Pods,
    #[command(flatten)]
    probes: Probes,
}

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    report: &'a Report,
    matrix: &'a Matrix,
}

/// Gives the exit status.
pub async fn run(access: &Access, args: &Args) -> Result<u8> {
    let junit = args.junit.as_deref().map(|path| JunitFile::prepare(path, None)).transpose()?;
    let (request, cluster) =
        (Request { pods: args.pods.settings(), probes: args.probes.settings() }, Cluster::connect(access).await?);
    let plan = Plan::new(&cluster, &request).await?;
    let (chosen, left_out, unfit) = (plan.nodes.clone(), plan.left_out.clone(), plan.unfit);
    let pings = 2 * chosen.len() * (chosen.len() - 1);
    output::warn(&format!("{pings} pings between {}", words::count(chosen.len() as u64, "node")));
    left_out.iter().for_each(|message| output::warn(message));
    if args.pods.dry_run {
        return present::print_manifests(plan.manifests().await).map(|()| 0);
    }
    let (progress, interrupt) = (StderrProgress::new(), signals::catch()?);
    let swept = plan.run(progress.clone(), &interrupt).await;
    progress.clear();
    signals::restore_default()?;
    let swept = swept?;

    let mut report = report(&swept)?;
    report.coverage.blind.splice(..0, swept.sent.failures.iter().cloned().chain(left_out));
    let has_sent = |node: &&String| swept.sent.recordings.iter().any(|recording| recording.node == **node);
    let (matrix, missing) =
        (Matrix::new(swept.nodes.clone(), &report), unfit + chosen.len() - chosen.iter().filter(has_sent).count());
    if args.json || args.summary {
        report.flows.iter_mut().filter(|_| args.summary).for_each(|flow| flow.forget_hops());
        Printer::whole(Format::Json).json(&Document { report: &report, matrix: &matrix })?;
    } else {
        output::print(&lasthop_view::matrix::report(&matrix, &report, missing, Options { verbose: args.verbose }))?;
    }
    junit.map(|file| file.write("kubectl lasthop sweep", &results(&report, &swept))).transpose()?;
    let status = report.exit_status();
    Ok(if status == 0 && missing > 0 { NO_VERDICT } else { status })
}

/// Every node's pings, each with the verdict that its two ends give together.
fn report(swept: &Swept) -> Result<Report> {
    let mut all = Report::empty(Vec::new(), Coverage::default(), Vec::new());
    let mut thinning = Thinning::of(&Mode::Tries { sweep: true, planned: 0 }).unwrap_or_default();
    for sent in &swept.sent.recordings {
        let Report { mut recordings, flows, coverage, .. } = joined(sent, swept)?;
        for mut flow in flows {
            matrix::name_by_nodes(&mut flow, &swept.nodes, &sent.node);
            all.flows.push(thinning.apply(flow));
        }
        all.recordings.extend(recordings.drain(..).take(1));
        all.coverage.merge(coverage);
    }
    Ok(all)
}

/// One node's report, joined with the recordings of the nodes that its failed pings went to.
fn joined(sent: &NodeRecording, swept: &Swept) -> Result<Report> {
    let replay = |recording: &NodeRecording| Replay::of(recording.node.clone(), recording.open()?);
    let alone = replay(sent)?.report()?;
    let failed = alone.flows.iter().filter(|flow| !flow.succeeded()).filter_map(|flow| flow.request.tried.as_ref());
    let far: BTreeSet<&String> =
        failed.filter_map(|tried| Some(matrix::destination(&swept.nodes, &sent.node, tried.number)?.0)).collect();
    if far.is_empty() {
        return Ok(alone);
    }
    let received = swept.received.recordings.iter().filter(|recording| far.contains(&recording.node));
    let nodes = [sent].into_iter().chain(received).map(|recording| replay(recording)?.node());
    Ok(join::join(nodes.collect::<Result<_>>()?, join::Options { overlapping: swept.received.overlapping }))
}

fn results(report: &Report, swept: &Swept) -> Vec<Checked> {
    let (attempts, untried) = Tries::of(report).map(|tries| (tries.attempts, tries.untried)).unwrap_or_default();
    let stopped =
        (untried > 0).then(|| Checked::error("the other pings".into(), format!("{untried} were not finished")));
    let tried = attempts.into_iter().map(|attempt| {
        let name = format!("{} → {}", attempt.tried.from.as_deref().unwrap_or_default(), attempt.tried.target);
        Checked::of_flows(name, attempt.flows, &[], &report.coverage)
    });
    let failure =
        |failure: &String| Checked::error(failure.split(':').next().unwrap_or_default().into(), failure.clone());
    tried.chain(swept.sent.failures.iter().map(failure)).chain(stopped).collect()
}
