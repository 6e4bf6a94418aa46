//! `lasthop sweep`

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use lasthop_analysis::expect::Expectation;
use lasthop_analysis::report::SCHEMA;
use lasthop_model::Purpose;
use lasthop_node::session::tries::{self, Batch, Planned};
use lasthop_view::{safe, words};
use serde_json::{Value, json};

use super::junit::JunitFile;
use super::live::Common;
use super::many::{self, DEFAULT_RATE, Tests};
use super::output::{self, Printer};
use super::typed;

/// Try every port and backend of every Service that this node knows, and say what is broken
///
/// Needs root. It makes TCP handshakes and sends one datagram to each UDP port, and says first how many. Failures are
/// grouped by their cause. A UDP port that stays silent is not counted as one. The exit status is that of trace, but
/// 1 also if a name server does not answer rightly, and 3 if the sweep was stopped before anything failed.
#[derive(clap::Args, Clone, Debug)]
#[command(after_help = "Examples:
  sudo lasthop sweep
  sudo lasthop sweep --from shop/client -n shop --dry-run
  sudo lasthop sweep --rate 50 -w sweep.hop --junit sweep.xml")]
pub struct Args {
    /// Start in this network namespace: a pod as NAMESPACE/NAME, deploy/NAME, a container's id, a pid, or a namespace's name or path
    #[arg(long, value_name = "SOURCE")]
    pub from: Option<String>,
    /// Only the Services of this Kubernetes namespace
    #[arg(short, long, value_name = "NAME", value_parser = typed::namespace)]
    pub namespace: Option<String>,
    /// List the tries, and send nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Begin at most this many tries a second
    #[arg(long, value_name = "TRIES", default_value_t = DEFAULT_RATE, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub rate: u32,
    /// What must hold of each try, as for check; the exit status is then 0 if all holds, and 1 if not
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',')]
    pub expect: Vec<Expectation>,
    /// Also write the results as JUnit XML, with a case for each try
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    #[command(flatten)]
    pub common: Common,
}

/// The full screen holds every flow with its hops.
const MOST_ON_SCREEN: usize = 2000;

pub fn run(args: Args) -> Result<ExitCode> {
    let Args { from, namespace, dry_run, rate, expect, junit, common } = args;
    let junit = junit.map(|path| JunitFile::prepare(&path, common.write.as_deref())).transpose()?;
    let from = from.map(|from| typed::source_in(&from, namespace.as_deref()));
    let sweep = tries::sweep(from.as_deref(), namespace.as_deref(), &common.kubernetes(false))?;
    if let Some(trouble) = &sweep.api_trouble {
        output::warn(&format!("Services that have no rule on this node are not tried: {trouble}"));
    }
    ensure!(!sweep.tries.is_empty(), "these Services have only SCTP ports, which lasthop does not speak");
    let batch = Batch { tries: sweep.tries, from, rate, is_sweep: true };
    let announcement = announcement(&batch, sweep.sctp_ports);
    if dry_run {
        return list(&batch, &announcement, &common).map(|()| ExitCode::SUCCESS);
    }
    ensure!(
        !common.tui || batch.tries.len() <= MOST_ON_SCREEN,
        "--tui takes {MOST_ON_SCREEN} tries at most; narrow with -n"
    );
    output::warn(&announcement);
    let expectations = vec![expect; batch.tries.len()];
    many::run(batch, &common, Tests { expectations, repeat: 1, junit, must_succeed: true })
}

/// `12 tries from shop/client: 5 ports of 4 Services, 7 backends; at most 500 a second`
fn announcement(batch: &Batch, sctp_ports: usize) -> String {
    let of = |purpose: Purpose| batch.tries.iter().filter(move |planned| planned.purpose == purpose);
    let services: BTreeSet<&str> =
        of(Purpose::Service).map(|one| one.service.as_deref().unwrap_or(one.target.host())).collect();
    let count = |purpose: Purpose, noun: &str| words::count(of(purpose).count() as u64, noun);
    let dns = of(Purpose::Dns).next().map(|_| format!(", {}", count(Purpose::Dns, "name server"))).unwrap_or_default();
    let left_out = (sctp_ports > 0).then(|| format!("; {} left out", words::count(sctp_ports as u64, "SCTP port")));
    format!(
        "{} from {}: {} of {}, {}{dns}; at most {} a second{}",
        lasthop_view::tries::count(batch.tries.len()),
        batch.from.as_deref().unwrap_or("this node"),
        count(Purpose::Service, "port"),
        words::count(services.len() as u64, "Service"),
        count(Purpose::Backend, "backend"),
        batch.rate,
        left_out.unwrap_or_default()
    )
}

fn list(batch: &Batch, announcement: &str, common: &Common) -> Result<()> {
    let mut printer = Printer::whole(common.format());
    if common.format().is_json() {
        let entry =
            |one: &Planned| json!({"target": one.target.to_string(), "service": one.service, "purpose": one.purpose});
        return printer
            .json(&json!({"schema": SCHEMA, "tries": batch.tries.iter().map(entry).collect::<Vec<Value>>()}));
    }
    let lines: String =
        batch.tries.iter().map(|planned| format!("  {}\n", safe::text(&many::name(planned, batch)))).collect();
    printer.text(&format!("Would make {}\n{lines}", safe::text(announcement)))
}
