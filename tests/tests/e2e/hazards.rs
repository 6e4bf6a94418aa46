//! Kernels with a bug that lasthop must not set off. This kernel's BTF is given their shape, by changing names in it.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::Value;
use tests::lab::Lab;
use tests::tracer;

use crate::harness::Test;
use crate::unfit_kernel::{OWN_BTF, place};
use crate::{DROP_AT_WEB, group};

pub fn all() -> Vec<Test> {
    group!("hazards": tracing_stays_off_where_it_can_crash).map(Test::native_only).into()
}

/// The result has no types of nftables' tracing, and nothing that is younger than the fix.
fn tracing_stays_off_where_it_can_crash() -> Result<()> {
    let (lab, mut btf) = (Lab::new()?, fs::read(OWN_BTF)?);
    for name in ["nft_traceinfo", "mm_mt", "gc_int", "pending_update"] {
        if let Ok(start) = place(&btf, name) {
            btf[start] = b'x';
        }
    }
    fs::write(tracer::file("given"), btf)?;
    // The modules' own BTF would give the kernel away.
    lab.run("node-a", "mount -t tmpfs empty /sys/kernel/btf")?;
    lab.run("web", DROP_AT_WEB)?;
    let end = lab.lasthop("trace 10.42.2.10:8080 --from client --json --kernel-btf given --no-kprobes")?;
    let (report, flow): (Value, _) = (serde_json::from_str(&end.stdout)?, end.only_flow()?);
    let (verdict, coverage) = (&flow["verdict"], report["coverage"].to_string());
    ensure!(verdict["cause"] == "rule-drop" && verdict["last_rule"]["basis"] == "inferred", "{verdict:#}");
    ensure!(coverage.contains("can crash") && !coverage.contains("an nftables table in"), "{coverage}");
    Ok(())
}
