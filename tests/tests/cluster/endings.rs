//! However the plugin ends, its pods go. After each test, `Cluster::is_clean` holds that.

use anyhow::{Result, ensure};
use rustix::process::Signal;
use tests::kubernetes::cluster::Cluster;
use tests::kubernetes::user::{TRACE_WEB, slowly};
use tests::wait;

use crate::judge::has;

pub fn interrupted(cluster: &Cluster) -> Result<()> {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        let mut trace = cluster.begin(&format!("kubectl-lasthop {TRACE_WEB}"), "")?;
        trace.until("a pod is asked for", |trace| Ok(trace.stderr()?.contains("starting pod")))?;
        if signal == Signal::INT {
            cluster.until("pods -o name", "lasthop-node-a")?;
        }
        trace.signal(signal)?;
        let end = trace.finish()?;
        ensure!(end.status.is_some(), "{end:#?}");
        cluster.is_clean()?;
    }
    Ok(())
}

pub fn killed(cluster: &Cluster) -> Result<()> {
    let watch = cluster.watch("port 9 --deadline 10s")?;
    ensure!(cluster.tracers()?.len() == 2);
    watch.signal(Signal::KILL)?;
    wait::until("the end of both lasthops", || Ok(cluster.tracers()?.is_empty()))?;
    wait::until("the pods' deadline", || {
        let phases = slowly(|| cluster.kubectl("get pods -o jsonpath={..phase}"))?;
        Ok(phases.split(' ').filter(|phase| ["Succeeded", "Failed"].contains(phase)).count() == 2)
    })?;
    // The next run removes what is left of them.
    has(&cluster.plugin("watch port 9 --duration 1ms")?.success()?, &["No flow to report on any of 2 nodes"])
}
