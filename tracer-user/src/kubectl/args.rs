//! The flags that the commands share.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::time::Duration;

use lasthop::cli::duration;
use lasthop_cluster::{PodSettings, ProbeSettings, object_name};
use lasthop_rules::filter::Filter;

use crate::present::Output;

#[derive(clap::Args, Debug)]
pub struct Common {
    #[command(flatten)]
    pub output: Output,
    #[command(flatten)]
    pub pods: Pods,
    #[command(flatten)]
    pub probes: Probes,
    /// Also show each kernel function of this name that takes the packet; a glob such as 'ip_*'; may be repeated
    #[arg(help_heading = "Probes", long = "probe", value_name = "FUNCTION")]
    functions: Vec<String>,
    /// Show the kernel's stack at a drop
    #[arg(help_heading = "Probes", long)]
    stack: bool,
}

impl Common {
    pub fn probe_settings(&self) -> ProbeSettings {
        let mut settings = self.probes.settings();
        settings.flags.extend(self.functions.iter().map(|glob| format!("--probe={glob}")));
        settings.flags.extend(self.stack.then(|| "--stack".into()));
        settings
    }
}

/// Which flows `watch` and `top` take.
#[derive(clap::Args, Debug)]
pub struct Flows {
    /// As for tcpdump: host, net, port, proto, vlan, arp, ether host, less, greater, tcp[tcpflags] and other byte tests
    filter: Vec<String>,
    /// Only the flows to this Service; may be repeated
    #[arg(long = "service", value_name = "NAMESPACE/NAME[:PORT]")]
    services: Vec<String>,
    /// Only the flows that pass this device of each node; may be repeated
    #[arg(short = 'i', long = "interface", value_name = "DEVICE")]
    devices: Vec<String>,
}

impl Flows {
    /// The filter, if it can be read. Each node looks up its host names for itself.
    pub fn filter(&self) -> anyhow::Result<String> {
        let any_address = |_: &str| Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
        Filter::parse_with(&self.filter, Some(&any_address)).map(|_| self.filter.join(" "))
    }

    pub fn flags(&self) -> Vec<String> {
        let services = self.services.iter().map(|service| format!("--service={service}"));
        services.chain(self.devices.iter().map(|device| format!("--interface={device}"))).collect()
    }
}

// As with kubectl, these may also stand before the command.
#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Cluster")]
pub struct Access {
    /// The kubeconfig [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace of names that have none, and of lasthop's pods [default: the context's]
    #[arg(short, long, global = true, value_name = "NAME", value_parser = object_name)]
    pub namespace: Option<String>,
}

impl From<Access> for lasthop_cluster::Access {
    fn from(Access { kubeconfig, context, namespace }: Access) -> Self {
        Self { kubeconfig, context, namespace }
    }
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Pods")]
pub struct Pods {
    /// Listen on this node; may be repeated
    #[arg(long = "node", value_name = "NAME", value_delimiter = ',', value_parser = node_name)]
    pub nodes: Vec<String>,
    /// Listen on the nodes that have these labels, such as zone=a
    #[arg(short = 'l', long, value_name = "LABELS")]
    pub selector: Option<String>,
    /// The most pods to start
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub max_pods: u16,
    /// An image with sh, head, chmod and sleep, or lasthop's own [default: one that the node has, else busybox]
    #[arg(long, value_name = "IMAGE")]
    pub image: Option<String>,
    /// The lasthop to copy into the pods; repeat it for each architecture [default: beside this plugin, else on PATH]
    #[arg(long = "binary", value_name = "FILE")]
    pub binaries: Vec<PathBuf>,
    /// Start the pods in this namespace, which must admit privileged ones
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    pub pod_namespace: Option<String>,
    /// How long a pod may take to start
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = duration::parse)]
    pub start_timeout: Duration,
    /// When the pods end by themselves, should this command be killed [default: when it would be over at the latest]
    #[arg(long, value_name = "TIME", value_parser = duration::parse)]
    pub deadline: Option<Duration>,
    /// Print the pods as YAML, and start none
    #[arg(long)]
    pub dry_run: bool,
}

impl Pods {
    pub fn settings(&self) -> PodSettings {
        PodSettings {
            nodes: self.nodes.clone(),
            selector: self.selector.clone(),
            max_pods: self.max_pods,
            image: self.image.clone(),
            binaries: self.binaries.clone(),
            namespace: self.pod_namespace.clone(),
            start_timeout: self.start_timeout,
            deadline: self.deadline,
        }
    }
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Probes")]
pub struct Probes {
    /// How long a packet may go unanswered; a neighbour takes 3s to fail
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = duration::parse)]
    pub timeout: Duration,
    /// Read no packet's data: no HTTP status, DNS question or TLS alert is then seen or recorded
    #[arg(long)]
    no_payload: bool,
    /// Never add an nftables trace table; without kprobes, rules are then inferred
    #[arg(long)]
    read_only: bool,
    /// Do without kprobes, even if the kernel has them
    #[arg(long)]
    no_kprobes: bool,
    /// Without kprobes, probe hooks even where leaving drops the packets that wait in an NFQUEUE
    #[arg(long)]
    despite_nfqueue: bool,
    /// The size of the probes' event buffer on each node
    #[arg(long, value_name = "KiB", value_parser = clap::value_parser!(u32).range(4..=1 << 20))]
    buffer: Option<u32>,
}

impl Probes {
    pub fn settings(&self) -> ProbeSettings {
        let switches = [
            (self.no_payload, "--no-payload"),
            (self.read_only, "--read-only"),
            (self.no_kprobes, "--no-kprobes"),
            (self.despite_nfqueue, "--despite-nfqueue"),
        ];
        let mut flags: Vec<String> = switches.into_iter().filter(|&(on, _)| on).map(|(_, flag)| flag.into()).collect();
        flags.extend(self.buffer.map(|size| format!("--buffer={size}")));
        ProbeSettings { timeout: self.timeout, flags }
    }
}

/// A node's name, with or without the `node/` that `kubectl get nodes -o name` puts before it.
fn node_name(text: &str) -> Result<String, String> {
    object_name(text.trim().strip_prefix("node/").unwrap_or(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_reach_another_path() {
        assert_eq!(node_name(" node/Node-A.example ").unwrap(), "node-a.example");
        for text in ["", "..", "a/b", "a?watch=1", "-a", "a b"] {
            assert!(object_name(text).is_err(), "{text}");
        }
    }
}
