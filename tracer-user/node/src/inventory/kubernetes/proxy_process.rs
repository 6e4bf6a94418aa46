//! Whether kube-proxy runs on the node, or another program that does its job.

use std::fs;

use lasthop_analysis::owners::kube_proxy;
use lasthop_model::{NetnsId, ProxyMode, ProxyProcess};

use crate::inventory::processes::{all, name, namespace_of};
use crate::inventory::procfs::sees_every_process;

/// Programs that have kube-proxy built in, or that can replace it.
const STAND_INS: [&str; 8] =
    ["k3s", "k3s-server", "k3s-agent", "kubelite", "cilium-agent", "kube-router", "ovnkube", "antrea-agent"];

pub fn find(namespace: NetnsId) -> ProxyProcess {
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

/// The mode that `--proxy-mode` gives. None if there is also a `--config` file, since that overrides the flag.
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
