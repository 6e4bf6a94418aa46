//! `native`, `vm`, `cable`, `demo` and `fixtures`. Each returns whether it succeeded.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::artifacts::Artifacts;
use crate::guest::{self, Guest};
use crate::host::{self, Run};
use crate::kernel::{Kernel, Series};
use crate::suites::{Suites, cores};
use crate::tally::Tally;
use crate::{packages, root};

pub const E2E: [&str; 4] = ["--bin", "lasthop", "--test", "e2e"];
const DEMO: [&str; 4] = ["--bin", "lasthop", "--bin", "demo"];

/// Builds for a guest's kernel, or else for this machine.
pub fn build(series: Option<Series>, selection: &[&str]) -> Result<Artifacts> {
    Artifacts::build_for(series.map_or(Arch::X86_64, Series::arch), selection)
}

/// The end-to-end tests, on a guest's kernel or else on this machine's.
pub fn e2e(series: Option<Series>, filter: Option<&str>) -> Result<bool> {
    packages::install(packages::LAB)?;
    let artifacts = build(series, &E2E)?;
    let suites = Suites { artifacts: &artifacts, fixtures: None };
    let mut tally = Tally::default();
    match series {
        None => tally.suite("e2e on this kernel", |tally| suites.native(tally, artifacts.e2e()?, filter.as_slice())),
        Some(series) => tally.suite(&format!("e2e on Linux {}", series.version()), |tally| {
            suites.guests(tally, series, if filter.is_some() { 1 } else { cores() }, filter.as_slice())
        }),
    }
    Ok(tally.conclude())
}

pub fn cable(series: Series) -> Result<bool> {
    let artifacts = build(Some(series), &E2E)?;
    let mut tally = Tally::default();
    tally.suite("two guests on a cable", |tally| Suites { artifacts: &artifacts, fixtures: None }.cable(tally, series));
    Ok(tally.conclude())
}

/// With no name, lists the scenarios.
pub fn demo(name: Option<&str>, series: Option<Series>, flags: &[&str]) -> Result<bool> {
    let artifacts = Artifacts::build(&DEMO)?;
    let demo = artifacts.program("demo")?;
    let list = Command::new(demo).read()?;
    let Some(name) = name else {
        print!("{list}");
        return Ok(true);
    };
    let place = list.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.split_whitespace().next());
    let place = place.with_context(|| format!("no scenario is called {name:?}; see `cargo xtask demo --list`"))?;

    packages::install(packages::LAB)?;
    let variables = [("LASTHOP", artifacts.program("lasthop")?.as_os_str())];
    let arguments = [&[name], flags].concat();
    let Some(series) = series.or((place == "guest").then_some(Series::V6_12)) else {
        return Ok(root::isolated(&variables, demo).args(arguments).status()?.success());
    };
    let artifacts = build(Some(series), &DEMO)?;
    let variables = [("LASTHOP", artifacts.program("lasthop")?.as_os_str())];
    let command = guest::command(&variables, artifacts.program("demo")?, &arguments);
    let mut guest = Guest::new(&Kernel::fetch(series)?, None, None, &command)?;
    guest.qemu.run()?;
    guest.result().map(|()| true)
}

/// Records each scenario on the kernel of `series`. With none, it takes this machine's kernel if the scenario can run
/// there, and else a guest. Only right answers are kept.
pub fn fixtures(filter: Option<&str>, series: Option<Series>) -> Result<bool> {
    packages::install(packages::LAB)?;
    let artifacts = build(series, &E2E)?;
    let recorded = host::scratch()?;
    let suites = Suites { artifacts: &artifacts, fixtures: Some(recorded.path()) };
    let filter = format!("scenario::{}", filter.unwrap_or_default().replace(',', ",scenario::"));
    let mut tally = Tally::default();
    if let Some(series) = series {
        let name = format!("on Linux {}", series.version());
        tally.suite(&name, |tally| suites.guests(tally, series, cores(), &[&filter]));
    } else {
        tally.suite("on this kernel", |tally| suites.native(tally, artifacts.e2e()?, &[&filter]));
        tally.suite("on Linux 6.12", |tally| suites.guest_only(tally, Series::V6_12, &[&filter]));
    }

    let folder = host::workspace().join("tests/fixtures").join(series.map_or("", Series::version));
    fs::create_dir_all(&folder)?;
    for entry in fs::read_dir(recorded.path())? {
        let entry = entry?;
        fs::write(folder.join(entry.file_name()), fs::read(entry.path())?)?;
    }
    Ok(tally.conclude())
}
