//! Every scenario, by subject.

mod answers;
mod cilium;
mod conntrack;
mod devices;
mod endings;
mod engines;
mod firewall;
mod host_programs;
mod ipsec;
mod ipv6;
mod ipvs;
mod ipvs_drops;
mod kubernetes;
mod lookups;
mod neighbours;
mod onward;
mod ovs;
mod policies;
mod protocols;
mod proxy_rules;
mod proxy_versions;
mod reported;
mod route_owners;
mod routing;
mod service_rules;
mod services;
mod settings;
mod sockets;
mod tunnels;
mod unlisted;
mod vpn;

use anyhow::{Context, Result};

use crate::scenario::Scenario;

/// What a file of scenarios is written in.
mod words {
    pub use anyhow::Result;

    pub use crate::lab::{Fault, Lab, Proxy, Topology};
    pub use crate::scenario::Client::*;
    pub use crate::scenario::Expect::{self, *};
    pub use crate::scenario::Step::{self, *};
    pub use crate::scenario::{Client, Scenario};

    pub const IPTABLES: Step = KubeProxy(Proxy::Iptables);
    /// From a pod on node-a to the Service shop/web, whose one backend is on node-b.
    pub const TO_WEB: Client = Target("client", "10.43.0.80:80");
}

/// Of scenarios that pass the same probes, and differ in what user space makes of that, CI's guests repeat every `nth`.
fn sampled(scenarios: Vec<Scenario>, nth: usize) -> Vec<Scenario> {
    let mark = |(index, mut scenario): (usize, Scenario)| {
        scenario.repeated_in_ci_guest = index % nth == 0;
        scenario
    };
    scenarios.into_iter().enumerate().map(mark).collect()
}

pub fn all() -> Vec<Scenario> {
    [
        sampled(services::all(), 2),
        sampled(service_rules::all(), 6),
        sampled(proxy_versions::all(), 10),
        sampled(kubernetes::all(), 2),
        firewall::all(),
        sampled(policies::all(), 4),
        sampled(cilium::all(), usize::MAX),
        sampled(host_programs::all(), 10),
        sampled(route_owners::all(), usize::MAX),
        ipvs::all(),
        ipvs_drops::all(),
        sampled(settings::all(), usize::MAX),
        sampled(sockets::all(), 2),
        sampled(endings::all(), 2),
        sampled(answers::all(), 2),
        sampled(lookups::all(), 2),
        sampled(onward::all(), 2),
        sampled(routing::all(), 2),
        sampled(neighbours::all(), 3),
        sampled(tunnels::all(), 2),
        devices::all(),
        sampled(conntrack::all(), 2),
        engines::all(),
        protocols::all(),
        ipv6::all(),
        sampled(vpn::all(), 2),
        sampled(ipsec::all(), 2),
        ovs::all(),
        sampled(unlisted::all(), 4),
        sampled(reported::all(), 4),
    ]
    .concat()
}

pub fn named(name: &str) -> Result<Scenario> {
    all().into_iter().find(|scenario| scenario.name == name).with_context(|| {
        let names: Vec<_> = all().iter().map(|scenario| scenario.name).collect();
        format!("no scenario is called {name:?}; there are {}", names.join(", "))
    })
}
