//! `test`, `native`, `vm`, `cable`, `demo` and `fixtures`. Each returns whether it succeeded.

use std::process::Command;
use std::{fs, thread};

use anyhow::{Context, Result};

use crate::artifacts::Artifacts;
use crate::guest::{self, Guest};
use crate::host::{self, Run, cargo};
use crate::kernel::{Kernel, Series};
use crate::suites::Suites;
use crate::tally::Tally;
use crate::toolchain::Rustc;
use crate::{cluster, ebpf, kubernetes, root};

const E2E: [&str; 4] = ["--bin", "lasthop", "--test", "e2e"];
/// A trace takes a guest ten seconds. So of the tests that also run natively, `test` repeats only these with kprobes.
const WITH_KPROBES: &str = "scenario::cluster-ip scenario::node-port scenario::stale-hostport scenario::no-endpoints \
    scenario::forward-policy scenario::reply-dropped scenario::tunnel-port-closed scenario::silent-outside-host \
    scenario::no-listener scenario::legacy-drop scenario::nftables scenario::ipv6-drop scenario::udp scenario::bulk \
    watch::node_port_from_outside busy_node::read_only_adds_no_table busy_node::kill_leaves_nothing";
const EVERY_HOST_PACKAGE: [&str; 3] = ["--workspace", "--exclude", "tracer-ebpf"];

pub fn test() -> Result<bool> {
    root::install(&[root::LAB_PACKAGES, root::GUEST_PACKAGES, root::ORACLE_PACKAGES].concat())?;
    root::check()?;
    let mut tally = Tally::default();
    lint(&mut tally)?;
    tally.suite("unit tests", |tally| {
        tally.watch(cargo().args(["test", "--no-fail-fast", "--exclude", "tests"]).args(EVERY_HOST_PACKAGE))
    });

    match Artifacts::build(&["--bins", "--tests"]) {
        Err(error) => tally.check("building the root tests", || Err(error)),
        Ok(artifacts) => {
            let suites = Suites { artifacts: &artifacts, fixtures: None };
            for test in artifacts.root_tests().filter(|test| ![kubernetes::TEST, cluster::TEST].contains(&&*test.name))
            {
                tally.suite(&format!("{} on this kernel", test.name), |tally| suites.native(tally, &test.path, &[]));
            }
            kubernetes::suite(&mut tally, &artifacts);
            cluster::suite(&mut tally, &artifacts, None);
            tally.suite("e2e on Linux 6.12", |tally| {
                suites.guests(tally, Series::V6_12, cores(), Some(WITH_KPROBES), &[])
            });
            tally.suite("two guests on a cable", |tally| suites.cable(tally, Series::V6_12));
            for series in [Series::V5_10, Series::V6_1, Series::V7_3] {
                let name = format!("two traces on Linux {}", series.version());
                tally.suite(&name, |tally| suites.guests(tally, series, 1, None, &["kernels::"]));
            }
            // Without module BTF, a policy is read in a way of its own.
            tally.suite("a DROP policy on Linux 5.10", |tally| {
                suites.guests(tally, Series::V5_10, 1, None, &["scenario::forward-policy"])
            });
        }
    }
    Ok(tally.conclude())
}

fn lint(tally: &mut Tally) -> Result<()> {
    tally.check("rustfmt", || cargo().args(["fmt", "--all", "--check"]).run());
    tally.check("cargo check", || cargo().arg("check").run());
    tally.check("clippy", || {
        cargo().args(["clippy", "--all-targets"]).args(EVERY_HOST_PACKAGE).args(["--", "-D", "warnings"]).run()
    });
    tally.check("clippy on the probes", ebpf::clippy);
    match ebpf::committed_compiler() {
        Ok(release) if release != Rustc::find()?.release => {
            tally.skip("the committed probes", &format!("only Rust {release} builds the same bytes"));
        }
        _ => tally.check("the committed probes", ebpf::check),
    }
    Ok(())
}

/// The end-to-end tests, on a guest's kernel or else on this machine's.
pub fn e2e(series: Option<Series>, filter: Option<&str>) -> Result<bool> {
    root::install(root::LAB_PACKAGES)?;
    let artifacts = Artifacts::build(&E2E)?;
    let suites = Suites { artifacts: &artifacts, fixtures: None };
    let mut tally = Tally::default();
    match series {
        None => tally.suite("e2e on this kernel", |tally| suites.native(tally, artifacts.e2e()?, filter.as_slice())),
        Some(series) => tally.suite(&format!("e2e on Linux {}", series.version()), |tally| {
            suites.guests(tally, series, if filter.is_some() { 1 } else { cores() }, None, filter.as_slice())
        }),
    }
    Ok(tally.conclude())
}

pub fn cable(series: Series) -> Result<bool> {
    let artifacts = Artifacts::build(&E2E)?;
    let mut tally = Tally::default();
    tally.suite("two guests on a cable", |tally| Suites { artifacts: &artifacts, fixtures: None }.cable(tally, series));
    Ok(tally.conclude())
}

/// With no name, lists the scenarios.
pub fn demo(name: Option<&str>, series: Option<Series>, flags: &[&str]) -> Result<bool> {
    let artifacts = Artifacts::build(&["--bin", "lasthop", "--bin", "demo"])?;
    let demo = artifacts.program("demo")?;
    let list = Command::new(demo).read()?;
    let Some(name) = name else {
        print!("{list}");
        return Ok(true);
    };
    let place = list.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.split_whitespace().next());
    let place = place.with_context(|| format!("no scenario is called {name:?}; see `cargo xtask demo --list`"))?;

    root::install(root::LAB_PACKAGES)?;
    let variables = [("LASTHOP", artifacts.program("lasthop")?.as_os_str())];
    let arguments = [&[name], flags].concat();
    let Some(series) = series.or((place == "guest").then_some(Series::V6_12)) else {
        return Ok(root::isolated(&variables, demo).args(arguments).status()?.success());
    };
    let command = guest::command(&variables, demo, &arguments);
    let mut guest = Guest::new(&Kernel::fetch(series)?, None, None, &command)?;
    guest.qemu.run()?;
    guest.result().map(|()| true)
}

/// Records each scenario on this kernel if it can run here, else in a guest. Only right answers are kept.
pub fn fixtures(filter: Option<&str>) -> Result<bool> {
    root::install(root::LAB_PACKAGES)?;
    let artifacts = Artifacts::build(&E2E)?;
    let recorded = host::scratch()?;
    let suites = Suites { artifacts: &artifacts, fixtures: Some(recorded.path()) };
    let filter = format!("scenario::{}", filter.unwrap_or_default().replace(',', ",scenario::"));
    let mut tally = Tally::default();
    tally.suite("on this kernel", |tally| suites.native(tally, artifacts.e2e()?, &[&filter]));
    tally.suite("on Linux 6.12", |tally| suites.guests(tally, Series::V6_12, cores(), None, &[&filter]));

    let folder = host::workspace().join("tests/fixtures");
    fs::create_dir_all(&folder)?;
    for entry in fs::read_dir(recorded.path())? {
        let entry = entry?;
        fs::write(folder.join(entry.file_name()), fs::read(entry.path())?)?;
    }
    Ok(tally.conclude())
}

/// How many guests to run side by side: each takes a core, and 2 GB.
fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from).min(4)
}
