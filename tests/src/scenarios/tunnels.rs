//! The overlay between the nodes: vxlan and its faults, and the other kinds of tunnel.

use super::words::*;

const NO_VXLAN: [Step; 3] = [IPTABLES, Ip("node-a", "link del flannel.1"), Ip("node-b", "link del flannel.1")];
const ROUTES_BY_TUNNEL: [Step; 2] = [
    Ip("node-a", "address add 10.42.1.0/32 dev tunnel\nroute add 10.42.2.0/24 via 10.42.2.0 dev tunnel onlink"),
    Ip("node-b", "address add 10.42.2.0/32 dev tunnel\nroute add 10.42.1.0/24 via 10.42.1.0 dev tunnel onlink"),
];

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("tunnel-no-peer", "No FDB entry says which node has the far end's MAC.", TO_WEB)
            .stage([IPTABLES, Run("node-a", "bridge fdb del 02:42:00:00:02:00 dev flannel.1")])
            .expect([
                Outcome("dropped"),
                Cause("tunnel-no-peer"),
                Says("02:42:00:00:02:00"),
                Says("flannel.1 knows no node"),
            ])
            .repair([Run("node-a", "bridge fdb add 02:42:00:00:02:00 dev flannel.1 dst 192.0.2.2")]),
        Scenario::new("tunnel-entry-stale", "The far node's FDB entry still has its earlier MAC.", TO_WEB)
            .stage([IPTABLES, Run("node-a", "bridge fdb del 02:42:00:00:02:00 dev flannel.1")])
            .stage([Run("node-a", "bridge fdb add 02:42:00:00:02:77 dev flannel.1 dst 192.0.2.2")])
            .expect([Outcome("dropped"), Cause("tunnel-no-peer")])
            .expect([Says("nearest entry: 02:42:00:00:02:77 dst 192.0.2.2, the only one")])
            .repair([Run("node-a", "bridge fdb add 02:42:00:00:02:00 dev flannel.1 dst 192.0.2.2")]),
        Scenario::new("tunnel-entry-misplaced", "The far node's FDB entry is on an earlier overlay's device.", TO_WEB)
            .stage([IPTABLES, Run("node-a", "bridge fdb del 02:42:00:00:02:00 dev flannel.1")])
            .stage([Ip("node-a", "link add flannel.2 type vxlan id 2 dstport 8472 nolearning")])
            .stage([Run("node-a", "bridge fdb add 02:42:00:00:02:00 dev flannel.2 dst 192.0.2.2")])
            .expect([Outcome("dropped"), Cause("tunnel-no-peer"), Says("dst 192.0.2.2, but it is on flannel.2")])
            .repair([Run("node-a", "bridge fdb add 02:42:00:00:02:00 dev flannel.1 dst 192.0.2.2")]),
        Scenario::new("tunnel-mac-changed", "udev has given the far flannel.1 another MAC.", TO_WEB)
            .stage([IPTABLES, Ip("node-b", "link set flannel.1 address 02:42:00:00:02:99")])
            .expect([
                Outcome("dropped"),
                Cause("tunnel-mismatch"),
                Says("02:42:00:00:02:99"),
                Says("02:42:00:00:02:00"),
            ])
            .repair([Ip("node-b", "link del flannel.1"), Do(|lab| lab.overlay("node-b", 2, 1))]),
        Scenario::new("tunnel-vni-differs", "The nodes disagree on the VNI.", TO_WEB)
            .stage([
                IPTABLES,
                Run("node-a", "bridge fdb replace 02:42:00:00:02:00 dev flannel.1 dst 192.0.2.2 vni 4096"),
            ])
            .expect([Outcome("dropped"), Cause("tunnel-mismatch"), Says("has VNI 4096"), EndsIn("node-b")])
            .repair([Run("node-a", "bridge fdb replace 02:42:00:00:02:00 dev flannel.1 dst 192.0.2.2")]),
        other_tunnel(
            "ipip",
            "The overlay is IPIP, as Calico's.",
            [
                Ip("node-a", "link add tunnel up type ipip local 192.0.2.1 remote 192.0.2.2"),
                Ip("node-b", "link add tunnel up type ipip local 192.0.2.2 remote 192.0.2.1"),
            ],
        ),
        other_tunnel(
            "geneve",
            "The overlay is geneve.",
            [
                Ip("node-a", "link add tunnel up address 02:42:00:00:01:07 type geneve id 7 remote 192.0.2.2"),
                Ip("node-a", "neighbour add 10.42.2.0 lladdr 02:42:00:00:02:07 dev tunnel"),
                Ip("node-b", "link add tunnel up address 02:42:00:00:02:07 type geneve id 7 remote 192.0.2.1"),
                Ip("node-b", "neighbour add 10.42.1.0 lladdr 02:42:00:00:01:07 dev tunnel"),
            ],
        ),
        Scenario::new("gre-blocked", "The overlay is GRE, which the far node's firewall drops.", TO_WEB)
            .guest_only()
            .stage(NO_VXLAN)
            .stage([Ip("node-a", "link add tunnel up type gre local 192.0.2.1 remote 192.0.2.2 key 7")])
            .stage([Ip("node-b", "link add tunnel up type gre local 192.0.2.2 remote 192.0.2.1 key 7")])
            .stage(ROUTES_BY_TUNNEL)
            .stage([Run("node-b", "iptables-nft -A INPUT -p gre -j DROP")])
            .expect([Outcome("dropped"), Cause("rule-drop"), EndsIn("node-b"), Hops(r#""tunnel":"gre"*"vni":7"#)])
            .first_line("the gre packet to 192.0.2.2 that carried the SYN")
            .repair([Run("node-b", "iptables-nft -F INPUT")]),
        Scenario::new("tunnel-in-tunnel", "flannel's vxlan runs inside another, which a firewall drops.", TO_WEB)
            .stage(NO_VXLAN)
            .stage([Do(vxlan_in_vxlan), Run("node-b", "iptables-nft -A INPUT -p udp --dport 4789 -j DROP")])
            .expect([Outcome("dropped"), Cause("rule-drop"), Hops(r#"encapsulate*"vni":1*encapsulate*"vni":9"#)])
            .first_line("the vxlan packet to 192.0.2.2:4789 that carried the SYN in vxlan")
            .repair([Run("node-b", "iptables-nft -F INPUT")]),
        other_tunnel("wireguard", "The overlay is WireGuard.", [Do(wireguard)]),
        Scenario::new(
            "wireguard-not-allowed",
            "A peer's allowed IPs have its node's address, and not its pods'.",
            TO_WEB,
        )
        .guest_only()
        .stage(NO_VXLAN)
        .stage([Do(wireguard), Do(|lab| allow_to_node_b(lab, "192.0.2.2/32,10.42.2.0/32"))])
        .stage(ROUTES_BY_TUNNEL)
        .expect([Outcome("dropped"), NoCause, EndsIn("node-a")])
        .expect([Says("nearest peer: the one at 192.0.2.2:51820, but destination 10.42.2.10 is not in 10.42.2.0/32")])
        .first_line("no peer of tunnel has 10.42.2.10 among its allowed IPs")
        .repair([Do(|lab| allow_to_node_b(lab, "10.42.2.0/24"))]),
    ]
}

/// A healthy cluster whose nodes are joined by the devices called `tunnel` that `steps` make.
fn other_tunnel(name: &'static str, story: &'static str, steps: impl IntoIterator<Item = Step>) -> Scenario {
    Scenario::new(name, story, Target("client", "http://10.43.0.80/"))
        .guest_only()
        .stage(NO_VXLAN)
        .stage(steps)
        .stage(ROUTES_BY_TUNNEL)
        .expect(Expect::HEALTHY)
        .expect([Via("tunnel"), Via("node-b"), Via("web")])
}

/// Joins the nodes by a vxlan device of their own, and lays flannel's over that.
fn vxlan_in_vxlan(lab: &Lab) -> Result<()> {
    for (node, own, peer) in [("node-a", 1, 2), ("node-b", 2, 1)] {
        lab.ip(
            node,
            &format!(
                "link add under address 02:42:00:00:{own:02}:09 up type vxlan id 9 remote 192.0.2.{peer} dstport 4789
                 address add 198.51.100.{own}/24 dev under
                 neighbour add 198.51.100.{peer} lladdr 02:42:00:00:{peer:02}:09 dev under"
            ),
        )?;
        lab.overlay_on(node, own, peer, "under", "198.51.100")?;
    }
    Ok(())
}

fn wireguard(lab: &Lab) -> Result<()> {
    let keys = [lab.run("node-a", "wg genkey")?, lab.run("node-b", "wg genkey")?];
    for (node, own, peer) in [("node-a", 1, 2), ("node-b", 2, 1)] {
        let public = lab.feed(node, "wg pubkey", &keys[peer - 1])?;
        let settings = format!(
            "[Interface]\nListenPort=51820\nPrivateKey={}\n\
             [Peer]\nEndpoint=192.0.2.{peer}:51820\nAllowedIPs=10.42.{peer}.0/24\nPublicKey={public}",
            keys[own - 1]
        );
        std::fs::write(crate::tracer::file("wg.conf"), lab.spell(&settings))?;
        lab.ip(node, "link add tunnel up type wireguard")?;
        lab.run(node, "wg setconf tunnel wg.conf")?;
    }
    Ok(())
}

fn allow_to_node_b(lab: &Lab, networks: &str) -> Result<()> {
    lab.run("node-a", &format!("sh -c 'wg set tunnel peer $(wg show tunnel peers) allowed-ips {networks}'")).map(drop)
}
