//! `lasthop export`

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::{panic, thread};

use anyhow::{Result, ensure};
use lasthop_analysis::report::{Flow, Report};
use lasthop_view::shortlist::Shortlist;
use lasthop_view::{html, pcapng};

use super::flow_store::FlowStore;
use super::recording_file::{self, Prepared};
use super::replay::Files;
use super::spool::{Slot, Spool};

/// How many flows may be read before they are needed.
const FLOWS_AHEAD: usize = 8;

/// Write a recording for Wireshark, or as a page for a ticket
#[derive(clap::Args, Debug)]
#[command(group = clap::ArgGroup::new("format").required(true).multiple(true))]
#[command(after_help = "Examples:
  lasthop export incident.hop --html incident.html
  lasthop export node-a.hop node-b.hop --pcapng both.pcapng
  lasthop export incident.hop --pcapng - | tshark -r - -T fields -e frame.interface_name -e frame.comment")]
pub struct Args {
    #[command(flatten)]
    pub files: Files,
    /// Write a frame wherever the headers or the device change, with the hops and their rules as its comments
    #[arg(long, value_name = "OUT", group = "format")]
    pub pcapng: Option<PathBuf>,
    /// With --pcapng, write a frame for each hop
    #[arg(long, requires = "pcapng")]
    pub every_hop: bool,
    /// Write one self-contained page with the verdict and the path
    #[arg(long, value_name = "OUT", group = "format")]
    pub html: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(args.pcapng != args.html, "--pcapng and --html name the same file; give each its own");
    let prepare = |path: &Option<PathBuf>| -> Result<Option<Prepared>> {
        let Some(path) = path else { return Ok(None) };
        args.files.paths.iter().try_for_each(|input| recording_file::refuse_same(input, path))?;
        recording_file::prepare(path).map(Some)
    };
    let (capture_file, page_file) = (prepare(&args.pcapng)?, prepare(&args.html)?);
    let frames = if args.every_hop { pcapng::Frames::EveryHop } else { pcapng::Frames::AtChanges };
    let mut capture = capture_file.is_some().then(|| Capture::new(frames)).transpose()?;
    let (mut shortlist, store) = (page_file.is_some().then(Shortlist::default), FlowStore::new()?);
    // No output is touched until the whole input has been read, so a bad recording costs no earlier file.
    let report = read_ahead(&args.files, |started, flow| {
        capture.iter_mut().try_for_each(|capture| capture.add(&flow, started))?;
        shortlist.iter_mut().try_for_each(|shortlist| shortlist.add(&flow, || store.put(&flow)))
    })?;
    if let Some((file, capture)) = capture_file.zip(capture) {
        write_to(file, |out| capture.write(out))?;
    }
    if let Some((file, shortlist)) = page_file.zip(shortlist) {
        write_to(file, |out| html::write(out, &report, shortlist, |slot| store.get(slot)))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Runs `take` on a second thread, with the time at which the recording began and each flow. Making a flow's frames
/// takes about as long as reading the flow.
fn read_ahead(files: &Files, mut take: impl FnMut(u64, Flow) -> Result<()> + Send) -> Result<Report> {
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(FLOWS_AHEAD);
        let taker = scope.spawn(move || receiver.into_iter().try_for_each(|(started, flow)| take(started, flow)));
        let report = files.flows(move |header, flow| Ok(sender.send((header.started, flow))?));
        // If `take` failed, its error is the reason why sending did.
        taker.join().unwrap_or_else(|panic| panic::resume_unwind(panic)).and(report)
    })
}

/// An [`io::Error`] from `write` is taken to be about the file. A closed pipe is no error.
fn write_to(file: Prepared, write: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<()> {
    let path = file.path().to_owned();
    let mut out = BufWriter::with_capacity(1 << 16, file.create()?);
    match write(&mut out).and_then(|()| Ok(out.flush()?)).map_err(anyhow::Error::downcast::<io::Error>) {
        Err(Ok(error)) if error.kind() != ErrorKind::BrokenPipe => Err(recording_file::unwritable(&path, &error)),
        Err(Err(other)) => Err(other),
        _ => Ok(()),
    }
}

/// The frames of the flows so far. They wait in a spool, because a later flow may have earlier frames.
struct Capture {
    encoder: pcapng::Encoder,
    spool: Spool,
    /// For each flow, the time of its first frame and where its frames are.
    batches: Vec<(u64, Slot)>,
}

impl Capture {
    fn new(frames: pcapng::Frames) -> Result<Self> {
        Ok(Self { encoder: pcapng::Encoder::new(frames)?, spool: Spool::new()?, batches: Vec::new() })
    }

    fn add(&mut self, flow: &Flow, started: u64) -> Result<()> {
        let batch = self.encoder.encode(flow, started)?;
        self.batches.push((pcapng::first_time(&batch), self.spool.put(&batch)?));
        Ok(())
    }

    fn write(mut self, out: impl Write) -> Result<()> {
        self.batches.sort_unstable();
        let mut merger = self.encoder.into_merger(out)?;
        for (_, slot) in self.batches {
            merger.add(self.spool.get(slot)?)?;
        }
        Ok(merger.finish()?)
    }
}
