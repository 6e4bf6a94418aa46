//! What lasthop sees on this kernel.

use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tests::lab::{Lab, Proxy, in_guest, program_is_loaded};
use tests::scenario::hops;
use tests::wait;

use crate::harness::Test;
use crate::{DROP_AT_WEB, cluster, group};

const TRACE: &str = "trace 10.43.0.80:80 --from client";

pub fn all() -> Vec<Test> {
    let doctor = group!("doctor": doctor_names_the_engines_in_use).map(Test::native_only);
    group!("kernels": the_page_says_what_is_seen, plain_loads_are_used_where_there_are_any, no_probe_stays)
        .into_iter()
        .chain(doctor)
        .collect()
}

/// Makes this kernel's row of `docs/kernels.md`, from one flow that meets legacy rules and one through IPVS.
fn the_page_says_what_is_seen() -> Result<()> {
    let lab = Lab::new()?;
    lab.proxy(Proxy::Legacy)?;
    lab.run("web", DROP_AT_WEB)?;
    let end = lab.lasthop(&format!("{TRACE} --json"))?;
    let (report, lost): (Value, _) = (serde_json::from_str(&end.stdout)?, end.only_flow()?);
    assert_eq!(lost["verdict"]["cause"], "rule-drop");
    let legacy = hops(&lost).find(|hop| hop["rule"]["backend"] == "iptables-legacy").context("no legacy rule")?;
    drop(lab);

    let lab = Lab::new()?;
    lab.proxy(if in_guest() { Proxy::Ipvs } else { Proxy::Iptables })?;
    let healthy = lab.lasthop(&format!("{TRACE} --json"))?.only_flow()?;
    assert_eq!(healthy["verdict"]["outcome"], "delivered");
    let seen = |key: &str, value: Value| if hops(&healthy).any(|hop| hop[key] == value) { "yes" } else { "no" };

    let word = |value: &Value| value.as_str().unwrap_or("none").to_owned();
    let release = word(&report["recordings"][0]["kernel"]);
    let series: Vec<&str> = release.split(|letter: char| !letter.is_ascii_digit()).take(2).collect();
    let arm = if cfg!(target_arch = "aarch64") { ", arm64" } else { "" };
    let kernel = format!("| {} {}{arm} |", if in_guest() { "Debian" } else { "Linux" }, series.join("."));
    let cells = [
        word(&report["recordings"][0]["probes"]),
        (if lost["verdict"]["place"]["reason"].is_null() { "no" } else { "yes" }).into(),
        word(&lost["verdict"]["last_rule"]["basis"]),
        word(&legacy["basis"]),
        (if in_guest() { seen("kind", "ipvs".into()) } else { "not tried" }).into(),
        seen("listening", true.into()).into(),
    ];
    let row = format!("{kernel} {} |\n", cells.join(" | "));
    match env::var_os("LASTHOP_FIXTURES") {
        Some(folder) => fs::write(std::path::Path::new(&folder).join("row"), row)?,
        // The page describes the guests. The machine that runs the tests may have any kernel.
        None => {
            assert!(!in_guest() || include_str!("../../../docs/kernels.md").contains(&row), "not on the page: {row}")
        }
    }
    Ok(())
}

/// The probes fall back on a helper without a word, and then cost ten times as much.
fn plain_loads_are_used_where_there_are_any() -> Result<()> {
    let btf = fs::read("/sys/kernel/btf/vmlinux")?;
    let has_them = crate::unfit_kernel::place(&btf, "bpf_rdonly_cast").is_ok();
    let end = Lab::new()?.lasthop("watch port 9 --duration 1ms --verbose")?;
    let way = if has_them { "read by plain loads" } else { "read through a helper" };
    ensure!(end.stderr.contains(&format!("attached the probes, which {way}")), "{end:#?}");
    Ok(())
}

/// Each kernel has its own mix of links, and removes some of them after lasthop has gone.
fn no_probe_stays() -> Result<()> {
    let lab = Lab::new()?;
    let watch = lab.attached("node-a", "watch", "port 9")?;
    let programs = watch.descriptor_numbers("prog_id")?;
    ensure!(!programs.is_empty(), "lasthop holds no program");
    watch.interrupt()?;
    watch.finish()?;
    wait::until("the programs to go", || Ok(!programs.iter().any(|&id| program_is_loaded(id as u32))))
}

fn doctor_names_the_engines_in_use() -> Result<()> {
    let lab = cluster()?;
    lab.run("node-b", "iptables-legacy -A INPUT -j ACCEPT")?;
    let survey: Value = serde_json::from_str(&lab.lasthop("doctor --json")?.success()?)?;
    assert_eq!(survey["can_trace"], true);
    assert_eq!(survey["engines"], serde_json::json!({"iptables-legacy": 1, "iptables-nft": 1}));
    assert!(lab.lasthop("doctor")?.success()?.contains("kfree_skb"));
    Ok(())
}
