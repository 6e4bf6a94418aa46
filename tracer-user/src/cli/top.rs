//! `lasthop top`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use ipnet::IpNet;
use lasthop_model::{Header, Record};
use lasthop_node::inventory::{Selection, kubernetes};
use lasthop_node::session::top::{self, Snapshot, Viewer};
use lasthop_node::session::{Job, Plan, Stop};

use super::live::{Probes, service_range};
use super::metrics_server::{self, MetricsServer};
use super::recording_file::{self, Prepared, Recorder};
use super::selectors::Selectors;
use super::stall::Watchdog;
use super::table::{Manner, Sender};

/// It holds the whole way of a few lost flows, which is all that is wanted of them.
const BUFFER_KIB: u32 = 2048;

/// Count what this node is losing, by kind, and explain each kind once
///
/// Needs root, sends nothing, and is made to be left running: healthy packets meet none of its probes. A new kind of
/// loss is explained at once from the dropped packet, marked as inferred. The full probes are then attached for a
/// moment, to follow a retry or the next such flow. On a terminal it shows a live table, and otherwise prints lines.
/// The exit status is 0 if nothing was lost, 1 if a packet was dropped or rejected, and otherwise 3.
#[derive(clap::Args, Clone, Debug)]
#[command(after_help = "Examples:
  sudo lasthop top
  sudo lasthop top --service shop/web --duration 1h -w losses.hop
  sudo lasthop top --metrics 127.0.0.1:9473")]
pub struct Args {
    /// As for watch; without one, every loss is counted
    pub filter: Vec<String>,
    /// Stop after this long, such as 30s
    #[arg(long, value_name = "TIME", value_parser = super::duration::parse)]
    pub duration: Option<Duration>,
    /// Print only one JSON document, at the end
    #[arg(long)]
    pub json: bool,
    /// Keep one example of each kind in a recording, for show
    #[arg(short, long, value_name = "FILE.hop")]
    pub write: Option<PathBuf>,
    /// Serve the counts to Prometheus, at /metrics on just this address
    #[arg(long, value_name = "ADDRESS:PORT", value_parser = metrics_server::parse_address)]
    pub metrics: Option<SocketAddr>,
    /// How long a packet of an observed flow may go unanswered, up to 4.5s
    #[arg(long, value_name = "TIME", default_value = "4s", value_parser = super::duration::parse)]
    pub timeout: Duration,
    /// Create this file once losses are counted
    #[arg(long, value_name = "FILE")]
    pub ready_file: Option<PathBuf>,
    /// Log what the probes and the kernel's verifier say, and print lines
    #[arg(long)]
    pub verbose: bool,
    /// Print each table as a line of JSON, for the plugin
    #[arg(long, hide = true)]
    pub updates: bool,
    /// Accepted, though top never reads a packet's data
    #[arg(long, hide = true)]
    pub no_payload: bool,
    /// The cluster's Service range, to know a Service address that has no rule
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = service_range, help_heading = "Kubernetes")]
    pub service_cidr: Vec<IpNet>,
    /// Ask the API server for endpoints and NetworkPolicies, for one second at most
    #[arg(long, value_name = "FILE", help_heading = "Kubernetes")]
    pub kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    pub probes: Probes,
    #[command(flatten)]
    pub selectors: Selectors,
}

impl Args {
    fn plan(&self) -> Result<Plan> {
        let kubernetes = kubernetes::Options {
            service_ranges: self.service_cidr.clone(),
            kubeconfigs: self.kubeconfig.clone().into_iter().collect(),
        };
        let filter = Selection { by_backends: true, ..self.selectors.selection(&self.filter) }.filter(&kubernetes)?;
        Ok(Plan {
            job: Job::Watch { filter, losses: true, count: None, duration: self.duration },
            capture: Probes { buffer: self.probes.buffer.or(Some(BUFFER_KIB)), ..self.probes.clone() }.options(),
            kubernetes,
            timeout: self.timeout,
            ready_file: self.ready_file.clone(),
        })
    }

    fn manner(&self) -> Manner {
        match Manner::choose(self.json) {
            _ if self.updates => Manner::Updates,
            Manner::Screen if self.verbose => Manner::Lines,
            chosen => chosen,
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    if args.verbose {
        super::debug_log::enable();
    }
    let (plan, manner) = (args.plan()?, args.manner());
    let prepared = args.write.as_deref().map(recording_file::prepare).transpose()?;
    ensure!(!prepared.as_ref().is_some_and(Prepared::is_stdout), "top prints to standard output; give -w a file");
    let metrics = args.metrics.map(MetricsServer::start).transpose()?;
    let watchdog = Watchdog::start()?;
    watchdog.watch(std::io::stdout());
    prepared.iter().filter_map(Prepared::existing).for_each(|file| watchdog.watch(file));

    let ((sender, display), (tell_started, started), stop) = (manner.channel(), mpsc::channel(), Stop::default());
    let (mut outputs, stopped) = (Outputs { sender, tell_started, prepared, recorder: None, metrics }, stop.clone());
    // The display may block on its reader, so the session has a thread of its own.
    let session = thread::Builder::new().name("top".into()).spawn(move || {
        let losses = top::run(&plan, &mut outputs, stopped)?;
        anyhow::Ok((losses, outputs.recorder.take().map_or(Ok(()), Recorder::finish)))
    })?;
    // If the session fails to start, the screen never opens.
    let shown = started.recv().map_or(Ok(()), |()| display.run());
    stop.request();
    let (losses, recorded) = session.join().map_err(|_| anyhow!("the capture crashed"))??;
    watchdog.set_status(losses.exit_status());
    let status = manner.finish(&losses)?;
    shown.and(recorded).map(|()| status.into())
}

struct Outputs {
    sender: Sender,
    tell_started: mpsc::Sender<()>,
    prepared: Option<Prepared>,
    recorder: Option<Recorder>,
    metrics: Option<MetricsServer>,
}

impl Viewer for Outputs {
    fn started(&mut self, header: &Header) -> Result<()> {
        self.recorder = self.prepared.take().map(|prepared| prepared.start(header)).transpose()?;
        Ok(self.tell_started.send(())?)
    }

    fn record(&mut self, records: &[Record]) {
        if let Some(recorder) = self.recorder.as_mut().filter(|_| !records.is_empty()) {
            records.iter().for_each(|record| recorder.write(record));
            recorder.flush();
        }
    }

    fn update(&mut self, Snapshot { losses, tallies, unexamined, observing }: Snapshot) {
        if let Some(metrics) = &self.metrics {
            metrics.update(tallies, unexamined, observing);
        }
        self.sender.send(losses, observing);
    }
}
