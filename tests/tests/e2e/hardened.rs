//! Kernels that hide their addresses, or have their function tracer off. Both settings hold for a whole guest.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tests::lab::Lab;
use tests::scenario::hops;

use crate::harness::Test;
use crate::{DROP_AT_WEB, group};

pub fn all() -> Vec<Test> {
    group!("hardened": hidden_addresses_keep_the_cause, rules_are_named_without_ftrace).map(Test::guest_only).into()
}

/// A setting under `kernel.`, which gets its old value back on drop.
struct Setting {
    path: String,
    before: String,
}

impl Setting {
    fn change(lab: &Lab, name: &str, value: &str) -> Result<Self> {
        lab.outside()?;
        let path = format!("/proc/sys/kernel/{name}");
        let before = fs::read_to_string(&path)?;
        fs::write(&path, value)?;
        Ok(Self { path, before })
    }

    fn value(&self) -> Result<String> {
        Ok(fs::read_to_string(&self.path)?.trim().to_owned())
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        if let Err(error) = fs::write(&self.path, &self.before) {
            eprintln!("cannot restore {}: {error}", self.path);
        }
    }
}

/// No kernel gives a reason for this drop, so only the function's name tells it.
fn hidden_addresses_keep_the_cause() -> Result<()> {
    let lab = Lab::new()?;
    lab.run("node-b", "ethtool -K eth0 tx off tso off gso off")?;
    lab.run("web", "ethtool -K eth0 tso off gso off")?;
    lab.ip("fabric", "link set to-node-a mtu 1300")?;
    let hidden = Setting::change(&lab, "kptr_restrict", "2")?;
    let flow = lab.lasthop("trace http://10.42.2.10:8080/big --from client --json")?.only_flow()?;
    ensure!(flow["verdict"]["cause"] == "mtu", "{:#}", flow["verdict"]);
    assert_eq!(hidden.value()?, "2");
    Ok(())
}

fn rules_are_named_without_ftrace() -> Result<()> {
    let lab = Lab::new()?;
    lab.run("web", DROP_AT_WEB)?;
    lab.run("node-b", "iptables-legacy -A FORWARD -p tcp --dport 8080 -j ACCEPT")?;
    let off =
        Setting::change(&lab, "ftrace_enabled", "0").context("this kernel's function tracer cannot be turned off")?;
    let end = lab.lasthop("trace 10.42.2.10:8080 --from client --json")?;
    let (report, flow): (Value, _) = (serde_json::from_str(&end.stdout)?, end.only_flow()?);
    let verdict = &flow["verdict"];
    ensure!(verdict["cause"] == "rule-drop" && verdict["last_rule"]["basis"] == "observed", "{verdict:#}");

    let legacy = hops(&flow).find(|hop| hop["rule"]["backend"] == "iptables-legacy");
    let is_admitted = report["coverage"].to_string().contains("ftrace_enabled is 0: legacy iptables rules");
    let basis = if is_admitted { "inferred" } else { "observed" };
    ensure!(legacy.is_some_and(|hop| hop["basis"] == basis), "no {basis} legacy rule: {report:#}");
    assert_eq!(off.value()?, "0");
    Ok(())
}
