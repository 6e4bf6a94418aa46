//! A pod behind a real Open vSwitch, with the kernel's datapath. Each flow's first packet takes an upcall.

use std::env;

use anyhow::Context;

use super::words::*;
use crate::tracer;

const TENANT: [Step; 4] = [
    Do(|lab| lab.add_namespaces(&["tenant"])),
    Ip("node-a", "link add v-tenant up type veth peer eth0 netns tenant"),
    Ip("tenant", "address add 10.42.3.10/24 dev eth0\nlink set eth0 up\nroute add default via 10.42.3.1"),
    Do(start_switch),
];
const GATEWAY: [Step; 2] = [
    Ip("node-a", "address add 10.42.3.1/24 dev br0\nlink set br0 up"),
    Run("node-a", "iptables-nft -t nat -A POSTROUTING -s 10.42.3.0/24 -j MASQUERADE"),
];
const ALLOW: Step = Run("node-a", "ovs-ofctl del-flows unix:/run/lab/br0.mgmt ip");

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(
            "ovs-tenants",
            "Open vSwitch keeps a tenant's pod from the API server.",
            Target("tenant", "10.96.0.1:443"),
        )
        .guest_only()
        .stage(TENANT)
        .stage(GATEWAY)
        .stage([
            Run("node-a", "iptables-nft -t nat -A PREROUTING -d 10.96.0.1 -p tcp -j DNAT --to 10.42.2.10:8080"),
            Run("node-a", "ovs-ofctl add-flow unix:/run/lab/br0.mgmt ip,nw_dst=10.96.0.0/12,actions=drop"),
        ])
        .expect([Outcome("dropped"), Cause("ovs-drop"), Says("Open vSwitch"), Says("v-tenant")])
        .repair([ALLOW]),
        Scenario::new(
            "ovs-dns",
            "Open vSwitch keeps the cluster's DNS from its upstream.",
            Target("tenant", "udp://192.0.2.254:53"),
        )
        .guest_only()
        .stage(TENANT)
        .stage(GATEWAY)
        .stage([
            ServeUdp("fabric", "0.0.0.0:53"),
            Run("node-a", "ovs-ofctl add-flow unix:/run/lab/br0.mgmt udp,actions=drop"),
        ])
        .expect([Outcome("dropped"), Cause("ovs-drop"), Says("v-tenant")])
        .repair([ALLOW]),
    ]
}

fn start_switch(lab: &Lab) -> Result<()> {
    let unpacked = env::var("LASTHOP_OVS").context("LASTHOP_OVS does not name the unpacked openvswitch-switch")?;
    let path = |file: &str| shlex::try_quote(&format!("{unpacked}/usr/{file}")).map(String::from);
    let here = "env OVS_RUNDIR=/run/lab";

    lab.run("node-a", &format!("ovsdb-tool create conf.db {}", path("share/openvswitch/vswitch.ovsschema")?))?;
    let mut database = lab.start("node-a", &format!("{here} ovsdb-server ./conf.db --remote=punix:db.sock"))?;
    database.until("its socket", |_| Ok(tracer::file("db.sock").exists()))?;
    lab.keep(database);
    lab.keep(lab.start("node-a", &format!("{here} {}", path("lib/openvswitch-switch/ovs-vswitchd")?))?);
    lab.run("node-a", &format!("{here} {} add-br br0 -- add-port br0 v-tenant", path("bin/ovs-vsctl")?)).map(drop)
}
