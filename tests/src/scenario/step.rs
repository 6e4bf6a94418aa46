//! The changes that stage a fault, or repair it.

use anyhow::Result;

use crate::lab::{Fault, Lab, Proxy, Topology};

/// The first field, where there is one, is the namespace.
#[derive(Clone, Copy)]
pub enum Step {
    KubeProxy(Proxy),
    Run(&'static str, &'static str),
    /// A command, and its standard input.
    Feed(&'static str, &'static str, &'static str),
    /// `ip` commands, one a line.
    Ip(&'static str, &'static str),
    /// A path under `/proc/sys/net`, and its value.
    Sysctl(&'static str, &'static str, &'static str),
    /// A new pod, its node and its address. It serves HTTP on port 8080.
    Pod(&'static str, &'static str, &'static str),
    Serve(&'static str, &'static str),
    ServeUdp(&'static str, &'static str),
    /// A server in place of `web`'s own.
    FaultyWeb(Fault),
    /// A program that stays, and the port that it binds.
    Daemon(&'static str, &'static str, u16),
    StopServers(&'static str),
    Do(fn(&Lab) -> Result<()>),
    /// Only where the pods are on a bridge.
    IfBridged(&'static Step),
    /// Only where the pods are routed.
    IfRouted(&'static Step),
}

impl Step {
    pub fn take(self, lab: &Lab) -> Result<()> {
        match self {
            Self::KubeProxy(mode) => lab.proxy(mode),
            Self::Run(namespace, line) => lab.run(namespace, line).map(drop),
            Self::Feed(namespace, line, input) => lab.feed(namespace, line, input).map(drop),
            Self::Ip(namespace, lines) => lab.ip(namespace, lines),
            Self::Sysctl(namespace, name, value) => lab.sysctl(namespace, name, value),
            Self::Pod(name, node, address) => {
                lab.pod(name, node, address).and_then(|()| lab.serve(name, "0.0.0.0:8080"))
            }
            Self::Serve(namespace, address) => lab.serve(namespace, address),
            Self::ServeUdp(namespace, address) => lab.serve_udp(namespace, address),
            Self::FaultyWeb(fault) => {
                lab.stop_servers("web");
                lab.serve_with_fault("web", "0.0.0.0:8080", fault)
            }
            Self::Daemon(namespace, line, port) => lab.daemon(namespace, line, port),
            Self::StopServers(namespace) => {
                lab.stop_servers(namespace);
                Ok(())
            }
            Self::Do(change) => change(lab),
            Self::IfBridged(step) if lab.topology() == Topology::Bridged => step.take(lab),
            Self::IfRouted(step) if lab.topology() == Topology::Routed => step.take(lab),
            Self::IfBridged(_) | Self::IfRouted(_) => Ok(()),
        }
    }
}
