//! The node's processes.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::inventory::namespaces::path_of_process;
use crate::inventory::sees_every_process;
use lasthop_analysis::owners::kube_proxy;
use lasthop_model::{NetnsId, ProxyMode, ProxyProcess};

const STAND_INS: [&str; 8] =
    ["k3s", "k3s-server", "k3s-agent", "kubelite", "cilium-agent", "kube-router", "ovnkube", "antrea-agent"];

pub fn all() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn namespace_of(pid: u32) -> Option<NetnsId> {
    Some(NetnsId(fs::metadata(path_of_process(pid)).ok()?.ino() as u32))
}

pub fn name(pid: u32) -> Option<String> {
    Some(fs::read_to_string(format!("/proc/{pid}/comm")).ok()?.trim_end().to_owned())
}

/// The processes below lasthop, at most `limit` of them.
pub fn descendants(limit: usize) -> Vec<u32> {
    let children = |process: &str| -> Vec<u32> {
        let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
        let lists: String = threads.filter_map(|task| fs::read_to_string(task.path().join("children")).ok()).collect();
        lists.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()
    };
    // These numbers are those of the PID namespace that /proc shows, which need not be lasthop's.
    let mut found = children("self");
    let mut next = 0;
    while let Some(pid) = found.get(next).filter(|_| found.len() < limit) {
        found.extend(children(&pid.to_string()));
        next += 1;
    }
    found.truncate(limit);
    found
}

pub fn proxy_in(namespace: NetnsId) -> ProxyProcess {
    let mut stand_in = None;
    for (pid, program) in all().filter_map(|pid| Some((pid, name(pid)?))) {
        let is_here = || namespace_of(pid) == Some(namespace);
        if program == kube_proxy::PROGRAM && is_here() {
            let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            return ProxyProcess::Running { pid, mode: mode_on(&line) };
        }
        if STAND_INS.contains(&program.as_str()) && is_here() {
            stand_in.get_or_insert(ProxyProcess::StandIn { pid, program });
        }
    }
    stand_in.unwrap_or(ProxyProcess::Absent { everywhere: sees_every_process() })
}

/// A configuration file overrides the flag.
fn mode_on(command_line: &str) -> Option<ProxyMode> {
    let words = || command_line.split(['\0', '=']);
    match words().skip_while(|word| *word != "--proxy-mode").nth(1)? {
        _ if words().any(|word| word == "--config") => None,
        "iptables" => Some(ProxyMode::Iptables),
        "nftables" => Some(ProxyMode::Nftables),
        "ipvs" => Some(ProxyMode::Ipvs),
        _ => None,
    }
}
