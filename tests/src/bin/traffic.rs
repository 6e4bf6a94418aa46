//! The two steps of `cargo xtask traffic`, for one batch. Only `record` needs root.

use std::env;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use tests::traffic::{self, Batch, Folder, PROXIES};

const USAGE: &str = "usage: traffic record FOLDER SEED FLOWS PROXY [--losses] | traffic judge FOLDER";

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    perform(&arguments.iter().map(String::as_str).collect::<Vec<_>>()).unwrap_or_else(|error| {
        eprintln!("traffic: {error:#}");
        ExitCode::from(2)
    })
}

fn perform(arguments: &[&str]) -> Result<ExitCode> {
    match *arguments {
        ["record", folder, seed, flows, proxy, ref flags @ ..] if matches!(flags, [] | ["--losses"]) => {
            let (_, proxy) = PROXIES.into_iter().find(|&(name, _)| name == proxy).context("no such proxy mode")?;
            let (seed, flows) = (seed.parse().context("SEED")?, flows.parse().context("FLOWS")?);
            let took =
                traffic::record(Batch { seed, flows, proxy, losses: !flags.is_empty() }, &Folder(folder.into()))?;
            println!("seed {seed}: the clients took {took:.1?}");
            Ok(ExitCode::SUCCESS)
        }
        ["judge", folder] => {
            let judgement = traffic::judge(&Folder(folder.into()))?;
            eprint!("{}", judgement.details);
            // xtask adds these lines up.
            judgement.counts.iter().for_each(|(grade, count)| println!("{count} {grade}"));
            Ok(if judgement.passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
        }
        _ => bail!(USAGE),
    }
}
