//! Many namespaces under a hard limit on open files.

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde_json::Value;
use tests::lab::{Finished, Lab, program_is_loaded};
use tests::scenario::Expect::*;
use tests::scenario::judge;
use tests::{tracer, wait};

use crate::harness::Test;
use crate::{DROP_AT_WEB, cluster, group};

pub fn all() -> Vec<Test> {
    group!("descriptors": a_low_limit_costs_only_detail, pinned_links_go_with_lasthop).map(Test::native_only).into()
}

fn trace_with_limit(lab: &Lab, limit: u32) -> Result<Finished> {
    let lasthop = tracer::binary()?;
    let trace = format!("{} trace --no-kprobes --json --from client 10.43.0.80:80", lasthop.display());
    lab.start("node-a", &format!("prlimit --nofile={limit}:{limit} {trace}"))?.finish()
}

fn blind(end: &Finished) -> Result<String> {
    Ok(serde_json::from_str::<Value>(&end.stdout)?["coverage"]["blind"].to_string())
}

fn a_low_limit_costs_only_detail() -> Result<()> {
    let lab = cluster()?;
    // Rules in a namespace are what costs most descriptors.
    let pods: Vec<String> = (0..60).map(|number| format!("pod{number}")).collect();
    lab.add_namespaces(&pods.iter().map(String::as_str).collect::<Vec<_>>())?;
    pods.iter().try_for_each(|pod| lab.run(pod, "nft add table ip idle").map(drop))?;
    lab.run("web", DROP_AT_WEB)?;
    let dropped = [Cause("rule-drop"), DecidingRule("web*INPUT 1 "), Via("KUBE-SERVICES")];

    let end = trace_with_limit(&lab, 1024)?;
    judge(&lab, &end.only_flow()?, &[&dropped[..], &[DecidingRule("observed")]].concat())?;
    ensure!(!blind(&end)?.contains("open files"), "{}", blind(&end)?);

    for limit in [256, 144] {
        let end = trace_with_limit(&lab, limit)?;
        judge(&lab, &end.only_flow()?, &dropped)?;
        ensure!(blind(&end)?.contains(&format!("limit of {limit} open files")), "{}", blind(&end)?);
    }

    // Too few for the probes themselves.
    for limit in [24, 64, 100] {
        let end = trace_with_limit(&lab, limit)?;
        let names_the_limit = end.stderr.contains("ulimit -n") && !end.stderr.contains("lockdown");
        ensure!(end.status == Some(2) && names_the_limit, "{end:#?}");
    }
    Ok(())
}

/// A link keeps its program loaded, so once the programs are gone, the links are too.
fn pinned_links_go_with_lasthop() -> Result<()> {
    let lab = cluster()?;
    let watch = format!("{} watch --no-kprobes --ready-file ready port 7", tracer::binary()?.display());
    let mut lasthop = lab.start("node-a", &format!("prlimit --nofile=256:256 {watch}"))?;
    lasthop.until("the ready file", |_| Ok(tracer::file("ready").exists()))?;
    ensure!(lasthop.descriptor_numbers("link_id")?.len() < 20, "the hooks' links are not pinned");
    let programs = lasthop.descriptor_numbers("prog_id")?;
    ensure!(!programs.is_empty(), "lasthop holds no program");
    lasthop.signal(Signal::KILL)?;
    lasthop.finish()?;
    ensure!(!lab.run("node-a", "nft list tables")?.contains("lasthop"), "the trace table is left");
    wait::until("the programs to go", || Ok(!programs.iter().any(|&id| program_is_loaded(id as u32))))
}
