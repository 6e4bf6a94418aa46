//! Runs a recording through the analysis, as the live command did.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};

use super::output::{self, Printer};
use super::recording_file;
use lasthop_analysis::join::{self, Node, Witness};
use lasthop_analysis::report::{Analysis, Flow, Report};
use lasthop_analysis::tries::Thinning;
use lasthop_model::recording::{Ending, Reader};
use lasthop_model::{Header, Mode, Record};

/// The most recordings in one join.
const MAX_JOINED: usize = 1024;

/// How many of a command's flows are held for the end of the analysis, where the rest are not kept. Healthy
/// connections may take only a quarter of that.
const MAX_WEIGHED: usize = 256;

/// An open recording.
pub struct Replay {
    name: String,
    reader: Reader<'static>,
    warn: Box<dyn Fn(&str)>,
}

impl Replay {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { name: recording_file::name(path), reader: recording_file::open(path)?, warn: Box::new(output::warn) })
    }

    /// A recording that has no path. Messages call it `name`.
    pub fn of(name: String, input: impl Read + 'static) -> Result<Self> {
        let reader = Reader::new(input).map_err(|error| anyhow!("{name} {error}"))?;
        Ok(Self { name, reader, warn: Box::new(output::warn) })
    }

    /// Gives its warning to `warn`, instead of printing it.
    pub(super) fn warning_by(self, warn: impl Fn(&str) + 'static) -> Self {
        Self { warn: Box::new(warn), ..self }
    }

    pub fn header(&self) -> &Header {
        self.reader.header()
    }

    /// Gives each record to `take` until that returns false. Warns if the recording does not end as it should.
    pub fn records(mut self, mut take: impl FnMut(Record) -> Result<bool>) -> Result<()> {
        for record in &mut self.reader {
            if !take(record.map_err(|error| anyhow!("{} {error}", self.name))?)? {
                return Ok(());
            }
        }
        if self.reader.ending() != Ending::Whole {
            (self.warn)(&format!("{} {}", self.name, self.reader.ending()));
        }
        Ok(())
    }

    /// The whole report, which holds every flow in memory.
    pub fn report(self) -> Result<Report> {
        self.report_seeing(|_| {})
    }

    /// As [`Self::report`], and shows each record to `see`.
    pub fn report_seeing(self, see: impl FnMut(&Record)) -> Result<Report> {
        let header = self.header().clone();
        self.analyse(header, see, None)
    }

    /// Gives each flow to `take`, in no particular order, and returns the report without them. Only the flows that are
    /// open at one time are in memory.
    pub(super) fn flows(self, mut take: impl FnMut(Flow) -> Result<()>) -> Result<Report> {
        // The end of the analysis weighs a trace's flows against each other, and sums up those of `--repeat`.
        let mode = self.header().mode.clone();
        let is_needed = |flow: &Flow, held: usize| match mode {
            Mode::Target { .. } | Mode::Tries { .. } => true,
            Mode::Command { .. } if flow.succeeded() && !flow.is_lookup() && !flow.has_onward_flows() => {
                held < MAX_WEIGHED / 4
            }
            Mode::Command { .. } => held < MAX_WEIGHED,
            Mode::Watch { .. } => false,
        };
        let (mut analysis, mut held, mut latest) = (Analysis::new(self.header().clone()), Vec::new(), None);
        self.records(|record| {
            let spare = match analysis.feed(record) {
                Some(flow) if is_needed(&flow, held.len()) => {
                    held.push(flow);
                    None
                }
                // If a command fails though all its flows succeed, its last flow is the one to say so.
                Some(flow) if matches!(mode, Mode::Command { .. }) => latest.replace(flow),
                flow => flow,
            };
            spare.into_iter().flat_map(Flow::into_story).try_for_each(&mut take).map(|()| true)
        })?;
        held.extend(latest);
        let mut report = analysis.finish(held);
        report.flows.drain(..).try_for_each(take)?;
        Ok(report)
    }

    /// Prints what the live command printed, and gives its exit status. A watch's flows are not kept.
    pub fn print(self, printer: &mut Printer) -> Result<u8> {
        if !printer.streams() {
            let header = self.header().clone();
            let thinning = Thinning::of(&header.mode);
            return printer.finish(&self.analyse(header, |_| {}, thinning)?);
        }
        let mut analysis = Analysis::new(self.header().clone());
        self.records(|record| {
            if let Some(flow) = analysis.feed(record) {
                printer.flow(&flow, &analysis.coverage())?;
            }
            Ok(!printer.is_closed())
        })?;
        printer.finish(&analysis.finish(Vec::new()))
    }

    fn analyse(self, header: Header, mut see: impl FnMut(&Record), mut thinning: Option<Thinning>) -> Result<Report> {
        let (mut analysis, mut flows) = (Analysis::new(header), Vec::new());
        self.records(|record| {
            see(&record);
            flows.extend(analysis.feed(record).map(|flow| match &mut thinning {
                Some(thinning) => thinning.apply(flow),
                None => flow,
            }));
            Ok(true)
        })?;
        Ok(analysis.finish(flows))
    }

    /// Reads the recording as one node's part of a join.
    pub fn node(self) -> Result<Node> {
        let (name, header, mut witness) = (self.name.clone(), self.header().clone(), Witness::default());
        // Even under `--losses`, keep every flow: one that lost nothing here may have lost a packet on another node.
        let mut every_flow = header.clone();
        if let Mode::Watch { losses, .. } = &mut every_flow.mode {
            *losses = false;
        }
        let report = self.analyse(every_flow, |record| witness.see(record), None)?;
        Ok(Node::new(name, header, report, witness))
    }
}

/// One recording, or those of several nodes.
#[derive(clap::Args, Debug)]
pub struct Files {
    /// Recordings, plain or gzipped; - is standard input
    #[arg(value_name = "FILE", required = true)]
    pub paths: Vec<PathBuf>,
    /// The recordings ran at the same time, though their clocks disagree and they share no packet
    #[arg(long)]
    pub overlapping: bool,
}

impl Files {
    /// As [`Replay::flows`], with the first recording's header. A join holds every flow in memory.
    pub(super) fn flows(&self, mut take: impl FnMut(&Header, Flow) -> Result<()>) -> Result<Report> {
        if let [path] = &self.paths[..] {
            let replay = Replay::open(path)?;
            let header = replay.header().clone();
            return replay.flows(|flow| take(&header, flow));
        }
        let mut report = self.report()?;
        if let Some(header) = report.recordings.first() {
            report.flows.drain(..).try_for_each(|flow| take(header, flow))?;
        }
        Ok(report)
    }

    /// The report of the one recording, or the joined report of all.
    pub fn report(&self) -> Result<Report> {
        if let [path] = &self.paths[..] {
            return Replay::open(path)?.report();
        }
        ensure!(self.paths.len() <= MAX_JOINED, "at most {MAX_JOINED} recordings can be joined");
        once_from_stdin(&self.paths)?;
        let nodes = self.paths.iter().map(|path| Replay::open(path)?.node()).collect::<Result<_>>()?;
        Ok(join::join(nodes, join::Options { overlapping: self.overlapping }))
    }
}

pub fn once_from_stdin(paths: &[impl AsRef<Path>]) -> Result<()> {
    let piped = paths.iter().filter(|path| path.as_ref() == Path::new("-")).count();
    ensure!(piped <= 1, "standard input holds one recording; give `-` once, and name the other files");
    Ok(())
}
