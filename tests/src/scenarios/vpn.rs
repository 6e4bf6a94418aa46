//! k3s with flannel's vxlan over a real OpenVPN, and its load-balancer pod behind a hostPort.

use super::words::*;

/// Does inside its own namespace what k3s's klipper-lb does.
const LOAD_BALANCER: [Step; 5] = [
    Pod("svclb", "node-a", "10.42.1.3"),
    StopServers("svclb"),
    Sysctl("svclb", "ipv4/ip_forward", "1"),
    Run("svclb", "iptables-nft -t nat -A PREROUTING -p tcp --dport 8080 -j DNAT --to 10.43.0.80:80"),
    Run("svclb", "iptables-nft -t nat -A POSTROUTING -d 10.43.0.80 -j MASQUERADE"),
];
const OVER_VPN: [Step; 6] = [
    IPTABLES,
    Ip("node-a", "link del flannel.1"),
    Ip("node-b", "link del flannel.1"),
    Run("node-a", "openvpn --genkey secret vpn.key"),
    Do(start_vpn),
    Do(overlay),
];

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(
            "vpn-stale-hostport",
            "A stale hostPort rule hides the load-balancer pod, which would pass requests on over a VPN.",
            Target("fabric", "192.0.2.1:80"),
        )
        .stage(OVER_VPN)
        .stage(LOAD_BALANCER)
        .stage([Feed("node-a", "iptables-nft-restore --noflush", include_str!("../../rulesets/portmap-stale.save"))])
        .expect([Outcome("dropped"), Cause("stale-dnat"), DecidingRule("CNI-DN-*10.42.1.2:8080")])
        .repair([Run("node-a", "iptables-nft -t nat -D CNI-HOSTPORT-DNAT 1")]),
        Scenario::new("vpn", "A pod calls a Service through vxlan inside a VPN's tun device.", TO_WEB)
            .stage(OVER_VPN)
            .expect(Expect::HEALTHY)
            .expect([Via("flannel.1"), Via("tun0")]),
        Scenario::new("vpn-restarted", "A restart of the VPN has taken tun0 away, and flannel.1 with it.", TO_WEB)
            .stage(OVER_VPN)
            .stage([Do(restart_vpn), Do(Lab::uplink)])
            .expect([
                Outcome("left-node"),
                Cause("overlay-route-missing"),
                Says("pod address 10.42.2.10"),
                Says("left node-a by uplink"),
            ])
            .repair([Do(overlay)]),
    ]
}

fn start_vpn(lab: &Lab) -> Result<()> {
    let mut ends = Vec::new();
    for (node, own, peer) in [("node-a", 1, 2), ("node-b", 2, 1)] {
        let addresses = format!("--remote 192.0.2.{peer} --ifconfig 10.8.0.{own} 10.8.0.{peer}");
        ends.push(
            lab.start(node, &format!("openvpn --dev tun0 --secret vpn.key --cipher AES-256-CBC --ping 1 {addresses}"))?,
        );
    }
    for mut end in ends {
        end.until("the VPN", |end| Ok(end.stdout()?.contains("Initialization Sequence Completed")))?;
        lab.keep(end);
    }
    Ok(())
}

fn restart_vpn(lab: &Lab) -> Result<()> {
    lab.release();
    start_vpn(lab)
}

fn overlay(lab: &Lab) -> Result<()> {
    lab.overlay_on("node-a", 1, 2, "tun0", "10.8.0")?;
    lab.overlay_on("node-b", 2, 1, "tun0", "10.8.0")
}
