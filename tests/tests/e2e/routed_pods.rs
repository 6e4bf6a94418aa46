//! Faults that only a node with routed pods can have.

use anyhow::Result;
use tests::lab::{Disguise, Lab, Proxy, Topology};
use tests::scenario::Expect::{Cause, EndsIn, Says};
use tests::scenario::judge;

use crate::group;
use crate::harness::Test;

pub fn all() -> Vec<Test> {
    group!("routed_pods": a_pod_that_lost_its_route_is_not_taken_for_gone).map(Test::native_only).into()
}

fn a_pod_that_lost_its_route_is_not_taken_for_gone() -> Result<()> {
    let lab = Lab::laid_out(Topology::Routed, Disguise::default())?;
    lab.proxy(Proxy::Iptables)?;
    lab.pod("other", "node-b", "10.42.2.11")?;
    lab.ip("node-b", "route del 10.42.2.10")?;
    let flow = lab.lasthop("trace --json 10.43.0.80:80 --from client")?.only_flow()?;
    judge(&lab, &flow, &[Cause("no-route"), EndsIn("node-b"), Says("blackhole 10.42.2.0/24*eth0 in web")])
}
