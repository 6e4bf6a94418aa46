//! The static programs' size, and what `kubectl lasthop` adds to the time that its pods take to start.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tests::kubernetes::cluster::{BUSYBOX, Cluster};
use tests::tracer::file;

use crate::row::{MB, Row, Table, megabytes, time};

const RUNS: usize = 5;

pub fn run(table: &mut Table) -> Result<()> {
    let cluster = Cluster::start()?;
    let size = |name| fs::metadata(file("installed/usr/bin").join(name)).map(|about| about.len());
    let lasthop = size("lasthop")?;
    table.add(Row {
        measure: "The static `lasthop`".into(),
        lasthop: megabytes(lasthop),
        beside: format!("`kubectl-lasthop` {}", megabytes(size("kubectl-lasthop")?)),
        target: Some(("15 MB", lasthop < 15 * MB)),
    });

    for (how, image) in [("from its own image", String::new()), ("copying lasthop in", format!("--image {BUSYBOX}"))] {
        let mut runs: Vec<_> = (0..RUNS).map(|_| trace(&cluster, &image)).collect::<Result<_>>()?;
        runs.sort();
        let (added, start) = runs[RUNS / 2];
        table.add(Row {
            measure: format!("What `kubectl lasthop trace` adds on two nodes, {how}"),
            lasthop: time(added),
            beside: format!("the pods' start {}", time(start)),
            target: Some(("3 s", added.as_secs() < 3)),
        });
    }
    Ok(())
}

/// The parts of a whole healthy trace in which no pod was starting, and in which one was.
fn trace(cluster: &Cluster, image: &str) -> Result<(Duration, Duration)> {
    let began = Instant::now();
    let end = cluster.plugin(&format!("trace svc/shop/web --from shop/client {image}"))?;
    let whole = began.elapsed();
    let last = |step: &str| -> Result<Duration> {
        let line = end.stderr.lines().rfind(|line| line.contains(step)).with_context(|| format!("{end:#?}"))?;
        Ok(Duration::from_secs_f64(line.trim_start().split('s').next().unwrap_or_default().parse()?))
    };
    let start = last("the pod runs")? - last("starting pod")?;
    end.success().map(|_| (whole - start, start))
}
