//! `cargo xtask traffic`: deals generated flows out to batches, has `tests/src/bin/traffic.rs` record and judge each,
//! and adds up their grades.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::artifacts::Artifacts;
use crate::guest::{self, Guest};
use crate::host::{self, Run};
use crate::kernel::{Kernel, Series};
use crate::suites::cores;
use crate::{packages, root};

/// A batch has its own lab, so ports, conntrack's table and a guest's memory never run out.
const MAX_BATCH: u64 = 5000;
/// The last needs a guest.
const PROXIES: [&str; 4] = ["iptables", "nftables", "legacy", "ipvs"];

#[derive(clap::Args)]
pub struct Args {
    /// How many flows to generate
    #[arg(long, default_value_t = 3000, value_parser = clap::value_parser!(u64).range(1..=100_000_000))]
    flows: u64,
    /// The first batch's seed; each further batch takes the next number
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Run in guests on this Debian kernel, which has kprobes and IPVS
    #[arg(long)]
    kernel: Option<Series>,
    /// Only these modes of kube-proxy [default: all that the kernel has]
    #[arg(long, value_delimiter = ',', value_parser = PROXIES)]
    proxy: Vec<String>,
    /// Test `watch --losses`
    #[arg(long)]
    losses: bool,
    /// Test this program, and make no release build
    #[arg(long, value_name = "PATH")]
    lasthop: Option<PathBuf>,
}

struct Batch<'a> {
    seed: u64,
    flows: u64,
    proxy: &'a str,
}

struct Runner<'a> {
    traffic: &'a Path,
    lasthop: &'a Path,
    kernel: Option<Kernel>,
    losses: bool,
    /// A watch sees every lab on its kernel, so this machine's kernel records one batch at a time.
    this_kernel: Mutex<()>,
    /// How many flows got each grade.
    counts: Mutex<BTreeMap<String, u64>>,
}

/// Returns whether every batch ran, and no verdict was wrong.
pub fn run(Args { flows, seed, kernel, proxy, losses, lasthop }: Args) -> Result<bool> {
    let available = if kernel.is_some() { &PROXIES[..] } else { &PROXIES[..3] };
    let proxies: Vec<&str> =
        if proxy.is_empty() { available.into() } else { proxy.iter().map(|name| &**name).collect() };
    ensure!(proxies.iter().all(|name| available.contains(name)), "IPVS needs a guest; add --kernel 6.12");
    let given = lasthop.map(|path| fs::canonicalize(&path).with_context(|| format!("cannot find {}", path.display())));
    let given = given.transpose()?;

    packages::install(packages::LAB)?;
    let release = if given.is_none() { &["--release", "--bin", "lasthop"][..] } else { &[] };
    let artifacts = Artifacts::build(&[release, &["--bin", "traffic"]].concat())?;
    let runner = Runner {
        traffic: artifacts.program("traffic")?,
        lasthop: given.as_deref().map_or_else(|| artifacts.program("lasthop"), Ok)?,
        kernel: kernel.map(Kernel::fetch).transpose()?,
        losses,
        this_kernel: Mutex::default(),
        counts: Mutex::default(),
    };

    let (began, batches) = (Instant::now(), Mutex::new(batches(flows, seed, &proxies).into_iter()));
    let next = || batches.lock().expect("taking a batch cannot panic").next();
    let work = || std::iter::from_fn(next).filter(|batch| !runner.passes(batch)).count();
    let failed: usize = thread::scope(|scope| {
        let workers: Vec<_> = (0..cores()).map(|_| scope.spawn(work)).collect();
        workers.into_iter().map(|worker| worker.join().expect("a batch does not panic")).sum()
    });
    println!();
    runner.counts.lock().expect("adding cannot panic").iter().for_each(|(grade, count)| println!("{count:8} {grade}"));
    println!("{flows} flows in {} s; {failed} batches failed", began.elapsed().as_secs());
    Ok(failed == 0)
}

/// Each mode gets as many batches as the others, and all are of about one size.
fn batches<'a>(flows: u64, seed: u64, proxies: &[&'a str]) -> Vec<Batch<'a>> {
    let count = flows.div_ceil(MAX_BATCH).next_multiple_of(proxies.len() as u64).min(flows);
    let batch = |(index, &proxy)| Batch { seed: seed.wrapping_add(index), flows: (flows + index) / count, proxy };
    (0..count).zip(proxies.iter().cycle()).map(batch).collect()
}

impl Runner<'_> {
    fn passes(&self, batch: &Batch<'_>) -> bool {
        let (Batch { seed, flows, proxy }, began) = (batch, Instant::now());
        let place = if self.kernel.is_some() { "guest" } else { "native" };
        let folder = host::workspace().join(format!("target/traffic/{place}-{proxy}-{seed}"));
        let result = self.record(batch, &folder).and_then(|()| self.judge(&folder));
        let ending = result.as_ref().map_or_else(|error| format!("FAILED: {error:#}"), |()| "ok".into());
        println!("seed {seed}, {flows} flows, {proxy}, {} s ... {ending}", began.elapsed().as_secs());
        result.is_ok()
    }

    fn record(&self, batch: &Batch<'_>, folder: &Path) -> Result<()> {
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        fs::create_dir_all(folder)?;
        let (seed, flows) = (batch.seed.to_string(), batch.flows.to_string());
        let arguments = [&[&*seed, &*flows, batch.proxy][..], if self.losses { &["--losses"] } else { &[] }].concat();
        let variables = [("LASTHOP", self.lasthop.as_os_str())];
        let Some(kernel) = &self.kernel else {
            let _alone = self.this_kernel.lock();
            return root::isolated(&variables, self.traffic).arg("record").arg(folder).args(arguments).run();
        };
        let command = guest::command(&variables, self.traffic, &[&["record", guest::SHARED], &arguments[..]].concat());
        let mut guest = Guest::new(kernel, None, Some(folder), &command)?;
        guest.qemu.run()?;
        guest.result()
    }

    /// Runs on this machine, which is many times faster than a guest. Only a batch with nothing to show is deleted.
    fn judge(&self, folder: &Path) -> Result<()> {
        let mut judge = Command::new(self.traffic);
        let output = judge.arg("judge").arg(folder).env("LASTHOP", self.lasthop).stdin(Stdio::null()).output()?;
        eprint!("{}", String::from_utf8_lossy(&output.stderr));
        let mut counts = self.counts.lock().expect("adding cannot panic");
        for line in String::from_utf8_lossy(&output.stdout).lines() {
            let (count, grade) = line.split_once(' ').context("a line without a count")?;
            *counts.entry(grade.into()).or_default() += count.parse::<u64>()?;
        }
        ensure!(output.status.success(), "see {}", folder.display());
        if output.stderr.is_empty() {
            fs::remove_dir_all(folder)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_add_up_and_are_never_too_large() {
        for flows in [1, 2, 4, 15_000, 15_001, 100_000] {
            let batches = batches(flows, 1, &PROXIES[..3]);
            assert_eq!(batches.iter().map(|batch| batch.flows).sum::<u64>(), flows);
            assert!(batches.iter().all(|batch| (1..=MAX_BATCH).contains(&batch.flows)));
        }
    }
}
