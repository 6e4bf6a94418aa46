//! `lasthop redact`

use std::panic::resume_unwind;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, anyhow};
use lasthop_analysis::report::{Analysis, Flow, Place};
use lasthop_model::redact::{Redactor, Secret};
use lasthop_model::{Header, Record};

use super::output;
use super::recording_file::{self, Prepared, Recorder};
use super::replay::Replay;

/// How many records are rewritten at a time. A random secret is chosen to suit the addresses in the first batch.
const BATCH: usize = 8192;

/// Replace addresses and names consistently, for a public bug report
///
/// Addresses, MACs, and host, pod and Service names go, and so does every word of a rule, a comment or a command line
/// that is not known to be safe. Subnets stay related, and the verdict stays. Ports, marks, each address's last byte,
/// the kernel version, the time, and standard names such as eth0 or KUBE-SERVICES stay too.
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
    let mut prepared = Some(recording_file::prepare(&args.output)?);
    let header = replay.header().clone();

    let (mut batch, mut started) = (Vec::new(), None);
    let mut write = |batch: Vec<Record>| -> Result<bool> {
        if let Some(prepared) = prepared.take() {
            let redactor = match &args.key {
                Some(key) => Redactor::new(Secret::new(key.as_bytes())),
                None => Redactor::avoiding(random_secret()?, &header, &batch),
            };
            started = Some(Redaction::start(redactor, &header, prepared)?);
        }
        Ok(started.as_mut().is_some_and(|redaction| redaction.write(batch)))
    };
    let read = replay.records(|record| {
        batch.push(record);
        if batch.len() < BATCH { Ok(true) } else { write(std::mem::take(&mut batch)) }
    });
    let read = read.and_then(|()| write(batch));
    // If the input was refused half-way, what has been written is still flushed, so that it opens.
    started.map(Redaction::finish).transpose()?;
    read.map(|_| ExitCode::SUCCESS)
}

fn random_secret() -> Result<Secret> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(|error| anyhow!("cannot get random bytes: {error}; give --key SECRET"))?;
    Ok(Secret::new(&seed))
}

/// The same records, before and after redaction.
struct Batch {
    original: Vec<Record>,
    redacted: Vec<Record>,
}

/// The output, as it is being made. Writing it and checking its verdicts each cost about as much as reading the input,
/// so each has a thread. A batch goes from the caller to the writer, and on to the checker.
struct Redaction {
    redactor: Redactor,
    to_writer: SyncSender<Batch>,
    writer: JoinHandle<Result<()>>,
    checker: JoinHandle<bool>,
}

impl Redaction {
    fn start(mut redactor: Redactor, header: &Header, prepared: Prepared) -> Result<Self> {
        let redacted_header = redactor.header(header);
        let recorder = prepared.start(&redacted_header)?;
        let (original, redacted) = (Analysis::new(header.clone()), Analysis::new(redacted_header));
        let (to_writer, unwritten) = mpsc::sync_channel(0);
        let (to_checker, unchecked) = mpsc::sync_channel(0);
        let writer = spawn(move || write_batches(recorder, unwritten, to_checker))?;
        let checker = spawn(move || verdicts_agree(original, redacted, unchecked))?;
        Ok(Self { redactor, to_writer, writer, checker })
    }

    /// Returns whether the output takes more.
    fn write(&mut self, original: Vec<Record>) -> bool {
        let redacted = original.iter().map(|record| self.redactor.record(record)).collect();
        self.to_writer.send(Batch { original, redacted }).is_ok()
    }

    fn finish(self) -> Result<()> {
        drop(self.to_writer);
        if !self.checker.join().unwrap_or_else(|panic| resume_unwind(panic)) {
            output::warn("the redacted recording gives another verdict than the original; say so in your report");
        }
        self.writer.join().unwrap_or_else(|panic| resume_unwind(panic))
    }
}

fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    thread::Builder::new().spawn(work).context("cannot start a thread")
}

fn write_batches(mut recorder: Recorder, batches: Receiver<Batch>, to_checker: SyncSender<Batch>) -> Result<()> {
    for batch in batches {
        batch.redacted.iter().for_each(|record| recorder.write(record));
        if recorder.has_ended() {
            break;
        }
        // This fails only if the checker has already found a difference.
        let _ = to_checker.send(batch);
    }
    recorder.finish()
}

fn verdicts_agree(mut original: Analysis, mut redacted: Analysis, batches: Receiver<Batch>) -> bool {
    let mut pairs = batches.into_iter().flat_map(|batch| batch.original.into_iter().zip(batch.redacted));
    // These are the flows that sent nothing, and those that were open when the recording was cut short.
    let remaining = |analysis: Analysis| {
        let mut verdicts: Vec<String> = analysis.finish(Vec::new()).flows.into_iter().map(nameless_verdict).collect();
        verdicts.sort();
        verdicts
    };
    pairs.all(|(before, after)| {
        original.feed(before).map(nameless_verdict) == redacted.feed(after).map(nameless_verdict)
    }) && remaining(original) == remaining(redacted)
}

/// A flow's outcome, cause and place, without the names that redaction replaces.
fn nameless_verdict(flow: Flow) -> String {
    let place = Place { namespace: String::new(), device: None, ..flow.verdict.place };
    format!("{} {:?} {place:?}", flow.verdict.outcome, flow.verdict.cause)
}
