//! `lasthop trace`

use std::ffi::OsString;
use std::io::Read;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail, ensure};

use super::junit::JunitFile;
use super::live::{self, Common, Manner};
use super::many::{self, Tests};
use super::request_flags::RequestFlags;
use super::{as_test, recording_file, typed};
use lasthop_analysis::expect::{self, Checked, Listed, MAX_TARGETS, MAX_TARGETS_FILE};
use lasthop_model::Purpose;
use lasthop_model::target::{RequestOptions, Target};
use lasthop_node::session::tries::{Batch, Planned};
use lasthop_node::session::{CommandOutput, Job};

/// Open a connection to each target, or run a command, and explain where the packets end
///
/// Needs root. The exit status is 0 if every flow was delivered; 1 if one was dropped, rejected or not sent; 3 if one
/// left this node unanswered, its end is unknown or events were lost; and 2 if nothing could be traced. A request
/// can fail though it was delivered: the first line then starts with !, and --fail makes the status 4.
#[derive(clap::Args, Clone, Debug)]
#[command(
    override_usage = "lasthop trace [OPTIONS] TARGET...\n       lasthop trace [OPTIONS] -- COMMAND...",
    after_help = "Examples:
  sudo lasthop trace 192.0.2.80:80
  sudo lasthop trace http://192.0.2.80/large --from 4711 -w incident.hop
  sudo lasthop trace https://web.example --resolve web.example:443:192.0.2.80
  sudo lasthop trace dns://192.0.2.53/web.example
  sudo lasthop trace 192.0.2.80:80 --repeat 20
  sudo lasthop trace svc/shop/web svc/shop/db --from deploy/client
  sudo lasthop trace --file policies.targets --junit results.xml
  sudo lasthop trace -- curl -m 5 http://192.0.2.80"
)]
pub struct Args {
    /// HOST:PORT, [IPV6]:PORT, a URL, udp://HOST:PORT, dns://SERVER/NAME, icmp://HOST or svc/NAMESPACE/NAME[:PORT]
    pub target: Option<String>,
    /// Further targets; failures are then grouped by their cause
    #[arg(value_name = "TARGET")]
    pub more_targets: Vec<String>,
    /// Read targets from this file, or - for standard input: on each line TARGET [from=SOURCE] [KEY=VALUE...]
    #[arg(short, long, alias = "targets", value_name = "FILE", conflicts_with = "command")]
    pub file: Option<PathBuf>,
    /// The Kubernetes namespace of a Service, pod or Deployment that is named without one
    #[arg(short, long, value_name = "NAME", value_parser = typed::namespace)]
    pub namespace: Option<String>,
    /// With several targets, begin at most this many connections a second
    #[arg(long, value_name = "N", default_value_t = many::DEFAULT_RATE, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub rate: u32,
    /// A command, each of whose flows is explained
    #[arg(last = true)]
    pub command: Vec<OsString>,
    /// Start in this network namespace: a pod as NAMESPACE/NAME, deploy/NAME, a container's id, a pid, or a namespace's name or path
    #[arg(long, value_name = "SOURCE")]
    pub from: Option<String>,
    /// Open this many connections to TARGET, and sum them up by backend
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub repeat: Option<u32>,
    #[command(flatten)]
    pub common: Common,
    #[command(flatten)]
    pub request: RequestFlags,
    #[command(flatten)]
    pub test: as_test::Args,
}

impl Args {
    pub fn job(&self, output: CommandOutput) -> Result<Job> {
        let (from, options) = (self.from.as_deref().map(|from| self.source(from)), self.request.options()?);
        match (&self.target, self.command.is_empty()) {
            (Some(target), true) => Ok(Job::Target {
                target: self.target(target)?.with_options(options)?,
                from,
                repeat: self.repeat.unwrap_or(1),
            }),
            (None, false) if self.repeat.is_some() => {
                bail!("--repeat needs a TARGET; let COMMAND do its own repeating")
            }
            (None, false) if options != RequestOptions::default() => {
                bail!("-H, --resolve and -k need a TARGET; give them to COMMAND, after --")
            }
            (None, false) => Ok(Job::Command { words: self.command.clone(), from, output }),
            (None, true) => bail!("nothing to trace; give a TARGET such as 192.0.2.80:80, or a COMMAND after --"),
            (Some(_), false) => bail!("give a TARGET or a COMMAND after --, not both"),
        }
    }

    fn target(&self, text: &str) -> Result<Target> {
        typed::service_in(text, self.namespace.as_deref()).parse()
    }

    fn source(&self, text: &str) -> String {
        typed::source_in(text, self.namespace.as_deref())
    }

    /// The targets on the command line, and then those in the file.
    fn listed(&self) -> Result<Vec<Listed>> {
        let named = self.target.iter().chain(&self.more_targets);
        let named = named.map(|text| Ok(Listed { target: self.target(text)?, from: None, expect: Vec::new() }));
        let mut listed = named.collect::<Result<Vec<_>>>()?;
        if let Some(path) = &self.file {
            let (name, mut bytes) = (recording_file::name(path), Vec::new());
            let read = recording_file::input(path)?.take(MAX_TARGETS_FILE as u64 + 1).read_to_end(&mut bytes);
            read.map_err(|error| anyhow!("cannot read {name}: {error}"))?;
            listed.extend(expect::parse_targets(&bytes).map_err(|error| anyhow!("{name} {error}"))?);
        }
        Ok(listed)
    }

    fn run_many(&self, junit: Option<JunitFile>) -> Result<ExitCode> {
        ensure!(self.command.is_empty(), "give TARGETs or a COMMAND after --, not both");
        ensure!(self.test.against.is_none(), "--against compares one target; record with -w, and use lasthop diff");
        self.file
            .iter()
            .zip(&self.common.write)
            .try_for_each(|(file, write)| recording_file::refuse_same(file, write))?;
        let (listed, repeat, options) = (self.listed()?, self.repeat.unwrap_or(1) as usize, self.request.options()?);
        ensure!(
            listed.len() * repeat <= MAX_TARGETS,
            "a trace opens {MAX_TARGETS} connections at most; lower --repeat"
        );
        let (mut tries, mut expectations) = (Vec::new(), Vec::new());
        for Listed { target, from, expect } in listed {
            let target = self.target(&target.to_string())?.with_fitting_options(&options);
            let from = from.map(|from| self.source(&from));
            tries
                .extend(std::iter::repeat_n(Planned { target, from, service: None, purpose: Purpose::Target }, repeat));
            expectations.push([self.test.expect.clone(), expect].concat());
        }
        let from = self.from.as_deref().map(|from| self.source(from));
        many::run(
            Batch { tries, from, rate: self.rate, is_sweep: false },
            &self.common,
            Tests { expectations, repeat, must_succeed: junit.is_some() || self.file.is_some(), junit },
        )
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let in_use = [&args.common.write, &args.file, &args.test.against].into_iter().flatten().map(PathBuf::as_path);
    let junit = args.test.junit.as_deref().map(|path| JunitFile::prepare(path, in_use)).transpose()?;
    if args.file.is_some() || !args.more_targets.is_empty() {
        return args.run_many(junit);
    }
    let test = args.test.prepare(args.common.write.as_deref())?;
    let recording = args.common.prepare()?;
    let stdout_is_taken = args.common.format().is_json() || recording.as_ref().is_some_and(|file| file.is_stdout());
    let job = args.job(if stdout_is_taken { CommandOutput::ToStderr } else { CommandOutput::Inherited })?;
    let (plan, format) = (args.common.plan(job), args.common.format());
    let ended = if args.common.tui {
        super::tui::live_with(
            &plan,
            args.common.detail(),
            format,
            recording,
            test.as_ref().and_then(|test| Some((test.good.clone()?, test.options))),
        )?
    } else {
        live::run_as(&plan, format, recording, Manner { is_test: test.is_some(), ..args.common.manner() })?
    };
    let report = &ended.report;
    let result = test.map(|test| test.result(report, format, stdout_is_taken)).transpose()?;
    let status = result.as_ref().map_or(ended.status, |result| u8::from(!result.holds()));
    if let Some(file) = junit {
        let result =
            result.unwrap_or_else(|| Checked::of_flows(as_test::name(report), &report.flows, &[], &report.coverage));
        file.write("lasthop trace", &[result])?;
    }
    Ok(super::output::with_fail(status, args.common.fail && ended.report.request_failed()).into())
}
