//! Runs a recording through the analysis, as the live command did.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};

use super::output::{self, Printer};
use super::recording_file;
use lasthop_analysis::join::{self, Node, Witness};
use lasthop_analysis::report::{Analysis, Report};
use lasthop_model::recording::{Ending, Reader};
use lasthop_model::{Header, Mode, Record};

/// The most recordings in one join.
const MAX_JOINED: usize = 1024;

/// An open recording.
pub struct Replay {
    name: String,
    reader: Reader<'static>,
}

impl Replay {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { name: recording_file::name(path), reader: recording_file::open(path)? })
    }

    /// A recording that has no path. Messages call it `name`.
    pub fn of(name: String, input: impl Read + 'static) -> Result<Self> {
        Ok(Self { reader: Reader::new(input).map_err(|error| anyhow!("{name} {error}"))?, name })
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
            output::warn(&format!("{} {}", self.name, self.reader.ending()));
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
        self.analyse(header, see)
    }

    /// Prints what the live command printed, and gives its exit status. A watch's flows are not kept.
    pub fn print(self, printer: &mut Printer) -> Result<u8> {
        if !printer.streams() {
            return printer.finish(&self.report()?);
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

    fn analyse(self, header: Header, mut see: impl FnMut(&Record)) -> Result<Report> {
        let (mut analysis, mut flows) = (Analysis::new(header), Vec::new());
        self.records(|record| {
            see(&record);
            flows.extend(analysis.feed(record));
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
        let report = self.analyse(every_flow, |record| witness.see(record))?;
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
