//! What `trace`, `sweep` and `watch` share: their flags, and the observer that records and prints.

use std::io::IsTerminal;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use ipnet::IpNet;

use super::output::{self, Format};
use super::print_thread::PrintThread;
use super::recording_file::{self, Prepared, Recorder};
use super::spinner::Spinner;
use super::stall::Watchdog;
use lasthop_analysis::report::{Coverage, Flow, Report};
use lasthop_analysis::tries::Thinning;
use lasthop_model::{Header, Mode, Record};
use lasthop_node::capture::{self, Detail, Payloads};
use lasthop_node::inventory::kubernetes;
use lasthop_node::session::{self, Job, Observer, Plan, Progress, Stop};

#[derive(clap::Args, Clone, Debug)]
pub struct Common {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print JSON without the hops
    #[arg(long)]
    pub summary: bool,
    /// Explore the hops on a full screen
    #[arg(long, conflicts_with_all = ["json", "summary", "verbose"])]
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
    /// Exit with 4, and not 0, if a request failed though its packets arrived
    #[arg(long, conflicts_with = "tui")]
    pub fail: bool,
    /// Read no packet's data: no HTTP status, DNS question or TLS alert is then seen or recorded
    #[arg(long)]
    pub no_payload: bool,
    /// The cluster's Service range, to know a Service address that has no rule
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = service_range, help_heading = "Kubernetes")]
    pub service_cidr: Vec<IpNet>,
    /// Ask the API server for endpoints and NetworkPolicies, for one second at most [trace's default: $KUBECONFIG]
    #[arg(long, value_name = "FILE", help_heading = "Kubernetes")]
    pub kubeconfig: Option<PathBuf>,
    /// Create this file once the probes are attached
    #[arg(long, value_name = "FILE")]
    pub ready_file: Option<PathBuf>,
    #[command(flatten)]
    pub probes: Probes,
    /// Also show each kernel function of this name that takes the packet; a glob such as 'ip_*'; may be repeated
    #[arg(help_heading = "Probes", long = "probe", value_name = "FUNCTION")]
    pub functions: Vec<String>,
    /// Show the kernel's stack at a drop
    #[arg(help_heading = "Probes", long)]
    pub stack: bool,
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

pub(super) fn service_range(text: &str) -> Result<IpNet, &'static str> {
    match text.trim().parse::<IpNet>() {
        Ok(range) if range.prefix_len() >= 8 => Ok(range.trunc()),
        Ok(_) => Err("no Service range is that large; give kube-apiserver's --service-cluster-ip-range"),
        Err(_) => Err("write an address and a prefix length, such as 198.51.100.0/24"),
    }
}

impl Probes {
    /// The size of the ring buffer. By default it holds all the events of that many connections, in case reading stalls.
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
        Format::new(self.json, self.every_hop || self.verbose).or_summary(self.summary)
    }

    pub(super) fn detail(&self) -> Detail {
        Detail {
            payloads: if self.no_payload { Payloads::Skip } else { Payloads::Read },
            stacks: self.stack,
            buffers: self.every_hop || self.verbose || self.tui || self.stack || !self.functions.is_empty(),
            functions: self.functions.clone(),
            ..Detail::default()
        }
    }

    pub(super) fn manner(&self) -> Manner {
        Manner { detail: self.detail(), fail: self.fail, ..Manner::default() }
    }

    pub fn plan(&self, job: Job) -> Plan {
        /// Tries begin only while no event waits, so the buffer need not hold them all.
        const TRIES_IN_BUFFER: usize = 16;
        let connections = match &job {
            Job::Target { repeat, .. } => *repeat,
            Job::Tries(batch) => batch.tries.len().min(TRIES_IN_BUFFER) as u32,
            Job::Command { .. } | Job::Watch { .. } => 1,
        };
        // With every function, a connection makes as many events as some dozens without.
        let ring_bytes =
            self.probes.ring_bytes(connections.saturating_mul(if self.functions.is_empty() { 1 } else { 64 }));
        let capture = capture::Options { ring_bytes, ..self.probes.options() };
        let kubernetes = self.kubernetes(matches!(job, Job::Watch { .. }));
        Plan { job, capture, kubernetes, timeout: self.timeout, ready_file: self.ready_file.clone() }
    }

    pub(super) fn kubernetes(&self, watching: bool) -> kubernetes::Options {
        // A watch promises to send nothing, so it asks the API server only if --kubeconfig is given.
        let inherited = std::env::var_os("KUBECONFIG").filter(|_| !watching).unwrap_or_default();
        let inherited = std::env::split_paths(&inherited).filter(|path| !path.as_os_str().is_empty());
        let kubeconfigs = self.kubeconfig.clone().map_or_else(|| inherited.collect(), |path| vec![path]);
        kubernetes::Options { service_ranges: self.service_cidr.clone(), kubeconfigs }
    }

    /// Fails now if the recording could not be written.
    pub fn prepare(&self) -> Result<Option<Prepared>> {
        if self.verbose {
            super::debug_log::enable();
        }
        self.write.as_deref().map(recording_file::prepare).transpose()
    }
}

/// How a session is run, besides its plan.
#[derive(Clone, Debug, Default)]
pub(super) struct Manner {
    pub detail: Detail,
    /// `--fail` was given.
    pub fail: bool,
    /// The caller goes on to print a test's result, and to exit with the test's status.
    pub is_test: bool,
    /// That result takes the place of the report.
    pub is_quiet: bool,
    /// Every flow of many tries is to keep its hops.
    pub keeps_hops: bool,
}

/// The end of a session.
pub struct Ended {
    /// A watch's report lacks the flows that were printed as they ended.
    pub report: Report,
    pub status: u8,
}

/// Runs a session, records it if `recording` is given, and prints its report.
pub fn run(plan: &Plan, format: Format, recording: Option<Prepared>) -> Result<Ended> {
    run_as(plan, format, recording, Manner::default())
}

pub(super) fn run_as(plan: &Plan, format: Format, recording: Option<Prepared>, manner: Manner) -> Result<Ended> {
    let to_stderr = recording.as_ref().is_some_and(Prepared::is_stdout);
    let spinner = Spinner::start(&plan.job);
    let watchdog = Watchdog::start()?;
    recording.iter().filter_map(Prepared::existing).for_each(|file| watchdog.watch(file));
    let detail = manner.detail.clone();
    let mut live = Live {
        watchdog,
        manner,
        format,
        to_stderr,
        prepared: recording,
        recorder: None,
        printer: None,
        spinner,
        thinning: None,
        ended: None,
    };
    let result = session::run_with(plan, detail, &mut live, Stop::default());
    live.spinner.clear();
    result?;
    live.ended.ok_or_else(|| anyhow!("the session ended without a report"))
}

struct Live {
    watchdog: Watchdog,
    manner: Manner,
    format: Format,
    to_stderr: bool,
    prepared: Option<Prepared>,
    recorder: Option<Recorder>,
    printer: Option<PrintThread>,
    spinner: Spinner,
    thinning: Option<Thinning>,
    ended: Option<Ended>,
}

impl Observer for Live {
    fn started(&mut self, header: &Header) -> Result<()> {
        self.recorder = self.prepared.take().map(|prepared| prepared.start(header)).transpose()?;
        self.printer = Some(PrintThread::start(self.format, header.clone(), self.to_stderr)?);
        self.thinning = Thinning::of(&header.mode).filter(|_| !self.manner.keeps_hops);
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
        self.spinner.finished_tries += usize::from(matches!(record, Record::Try(_)));
    }

    fn tick(&mut self, progress: &Progress) -> bool {
        self.recorder.iter_mut().for_each(Recorder::flush);
        self.spinner.show(progress);
        // A watch has no end of its own, so it ends with its recording or its reader.
        let recording_ended = self.recorder.as_ref().is_some_and(Recorder::has_ended);
        !self.printer.as_ref().is_some_and(|printer| printer.streams && (printer.has_ended || recording_ended))
    }

    fn is_full(&self) -> bool {
        self.recorder.as_ref().is_some_and(Recorder::is_full)
    }

    fn rotate(&mut self, header: &Header) {
        self.recorder.iter_mut().for_each(|recorder| recorder.rotate(header));
    }

    fn flow(&mut self, flow: Flow, coverage: &Coverage) -> Option<Flow> {
        if let Some(thinning) = &mut self.thinning {
            return Some(thinning.apply(flow));
        }
        let Some(printer) = self.printer.as_mut().filter(|printer| printer.streams) else { return Some(flow) };
        printer.offer(flow, coverage);
        None
    }

    fn finished(&mut self, report: Report, _interrupted: bool) -> Result<()> {
        self.spinner.clear();
        let printer = match (self.printer.take(), report.recordings.first()) {
            (Some(printer), _) => printer,
            (None, Some(header)) => PrintThread::start(self.format, header.clone(), self.to_stderr)?,
            (None, None) => return Ok(()),
        };
        let failed = printer.request_failed || report.request_failed();
        let status = output::with_fail(printer.exit_status(&report), self.manner.fail && failed);
        if !self.manner.is_test {
            self.watchdog.set_status(status);
        }
        let recorded = self.recorder.take().map_or(Ok(()), Recorder::finish);
        self.watchdog.unwatch_all();
        let warnings =
            if self.manner.is_quiet { Vec::new() } else { printer.finish(report.clone(), &self.watchdog)? };
        self.watchdog.watch(std::io::stderr());
        if self.manner.is_test {
            self.watchdog.watch(std::io::stdout());
        }
        warnings.iter().for_each(|warning| output::warn(warning));
        self.ended = Some(Ended { report, status });
        recorded
    }
}
