//! `lasthop export`

use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use pcap_file::PcapError;

use super::recording_file::{self, Prepared};
use super::replay::Files;
use lasthop_view::{html, pcapng};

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
    /// Write a frame for each hop, with the hop and its rule as the comment
    #[arg(long, value_name = "OUT", group = "format")]
    pub pcapng: Option<PathBuf>,
    /// Write one self-contained page with the verdict and the path
    #[arg(long, value_name = "OUT", group = "format")]
    pub html: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    ensure!(args.pcapng != args.html, "--pcapng and --html name the same file; give each its own");
    let prepare = |path: &Option<PathBuf>| -> Result<Option<(Prepared, PathBuf)>> {
        let Some(path) = path else { return Ok(None) };
        args.files.paths.iter().try_for_each(|input| recording_file::refuse_same(input, path))?;
        Ok(Some((recording_file::prepare(path)?, path.clone())))
    };
    let (capture, page) = (prepare(&args.pcapng)?, prepare(&args.html)?);
    let report = args.files.report()?;
    if let Some((file, path)) = capture {
        let written = pcapng::write(BufWriter::new(file.create()?), &report).map_err(|error| match error {
            PcapError::IoError(error) => error,
            error => io::Error::other(error),
        });
        explain(&path, written)?;
    }
    if let Some((file, path)) = page {
        explain(&path, file.create()?.write_all(html::page(&report).as_bytes()))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn explain(path: &Path, written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(recording_file::unwritable(path, &error)),
        _ => Ok(()),
    }
}
