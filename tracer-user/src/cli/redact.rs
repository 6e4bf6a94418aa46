//! `lasthop redact`

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::replay::Replay;
use super::{output, recording_file};
use lasthop_analysis::report::{Analysis, Outcome};
use lasthop_model::redact::{self, Secret};
use lasthop_model::{Header, Record};

/// Replace addresses and names consistently, for a public bug report
///
/// Addresses, MACs, and host, pod and Service names go, also from rule text, comments and command lines. Subnets stay
/// related, and the verdict stays. Ports, each address's last byte, the kernel version, the time, and the names of
/// devices, tables, chains and sets stay too, unless they hold one of those names.
#[derive(clap::Args, Debug)]
#[command(after_help = "Examples:
  lasthop redact incident.hop public.hop && lasthop show -v public.hop
  key=$(head -c 16 /dev/urandom | base64)
  lasthop redact --key \"$key\" a.hop a-public.hop && lasthop redact --key \"$key\" b.hop b-public.hop")]
pub struct Args {
    /// The recording; - is standard input
    #[arg(value_name = "IN")]
    pub input: PathBuf,
    /// The file to write; - is standard output
    #[arg(value_name = "OUT")]
    pub output: PathBuf,
    /// Derive the replacements from this secret, so that several files still join or diff [default: a random one]
    #[arg(long, value_name = "SECRET", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub key: Option<String>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    recording_file::refuse_same(&args.input, &args.output)?;
    let replay = Replay::open(&args.input)?;
    let prepared = recording_file::prepare(&args.output)?;
    let (mut header, mut records) = (replay.header().clone(), Vec::new());
    replay.records(|record| {
        records.push(record);
        ensure!(
            records.len() <= redact::MAX_RECORDS,
            "cannot redact more than {} records; record less",
            redact::MAX_RECORDS
        );
        Ok(true)
    })?;

    let secret = args.key.as_ref().map_or_else(random_secret, |key| Ok(Secret::new(key.as_bytes())))?;
    let before = verdicts(&header, &records);
    redact::redact(&mut header, &mut records, secret, args.key.is_none()).context("cannot redact this recording")?;
    if verdicts(&header, &records) != before {
        output::warn("the redacted recording gives another verdict than the original; say so in your report");
    }

    let mut recorder = prepared.start(&header)?;
    records.iter().for_each(|record| recorder.write(record));
    recorder.finish()?;
    Ok(ExitCode::SUCCESS)
}

fn random_secret() -> Result<Secret> {
    let mut seed = [0; 32];
    let read = File::open("/dev/urandom").and_then(|mut random| random.read_exact(&mut seed));
    read.context("cannot read /dev/urandom; give --key SECRET")?;
    Ok(Secret::new(&seed))
}

fn verdicts(header: &Header, records: &[Record]) -> Vec<(Outcome, Option<String>)> {
    let mut analysis = Analysis::new(header.clone());
    let flows = records.iter().filter_map(|record| analysis.feed(record.clone()));
    flows.map(|flow| (flow.verdict.outcome, flow.verdict.cause)).collect()
}
