//! `lasthop trace`

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, bail};

use super::live::{self, Common, Manner};
use super::request_flags::RequestFlags;
use lasthop_model::target::{RequestOptions, Target};
use lasthop_node::session::{CommandOutput, Job};

/// Open one connection, or run a command, and explain where its packets end
///
/// Needs root. The exit status is 0 if every flow was delivered; 1 if one was dropped, rejected or not sent; 3 if one
/// left this node unanswered, its end is unknown or events were lost; and 2 if nothing could be traced. A request
/// can fail though it was delivered: the first line then starts with !, and --fail makes the status 4.
#[derive(clap::Args, Clone, Debug)]
#[command(
    override_usage = "lasthop trace [OPTIONS] TARGET\n       lasthop trace [OPTIONS] -- COMMAND...",
    after_help = "Examples:
  sudo lasthop trace 192.0.2.80:80
  sudo lasthop trace http://192.0.2.80/large --from 4711 -w incident.hop
  sudo lasthop trace https://web.example --resolve web.example:443:192.0.2.80
  sudo lasthop trace dns://192.0.2.53/web.example
  sudo lasthop trace 192.0.2.80:80 --repeat 20
  sudo lasthop trace -- curl -m 5 http://192.0.2.80"
)]
pub struct Args {
    /// HOST:PORT, [IPV6]:PORT, a URL, udp://HOST:PORT, dns://SERVER/NAME, icmp://HOST or svc/NAMESPACE/NAME[:PORT]
    pub target: Option<String>,
    /// A command, each of whose flows is explained
    #[arg(last = true)]
    pub command: Vec<OsString>,
    /// Start in this network namespace: a pod as NAMESPACE/NAME, a container's id, a pid, or a namespace's name or path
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
    pub test: super::as_test::Args,
}

impl Args {
    pub fn job(&self, output: CommandOutput) -> Result<Job> {
        let (from, options) = (self.from.clone(), self.request.options()?);
        match (&self.target, self.command.is_empty()) {
            (Some(target), true) => Ok(Job::Target {
                target: target.parse::<Target>()?.with_options(options)?,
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
}

pub fn run(args: Args) -> Result<ExitCode> {
    let test = args.test.prepare(args.common.write.as_deref())?;
    let recording = args.common.prepare()?;
    let stdout_is_taken = args.common.json || recording.as_ref().is_some_and(|file| file.is_stdout());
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
    let judged = test.map(|test| test.judge(&ended.report, args.common.format(), stdout_is_taken));
    let status = judged.unwrap_or(Ok(ended.status))?;
    Ok(super::output::with_fail(status, args.common.fail && ended.report.request_failed()).into())
}
