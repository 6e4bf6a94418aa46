//! What `trace` and `watch` share: their flags, and the observer that records and prints.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use anyhow::{Result, anyhow};
use indicatif::ProgressBar;
use ipnet::IpNet;

use super::output::{self, Format, Printer};
use super::recording_file::{self, Prepared, Recorder};
use super::stall::Guard;
use lasthop_analysis::report::{Coverage, Flow, Outcome, Report};
use lasthop_model::{Header, Mode, Record};
use lasthop_node::capture;
use lasthop_node::inventory::kubernetes;
use lasthop_node::session::{self, Job, Observer, Plan, Progress, Stop};

/// Verdicts that may wait for a slow reader of standard output. Further ones are only recorded.
const MAX_UNPRINTED: usize = 256;
/// After Ctrl-C, how long a reader that has stopped reading may hold up the exit.
const LAST_PATIENCE: Duration = Duration::from_millis(300);

#[derive(clap::Args, Clone, Debug)]
pub struct Common {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Explore the hops on a full screen
    #[arg(long, conflicts_with_all = ["json", "verbose"])]
    pub tui: bool,
    /// Show every flow, packet, hop and rule
    #[arg(short = 'v')]
    pub every_hop: bool,
    /// As -v, and also log what the probes and the kernel's verifier say
    #[arg(long)]
    pub verbose: bool,
    /// Keep a recording, for show, check and diff
    #[arg(short, long, value_name = "FILE.hop")]
    pub write: Option<PathBuf>,
    /// How long a packet may go unanswered; a neighbour takes 3s to fail
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = super::duration::parse)]
    pub timeout: Duration,
    /// The cluster's Service range, to know a Service address that has no rule
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = service_range, help_heading = "Kubernetes")]
    pub service_cidr: Vec<IpNet>,
    /// Ask the API server for Services' endpoints, for one second at most [trace's default: $KUBECONFIG]
    #[arg(long, value_name = "FILE", help_heading = "Kubernetes")]
    pub kubeconfig: Option<PathBuf>,
    /// Create this file once the probes are attached
    #[arg(long, value_name = "FILE")]
    pub ready_file: Option<PathBuf>,
    #[command(flatten)]
    pub probes: Probes,
}

#[derive(clap::Args, Clone, Debug)]
pub struct Probes {
    /// Never add an nftables trace table; without kprobes, rules are then inferred
    #[arg(help_heading = "Probes", long)]
    pub read_only: bool,
    /// Do without kprobes, even if the kernel has them
    #[arg(help_heading = "Probes", long)]
    pub no_kprobes: bool,
    /// Without kprobes, probe hooks even where leaving drops the packets that wait in an NFQUEUE
    #[arg(help_heading = "Probes", long)]
    pub despite_nfqueue: bool,
    /// This kernel's BTF, raw or in an ELF kernel, if /sys/kernel/btf lacks it
    #[arg(help_heading = "Probes", long, value_name = "FILE")]
    pub kernel_btf: Option<PathBuf>,
    /// The size of the probes' event buffer, rounded up to a power of two [default: 4096, more with --repeat]
    #[arg(help_heading = "Probes", long, value_name = "KiB")]
    #[arg(value_parser = clap::value_parser!(u32).range(4..=1 << 20))]
    pub buffer: Option<u32>,
    /// Not a flag: `in-pod` sets it.
    #[arg(skip)]
    pub own_node: bool,
}

fn service_range(text: &str) -> Result<IpNet, &'static str> {
    match text.trim().parse::<IpNet>() {
        Ok(range) if range.prefix_len() >= 8 => Ok(range.trunc()),
        Ok(_) => Err("no Service range is that large; give kube-apiserver's --service-cluster-ip-range"),
        Err(_) => Err("write an address and a prefix length, such as 198.51.100.0/24"),
    }
}

impl Probes {
    /// By default there is room for all that so many connections report, should reading them stall.
    fn ring_bytes(&self, connections: u32) -> u32 {
        const KIB_A_CONNECTION: u32 = 512;
        let roomy = connections.saturating_mul(KIB_A_CONNECTION).clamp(4 << 10, 64 << 10);
        self.buffer.unwrap_or(roomy).next_power_of_two() * 1024
    }

    pub fn options(&self) -> capture::Options {
        capture::Options {
            filter: None,
            losses: false,
            source: None,
            read_only: self.read_only,
            no_kprobes: self.no_kprobes,
            despite_nfqueue: self.despite_nfqueue,
            kernel_btf: self.kernel_btf.clone(),
            own_node: self.own_node,
            ring_bytes: self.ring_bytes(1),
        }
    }
}

impl Common {
    pub fn format(&self) -> Format {
        Format::new(self.json, self.every_hop || self.verbose)
    }

    pub fn plan(&self, job: Job) -> Plan {
        let connections = if let Job::Target { repeat, .. } = job { repeat } else { 1 };
        let capture = capture::Options { ring_bytes: self.probes.ring_bytes(connections), ..self.probes.options() };
        // A watch sends nothing that it is not told to.
        let inherited =
            std::env::var_os("KUBECONFIG").filter(|_| !matches!(job, Job::Watch { .. })).unwrap_or_default();
        let inherited = std::env::split_paths(&inherited).filter(|path| !path.as_os_str().is_empty());
        let kubeconfigs = self.kubeconfig.clone().map_or_else(|| inherited.collect(), |path| vec![path]);
        let kubernetes = kubernetes::Options { service_ranges: self.service_cidr.clone(), kubeconfigs };
        Plan { job, capture, kubernetes, timeout: self.timeout, ready_file: self.ready_file.clone() }
    }

    /// Fails now if the recording could not be written.
    pub fn prepare(&self) -> Result<Option<Prepared>> {
        if self.verbose {
            super::debug_log::enable();
        }
        self.write.as_deref().map(recording_file::prepare).transpose()
    }
}

/// The end of a session.
pub struct Ended {
    /// Of a watch, it lacks the flows that were printed as they came.
    pub report: Report,
    pub status: u8,
}

/// Runs a session, records it if `recording` is given, and prints its report.
pub fn run(plan: &Plan, format: Format, recording: Option<Prepared>) -> Result<Ended> {
    let to_stderr = recording.as_ref().is_some_and(Prepared::is_stdout);
    // COMMAND writes to the terminal too, and a watch prints as it goes.
    let spinner = matches!(plan.job, Job::Target { .. }) && std::io::stderr().is_terminal();
    let spinner = (spinner && !log::log_enabled!(log::Level::Debug))
        .then(|| ProgressBar::new_spinner().with_message("attaching probes"));
    spinner.iter().for_each(ProgressBar::tick);
    let guard = Guard::start()?;
    recording.iter().filter_map(Prepared::existing).for_each(|file| guard.cover(file));
    let mut live = Live {
        guard,
        format,
        to_stderr,
        prepared: recording,
        recorder: None,
        printing: None,
        spinner,
        unprinted: Default::default(),
        reader_gone: false,
        ended: None,
    };
    let result = session::run(plan, &mut live, Stop::default());
    live.spinner.iter().for_each(ProgressBar::finish_and_clear);
    result?;
    live.ended.ok_or_else(|| anyhow!("the session ended without a report"))
}

enum Print {
    Flow(Box<Flow>, Coverage),
    /// With the flows that were not printed.
    Finish(Report, [u64; Outcome::ALL.len()]),
}

/// A thread that prints, so that a slow reader never holds up the capture.
struct Printing {
    queue: SyncSender<Print>,
    /// The exit status, as soon as printing is over.
    status: Receiver<Result<u8>>,
    streams: bool,
}

impl Printing {
    fn start(format: Format, header: Header, to_stderr: bool) -> Result<Self> {
        let ((queue, prints), (tell, status)) = (mpsc::sync_channel(MAX_UNPRINTED), mpsc::channel());
        let streams = matches!(header.mode, Mode::Watch { .. });
        std::thread::Builder::new().spawn(move || {
            let printer = Printer::new(format, &header);
            let mut printer = if to_stderr { printer.to(anstream::stderr()) } else { printer };
            let mut print_all = || {
                for print in &prints {
                    match print {
                        Print::Flow(flow, coverage) => printer.flow(&flow, &coverage)?,
                        Print::Finish(report, unprinted) => {
                            printer.count_unprinted(unprinted);
                            return printer.finish(&report);
                        }
                    }
                    if printer.is_closed() {
                        break;
                    }
                }
                Ok(0)
            };
            let _ = tell.send(print_all());
        })?;
        Ok(Self { queue, status, streams })
    }
}

struct Live {
    guard: Guard,
    format: Format,
    to_stderr: bool,
    prepared: Option<Prepared>,
    recorder: Option<Recorder>,
    printing: Option<Printing>,
    spinner: Option<ProgressBar>,
    /// By their outcome's place in [`Outcome::ALL`].
    unprinted: [u64; Outcome::ALL.len()],
    reader_gone: bool,
    ended: Option<Ended>,
}

impl Observer for Live {
    fn started(&mut self, header: &Header) -> Result<()> {
        self.recorder = self.prepared.take().map(|prepared| prepared.start(header)).transpose()?;
        self.printing = Some(Printing::start(self.format, header.clone(), self.to_stderr)?);
        if let Mode::Watch { filter, .. } = &header.mode
            && std::io::stderr().is_terminal()
        {
            output::warn(&format!(
                "watching {}; Ctrl-C ends it",
                if filter.is_empty() { "every flow" } else { filter }
            ));
        }
        Ok(())
    }

    fn record(&mut self, record: &Record) {
        self.recorder.iter_mut().for_each(|recorder| recorder.write(record));
    }

    fn tick(&mut self, progress: &Progress) -> bool {
        self.recorder.iter_mut().for_each(Recorder::flush);
        if let Some(spinner) = &self.spinner {
            spinner.set_message(format!(
                "{:.1}s  {}",
                progress.elapsed.as_secs_f32(),
                progress.waiting.unwrap_or("waiting")
            ));
            spinner.tick();
        }
        // A watch has no end of its own, so it ends with its recording or its reader.
        let watching = self.printing.as_ref().is_some_and(|printing| printing.streams);
        !(watching && (self.reader_gone || self.recorder.as_ref().is_some_and(Recorder::has_ended)))
    }

    fn is_full(&self) -> bool {
        self.recorder.as_ref().is_some_and(Recorder::is_full)
    }

    fn rotate(&mut self, header: &Header) {
        self.recorder.iter_mut().for_each(|recorder| recorder.rotate(header));
    }

    fn flow(&mut self, flow: Flow, coverage: &Coverage) -> Option<Flow> {
        let Some(printing) = self.printing.as_ref().filter(|printing| printing.streams) else { return Some(flow) };
        let place = Outcome::ALL.iter().position(|&outcome| outcome == flow.verdict.outcome).unwrap_or(0);
        match printing.queue.try_send(Print::Flow(Box::new(flow), coverage.clone())) {
            Ok(()) => {}
            Err(mpsc::TrySendError::Full(_)) => self.unprinted[place] += 1,
            Err(mpsc::TrySendError::Disconnected(_)) => self.reader_gone = true,
        }
        None
    }

    fn finished(&mut self, report: Report, interrupted: bool) -> Result<()> {
        self.spinner.iter().for_each(ProgressBar::finish_and_clear);
        let recorded = self.recorder.take().map_or(Ok(()), Recorder::finish);
        self.guard.uncover();
        self.guard.cover(std::io::stderr());
        if !interrupted || !self.printing.as_ref().is_some_and(|printing| printing.streams) {
            self.guard.cover(std::io::stdout());
        }
        let printing = match (self.printing.take(), report.recordings.first()) {
            (Some(printing), _) => printing,
            (None, Some(header)) => Printing::start(self.format, header.clone(), self.to_stderr)?,
            (None, None) => return recorded,
        };
        let (queue, last) = (printing.queue, Print::Finish(report.clone(), self.unprinted));
        std::thread::Builder::new().spawn(move || drop(queue.send(last)))?;
        let status = match interrupted && printing.streams {
            true => printing.status.recv_timeout(LAST_PATIENCE).ok(),
            false => printing.status.recv().ok(),
        };
        if let unprinted @ 1.. = self.unprinted.iter().sum::<u64>() {
            output::warn(&format!("{unprinted} verdicts were not printed, as standard output was not read in time"));
        }
        self.ended = Some(Ended { report, status: status.unwrap_or(Ok(3))? });
        recorded
    }
}
