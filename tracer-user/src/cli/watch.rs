//! `lasthop watch`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::live::{self, Common, Manner};
use super::rotation::{self, Rotation};
use super::selectors::Selectors;
use lasthop_node::capture::Detail;
use lasthop_node::session::Job;

/// Send nothing, and explain the flows that match a tcpdump filter
///
/// Needs root. A flow is followed once any of its packets matches, anywhere on this node: before or after NAT, and
/// inside a tunnel or around it. Each verdict is printed as soon as it is known. The exit status is the worst flow's,
/// and is never 0 if flows were shed or events lost: it is then 1 or 3.
#[derive(clap::Args, Clone, Debug)]
#[command(after_help = "Examples:
  sudo lasthop watch port 30080
  sudo lasthop watch --pod shop/client --service shop/web
  sudo lasthop watch -c 1 -w far.hop 'host 192.0.2.10 and tcp port 8080'
  sudo lasthop watch --losses -w losses.hop --rotate 10M")]
pub struct Args {
    /// As for tcpdump: host, net, port, proto, vlan, arp, ether host, less, greater, tcp[tcpflags] and other byte tests
    pub filter: Vec<String>,
    /// Stop after this many flows
    #[arg(short, long, value_name = "FLOWS", value_parser = clap::value_parser!(u64).range(1..))]
    pub count: Option<u64>,
    /// Stop after this long, such as 30s
    #[arg(long, value_name = "TIME", value_parser = super::duration::parse)]
    pub duration: Option<Duration>,
    /// Print and record only the flows that lost a packet, with repeats counted; made for a busy node
    #[arg(long)]
    pub losses: bool,
    /// Record every hop for this many new TCP connections a second. Of the others, record the SYN's hops, the two
    /// ends of each later segment's way, and every hop again after a drop
    #[arg(long, value_name = "CONNECTIONS", conflicts_with = "losses", default_value_t = Detail::DEFAULT_RATE)]
    pub detail_rate: u32,
    /// Observe the rules of a flow's first packet too, and under --losses keep the way of every packet. The node's
    /// other traffic pays for that
    #[arg(long)]
    pub exact: bool,
    /// When -w's FILE.hop has this size, such as 100M, rename it to FILE.1.hop and begin anew
    #[arg(long, value_name = "SIZE", requires = "write", conflicts_with = "tui", value_parser = rotation::parse_size)]
    pub rotate: Option<u64>,
    /// How many full files --rotate keeps
    #[arg(long, value_name = "FILES", requires = "rotate", default_value_t = 9)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=999))]
    pub keep: u16,
    #[command(flatten)]
    pub common: Common,
    #[command(flatten)]
    pub selectors: Selectors,
}

impl Args {
    pub fn job(&self) -> Result<Job> {
        let Self { losses, count, duration, .. } = *self;
        let filter = self.selectors.selection(&self.filter).filter(&self.common.kubernetes(true))?;
        Ok(Job::Watch { filter, losses, count, duration })
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let plan = args.common.plan(args.job()?);
    let (format, mut recording) = (args.common.format(), args.common.prepare()?);
    if let Some(bytes) = args.rotate {
        recording = recording.map(|file| file.rotating(Rotation { bytes, keep: args.keep })).transpose()?;
    }
    let detail = Detail { rate: args.detail_rate, exact: args.exact, ..args.common.detail() };
    let ended = if args.common.tui {
        super::tui::live_with(&plan, detail, format, recording, None)?
    } else {
        live::run_as(&plan, format, recording, Manner { detail, ..args.common.manner() })?
    };
    Ok(ended.status.into())
}
