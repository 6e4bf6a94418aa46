//! `doctor`'s test of the probes.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tests::lab::{Lab, in_guest};
use tests::tracer;

use crate::group;
use crate::harness::Test;
use crate::unfit_kernel::{OWN_BTF, with_names_exchanged};

pub fn all() -> Vec<Test> {
    // The name makes every guest run it.
    let everywhere = group!("kernels": doctor_passes_and_changes_nothing);
    let modules = group!("doctor": no_module_is_loaded_for_nat).map(Test::guest_only);
    let misread = group!("doctor": a_misread_field_fails_with_a_remedy).map(Test::native_only);
    everywhere.into_iter().chain(modules).chain(misread).collect()
}

fn doctor(lab: &Lab, flags: &str) -> Result<Value> {
    Ok(serde_json::from_str(&lab.lasthop(&format!("doctor --json {flags}"))?.success()?)?)
}

fn not_passed(report: &Value) -> Result<Vec<&Value>> {
    let checks = report["coverage"].as_array().filter(|checks| checks.len() == 8);
    Ok(checks.with_context(|| format!("{report:#}"))?.iter().filter(|check| check["result"] != "passed").collect())
}

fn loaded_modules() -> Vec<String> {
    let list = fs::read_to_string("/proc/modules").unwrap_or_default();
    list.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect()
}

fn doctor_passes_and_changes_nothing() -> Result<()> {
    let lab = Lab::new()?;
    // This loads what iptables-nft needs for NAT.
    lab.run("node-a", "iptables-nft -t nat -A OUTPUT -p udp -j DNAT --to-destination 192.0.2.9")?;
    let state = || -> Result<_> {
        let counters = lab.within("node-a", || fs::read_to_string("/proc/thread-self/net/snmp"))?;
        let udp: Vec<String> = counters.lines().filter(|line| line.starts_with("Udp:")).map(str::to_owned).collect();
        Ok((lab.run("node-a", "nft list ruleset")?, udp, in_guest().then(loaded_modules)))
    };
    let before = state()?;
    let report = doctor(&lab, "")?;
    ensure!(not_passed(&report)?.is_empty(), "{report:#}");
    assert_eq!(state()?, before);
    Ok(())
}

fn no_module_is_loaded_for_nat() -> Result<()> {
    let lab = Lab::new()?;
    lab.outside()?;
    // An earlier test may have loaded the modules for NAT, so they are hidden.
    lab.run("node-a", "mount -t tmpfs empty /sys/module")?;
    for module in loaded_modules().iter().filter(|module| !module.ends_with("_nat")) {
        fs::create_dir(format!("/sys/module/{module}"))?;
    }
    let before = loaded_modules();
    let report = doctor(&lab, "")?;
    let others = not_passed(&report)?;
    ensure!(matches!(others[..], [one] if one["check"] == "conntrack" && one["result"] == "skipped"), "{report:#}");
    assert_eq!(loaded_modules(), before);
    Ok(())
}

/// With this BTF the probes attach and follow packets, but take a device's interrupt for its MTU.
fn a_misread_field_fails_with_a_remedy() -> Result<()> {
    let lab = Lab::new()?;
    fs::write(tracer::file("given"), with_names_exchanged(&fs::read(OWN_BTF)?, "mtu", "irq")?)?;
    let report = doctor(&lab, "--kernel-btf given")?;
    let [failed] = not_passed(&report)?[..] else { anyhow::bail!("not one failure: {report:#}") };
    ensure!(failed["check"] == "devices" && failed["result"] == "failed", "{failed:#}");
    ensure!(report["remedies"].as_array().is_some_and(|all| all.contains(&failed["remedy"])), "{report:#}");
    let text = lab.lasthop("doctor --kernel-btf given")?.success()?;
    ensure!(text.starts_with('?') && text.contains("failed: devices") && text.contains("very build's BTF"), "{text}");
    Ok(())
}
