//! A trace as a test: against an expectation, or against a good run.

use std::fs;

use anyhow::Result;
use tests::tracer;

use crate::harness::Test;
use crate::{cluster, group};

const TRACE: &str = "trace 10.43.0.80:80 --from client";

pub fn all() -> Vec<Test> {
    group!("regression": diff_names_only_the_added_rule, expect_sets_the_status).map(Test::native_only).into()
}

fn diff_names_only_the_added_rule() -> Result<()> {
    cluster()?.lasthop(&format!("{TRACE} -w good.hop"))?.success()?;
    let good = fs::read(tracer::file("good.hop"))?;

    let lab = cluster()?;
    fs::write(tracer::file("good.hop"), good)?;
    lab.lasthop(&format!("{TRACE} -w again.hop"))?.success()?;
    lab.lasthop("diff good.hop again.hop")?.success()?;

    lab.run("node-b", "iptables-nft -A FORWARD -p tcp -m comment --comment added-today -j DROP")?;
    let live = lab.lasthop(&format!("{TRACE} -w bad.hop --against good.hop"))?.expect_status(1)?;
    let later = lab.lasthop("diff good.hop bad.hop")?.expect_status(1)?;
    assert!(later.contains("added-today"), "{later}");
    assert!(live.contains("added-today"), "{live}");
    Ok(())
}

fn expect_sets_the_status() -> Result<()> {
    let lab = cluster()?;
    lab.lasthop("trace 10.43.0.83:80 --from client --expect outcome=rejected --expect cause=no-endpoints")?
        .success()?;
    lab.lasthop(&format!("{TRACE} --expect backend=10.42.1.11:8080"))?.expect_status(1).map(drop)
}
