//! `cargo xtask bench`: one table in Markdown, whose rows come from `tests/src/bin/bench`.

use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::artifacts::Artifacts;
use crate::dist::Profile;
use crate::guest::{self, Guest};
use crate::host::Run;
use crate::kernel::{Kernel, Series};
use crate::{cluster, packages, proxies, root};

/// The benchmark that runs in a guest.
const GUEST_ROWS: &str = "instructions";

#[derive(clap::Args)]
pub struct Args {
    /// Only the benchmarks whose names contain this
    filter: Option<String>,
    /// Leave out this benchmark
    #[arg(long, value_name = "NAME")]
    skip: Vec<String>,
    /// Measure pwru, retis or nettrace too, in the guest
    #[arg(long, value_name = "NAME=PATH", value_parser = peer)]
    peer: Vec<String>,
    /// Measure this binary, and make no release build but of the packages that `kubectl` runs [default: $LASTHOP]
    #[arg(long, value_name = "PATH")]
    lasthop: Option<PathBuf>,
    /// Measure only the guest's rows, in an arm64 guest
    #[arg(long, conflicts_with_all = ["filter", "skip", "peer"])]
    arm64: bool,
    /// Measure only the guest's rows, on this kernel
    #[arg(long, conflicts_with_all = ["filter", "skip", "peer", "arm64"])]
    kernel: Option<Series>,
}

fn peer(text: &str) -> Result<String> {
    let (name, path) = text.split_once('=').context("expected NAME=PATH")?;
    Ok(format!("{name}={}", program(path.as_ref())?.display()))
}

fn program(path: &Path) -> Result<PathBuf> {
    ensure!(fs::metadata(path).is_ok_and(|about| about.is_file()), "{} is not a file", path.display());
    Ok(path::absolute(path)?)
}

/// Returns whether every benchmark ran. A missed target shows in its row.
pub fn run(Args { filter, skip, peer: peers, lasthop, arm64, kernel }: Args) -> Result<bool> {
    let given = lasthop.or(env::var_os("LASTHOP").map(Into::into)).map(|path| program(&path)).transpose()?;
    packages::install(&[packages::LAB, &["tcpdump"]].concat())?;
    if let Some(kernel) = kernel.or(arm64.then_some(Series::Arm6_12)) {
        return on_kernel(kernel, given).map(|()| true);
    }
    let release = if given.is_none() { &["--release", "--bin", "lasthop"][..] } else { &[] };
    let artifacts = Artifacts::build(&[release, &["--bin", "bench"]].concat())?;
    let lasthop = given.as_deref().map_or_else(|| artifacts.program("lasthop"), Ok)?;
    let (bench, variables) = (artifacts.program("bench")?, [("LASTHOP", lasthop.as_os_str())]);

    let list = Command::new(bench).arg("--list").args(&peers).read()?;
    let all = list.lines().filter_map(|line| line.split_once(' '));
    let skip: Vec<&str> = skip.iter().map(String::as_str).collect();
    let wanted = |name: &str| name.contains(filter.as_deref().unwrap_or_default()) && !skip.contains(&name);
    let chosen: Vec<_> = all.clone().filter(|(name, _)| wanted(name)).collect();
    let names: Vec<&str> = all.map(|(name, _)| name).collect();
    let known = !chosen.is_empty() && skip.iter().all(|name| names.contains(name));
    ensure!(known, "no benchmark has such a name; there are {}", names.join(", "));

    println!("| Measure | lasthop | Beside | Target | Holds |\n|---|---|---|---|---|");
    let mut all_ran = true;
    for (name, place) in chosen {
        let arguments: Vec<&str> = [name].into_iter().chain(peers.iter().map(String::as_str)).collect();
        let ran = match place {
            "guest" => in_guest(Series::V6_12, &guest::command(&variables, bench, &arguments)),
            _ if name == "kubectl" => {
                cluster::isolated(lasthop, Profile::Release, bench).and_then(|mut run| run.args(arguments).run())
            }
            _ if name == "busy-proxy" => proxies::from_debian().and_then(|programs| {
                let programs = programs.iter().map(|(name, path)| (*name, path.as_os_str()));
                root::isolated(&programs.chain(variables).collect::<Vec<_>>(), bench).args(arguments).run()
            }),
            _ => root::isolated(&variables, bench).args(arguments).run(),
        };
        if let Err(error) = ran {
            eprintln!("xtask: {error:#}");
            println!("| {name} | failed to run | | | **no** |");
            all_ran = false;
        }
    }
    Ok(all_ran)
}

fn on_kernel(kernel: Series, given: Option<PathBuf>) -> Result<()> {
    let release = if given.is_none() { &["--release", "--bin", "lasthop"][..] } else { &[] };
    let artifacts = Artifacts::build_for(kernel.arch(), &[release, &["--bin", "bench"]].concat())?;
    let lasthop = given.as_deref().map_or_else(|| artifacts.program("lasthop"), Ok)?;
    let variables = [("LASTHOP", lasthop.as_os_str())];
    in_guest(kernel, &guest::command(&variables, artifacts.program("bench")?, &[GUEST_ROWS]))
}

fn in_guest(series: Series, command: &[std::ffi::OsString]) -> Result<()> {
    let mut guest = Guest::new(&Kernel::fetch(series)?, None, None, command)?;
    guest.count_instructions(series.arch());
    // A serial port ends its lines as a terminal does.
    print!("{}", guest.qemu.read()?.replace('\r', ""));
    guest.result()
}
