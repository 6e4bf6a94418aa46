//! A quick run of the generator of traffic, in kube-proxy's three modes. The one with IPVS also has kprobes.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use tests::lab::{Proxy, in_guest};
use tests::tracer;
use tests::traffic::{self, Batch, Folder, PROXIES};

use crate::harness::Test;

pub fn all() -> Vec<Test> {
    let test = |(seed, (name, proxy))| {
        let test = Test::new(format!("traffic::{name}"), move || verdicts_agree_with_clients(seed, proxy)).alone();
        if proxy == Proxy::Ipvs { test.guest_only() } else { test }
    };
    (1..).zip(PROXIES).filter(|(_, (_, proxy))| *proxy != Proxy::Legacy).map(test).collect()
}

fn verdicts_agree_with_clients(seed: u64, proxy: Proxy) -> Result<()> {
    // A guest cannot write to this machine's files.
    let parent = if in_guest() { tracer::file("") } else { Path::new(env!("CARGO_TARGET_TMPDIR")).into() };
    let folder = Folder(parent.join(format!("traffic-{seed}")));
    traffic::record(Batch { seed, flows: if in_guest() { 30 } else { 100 }, proxy, losses: false }, &folder)?;
    let judgement = traffic::judge(&folder)?;
    ensure!(judgement.passed, "{:?}\n{}", judgement.counts, judgement.details);
    Ok(fs::remove_dir_all(folder.0)?)
}
