//! A trace as a test: against an expectation, or against a good run.

use std::fs;

use anyhow::Result;
use tests::lab::{Lab, Proxy};
use tests::tracer;

use crate::harness::Test;
use crate::{cluster, group};

const TRACE: &str = "trace 10.43.0.80:80 --from client";
const ENTRY_EXISTS: &str = "NEW, entry exists";

pub fn all() -> Vec<Test> {
    let tests = group!(
        "regression": diff_names_only_the_added_rule, expect_sets_the_status, a_tunnel_s_conntrack_entry_is_no_difference,
        a_reused_udp_port_is_no_difference, a_known_neighbour_is_no_difference,
    );
    tests.map(Test::native_only).into()
}

fn diff_names_only_the_added_rule() -> Result<()> {
    cluster()?.lasthop(&format!("{TRACE} -w good.hop"))?.success()?;
    let good = fs::read(tracer::file("good.hop"))?;

    let lab = cluster()?;
    fs::write(tracer::file("good.hop"), good)?;
    lab.lasthop(&format!("{TRACE} -w again.hop"))?.success()?;
    lab.lasthop("diff good.hop again.hop")?.success()?;

    lab.run("node-b", "iptables-nft -A FORWARD -p tcp -m comment --comment added-today -j DROP")?;
    let live = lab.lasthop(&format!("{TRACE} -w bad.hop --against good.hop"))?.expect_status(1)?;
    let later = lab.lasthop("diff good.hop bad.hop")?.expect_status(1)?;
    assert!(later.contains("added-today"), "{later}");
    assert!(live.contains("added-today"), "{live}");
    Ok(())
}

/// With one source port to choose from, every vxlan packet but the first finds its conntrack entry, and skips NAT.
fn a_tunnel_s_conntrack_entry_is_no_difference() -> Result<()> {
    let iptables = "-I OUTPUT -p udp -m comment --comment added-today";
    for (proxy, added_rule) in [
        (Proxy::Iptables, format!("iptables-nft {iptables}")),
        (Proxy::Legacy, format!("iptables-legacy {iptables}")),
        (
            Proxy::Nftables,
            "nft insert rule ip kube-proxy filter-output meta l4proto udp counter comment added-today".into(),
        ),
    ] {
        let lab = Lab::new()?;
        lab.proxy(proxy)?;
        lab.sysctl("node-a", "ipv4/ip_local_port_range", "40000 40000")?;
        let first = lab.lasthop(&format!("{TRACE} -v -w first.hop"))?.success()?;
        let second = lab.lasthop(&format!("{TRACE} -v -w second.hop --against first.hop"))?.success()?;
        assert!(
            !first_packet(&first).contains(ENTRY_EXISTS) && first_packet(&second).contains(ENTRY_EXISTS),
            "{second}"
        );
        lab.lasthop("diff --strict second.hop first.hop")?.success()?;

        lab.run("node-a", &added_rule)?;
        let changed = lab.lasthop(&format!("{TRACE} --against first.hop"))?.expect_status(1)?;
        assert!(changed.contains("Bad only") && changed.contains("added-today"), "{changed}");
    }
    Ok(())
}

/// The hops of a flow's first packet, from what `-v` printed.
fn first_packet(report: &str) -> &str {
    report.split("\n\n").nth(2).unwrap_or_default()
}

/// The second datagram belongs to an established connection: it skips NAT, and other filter rules accept it.
fn a_reused_udp_port_is_no_difference() -> Result<()> {
    let lab = cluster()?;
    lab.serve_udp("web", "0.0.0.0:5353")?;
    let ask = "--from client -- sh -c 'echo x | socat -t 0.2 - UDP:10.43.0.10:53,sourceport=4053'";
    let first = lab.lasthop(&format!("trace -v -w first.hop {ask}"))?.success()?;
    let second = lab.lasthop(&format!("trace -v --against first.hop {ask}"))?.success()?;
    assert!(first_packet(&first).contains("-j DNAT") && !first_packet(&second).contains("-j DNAT"), "{second}");
    Ok(())
}

/// After DNAT to a pod on the same bridge, a packet passes the bridge's own device only if the pod's MAC is in doubt.
fn a_known_neighbour_is_no_difference() -> Result<()> {
    let lab = cluster()?;
    let first = lab.lasthop("trace 10.43.0.81:80 --from client -v -w first.hop")?.success()?;
    let second = lab.lasthop("trace 10.43.0.81:80 --from client -v --against first.hop")?.success()?;
    assert!(
        first_packet(&first).contains("out by cni0") && !first_packet(&second).contains("out by cni0"),
        "{first}{second}"
    );
    Ok(())
}

fn expect_sets_the_status() -> Result<()> {
    let lab = cluster()?;
    lab.lasthop("trace 10.43.0.83:80 --from client --expect outcome=rejected --expect cause=no-endpoints")?
        .success()?;
    lab.lasthop(&format!("{TRACE} --expect backend=10.42.1.11:8080"))?.expect_status(1).map(drop)
}
