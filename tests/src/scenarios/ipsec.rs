//! Pods joined by IPsec: in its tunnel mode, and in its transport mode around vxlan or inside it.

use super::words::*;

const TO_THE_POD: Client = Target("client", "10.42.2.10:8080");

pub fn all() -> Vec<Scenario> {
    [encrypted(), near_misses()].concat()
}

/// Policies that fail on one selector. Nothing is encrypted in these, so they need no guest.
fn near_misses() -> Vec<Scenario> {
    const BLOCK: Step = Ip("node-a", "xfrm policy add dst 10.42.2.0/24 dir out priority 100 action block");
    vec![
        Scenario::new(
            "ipsec-other-subnet",
            "The IPsec policy covers only half of the far network.",
            Target("client", "203.0.113.200:80"),
        )
        .stage([Do(Lab::uplink)])
        .stage([Ip(
            "node-a",
            "xfrm policy add src 10.42.1.0/24 dst 203.0.113.0/25 dir out tmpl proto esp mode transport",
        )])
        .expect([Outcome("left-node"), NoCause])
        .expect([Says(
            "nearest IPsec policy in node-a*encrypts, but destination 203.0.113.200 is not in 203.0.113.0/25",
        )])
        .instead(TO_THE_POD),
        Scenario::new(
            "ipsec-other-port",
            "The far node takes only ESP, and this one encrypts only another port.",
            TO_THE_POD,
        )
        .stage([Ip("node-b", "xfrm policy add dst 10.42.2.0/24 dir fwd tmpl proto esp mode transport")])
        .stage([Ip(
            "node-a",
            "xfrm policy add dst 10.42.2.0/24 proto tcp dport 80 dir out tmpl proto esp mode transport",
        )])
        .expect([Outcome("dropped"), NoCause, EndsIn("node-b")])
        .expect([Says("nearest IPsec policy in node-a*destination port 8080 is not 80")])
        .repair([Ip("node-b", "xfrm policy flush")]),
        Scenario::new(
            "ipsec-other-mark",
            "The exception from a blocking policy wants a mark that nothing sets.",
            TO_THE_POD,
        )
        .stage([BLOCK, Ip("node-a", "xfrm policy add dst 10.42.2.0/24 dir out priority 1 mark 0xe00 mask 0xf00")])
        .expect([Outcome("dropped"), NoCause, EndsIn("node-a"), Says("in the clear, but mark 0x0 is not 0xe00/0xf00")])
        .repair([Run("node-a", "iptables-nft -t mangle -A PREROUTING -s 10.42.1.0/24 -j MARK --set-mark 0xe00")]),
        Scenario::new(
            "ipsec-other-source",
            "The exception from a blocking policy is for the pods, and the node calls.",
            Target("node-a", "10.42.2.10:8080"),
        )
        .stage([Ip("node-b", "xfrm policy add dst 10.42.2.0/24 dir fwd priority 100 action block")])
        .stage([Ip("node-b", "xfrm policy add src 10.42.1.8/29 dst 10.42.2.0/24 dir fwd priority 1")])
        .expect([
            Outcome("dropped"),
            NoCause,
            EndsIn("node-b"),
            Says("dir fwd*source 10.42.1.0 is not in 10.42.1.8/29"),
        ])
        .instead(TO_THE_POD),
    ]
}

fn encrypted() -> Vec<Scenario> {
    vec![
        // moby/libnetwork#430
        Scenario::new(
            "masquerade-escapes-ipsec",
            "Masquerade takes a pod's packet out of an IPsec policy.",
            TO_THE_POD,
        )
        .guest_only()
        .stage([Do(ipsec_in_place_of_vxlan), Do(Lab::uplink)])
        .stage([Run("node-a", "iptables-nft -t nat -A POSTROUTING -s 10.42.1.0/24 ! -o cni0 -j MASQUERADE")])
        .expect([
            Outcome("left-node"),
            NoCause,
            Says("dst 10.42.2.0/24 dir out would have encrypted the SYN, but masquerade"),
        ])
        .repair([Run("node-a", "iptables-nft -t nat -I POSTROUTING -d 10.42.2.0/24 -j RETURN")]),
        Scenario::new("esp-dropped", "vxlan runs inside IPsec, and the far node's firewall drops ESP.", TO_WEB)
            .guest_only()
            .stage([IPTABLES, Do(vxlan_in_ipsec), Run("node-b", "iptables-nft -A INPUT -p esp -j DROP")])
            .expect([Outcome("dropped"), Cause("rule-drop"), DecidingRule("node-b*INPUT 1 observed")])
            .expect([Says("drops the ipsec packet to 192.0.2.2 that carried the SYN")])
            .repair([Run("node-b", "iptables-nft -F INPUT")]),
        Scenario::new(
            "ipsec-in-vxlan",
            "Two pods use IPsec, and the far node's firewall drops the overlay.",
            TO_THE_POD,
        )
        .guest_only()
        .stage([Do(ipsec_between_pods), Run("node-b", "iptables-nft -A INPUT -p udp -j DROP")])
        .expect([Outcome("dropped"), Cause("rule-drop"), Says("drops the vxlan packet to 192.0.2.2:8472")])
        .expect([Hops("ipsec")])
        .repair([Run("node-b", "iptables-nft -F INPUT")]),
        Scenario::new("drop-after-ipsec", "The far node decrypts the request, and then a rule drops it.", TO_THE_POD)
            .guest_only()
            .stage([Do(ipsec_in_place_of_vxlan), Run("node-b", "iptables-nft -A FORWARD -p tcp -j DROP")])
            .expect([Outcome("dropped"), DecidingRule("node-b*FORWARD 1 observed"), Says("drops the SYN")])
            .expect([Hops("ipsec")])
            .repair([Run("node-b", "iptables-nft -F FORWARD")]),
        Scenario::new("esp-not-decrypted", "The far node has lost the security association.", TO_THE_POD)
            .guest_only()
            .stage([Do(ipsec_in_place_of_vxlan), Ip("node-b", "xfrm state deleteall src 192.0.2.1")])
            .expect([
                Outcome("dropped"),
                NoCause,
                EndsIn("node-b"),
                Says("does not take the ESP packet from 192.0.2.1"),
            ])
            .repair([Do(|lab| associate(lab, "node-b", (1, 2), "tunnel").map(drop))]),
    ]
}

/// Adds the security association from one node's number to the other's, and returns the template for its policies.
fn associate(lab: &Lab, node: &str, (from, to): (u8, u8), mode: &str) -> Result<String> {
    let (ends, key) = (format!("src 192.0.2.{from} dst 192.0.2.{to} proto esp"), "ab".repeat(20));
    lab.run(node, &format!("ip xfrm state add {ends} spi 70{from} mode {mode} aead 'rfc4106(gcm(aes))' 0x{key} 128"))?;
    Ok(format!("tmpl {ends} mode {mode}"))
}

fn ipsec_in_place_of_vxlan(lab: &Lab) -> Result<()> {
    for (node, own, peer) in [("node-a", 1, 2), ("node-b", 2, 1)] {
        lab.ip(node, "link del flannel.1")?;
        for (from, to, ways) in [(own, peer, &["out"][..]), (peer, own, &["in", "fwd"])] {
            let template = associate(lab, node, (from, to), "tunnel")?;
            for way in ways {
                lab.ip(
                    node,
                    &format!("xfrm policy add src 10.42.{from}.0/24 dst 10.42.{to}.0/24 dir {way} {template}"),
                )?;
            }
        }
    }
    Ok(())
}

fn ipsec_between_pods(lab: &Lab) -> Result<()> {
    let key = "ab".repeat(20);
    for (pod, own, peer) in [("client", 1, 2), ("web", 2, 1)] {
        // Without a chain on OUTPUT, no probe sees a pod's packet before it is encrypted.
        lab.run(pod, "iptables-nft -A OUTPUT -j ACCEPT")?;
        for (from, to, way) in [(own, peer, "out"), (peer, own, "in")] {
            let ends = format!("src 10.42.{from}.10 dst 10.42.{to}.10");
            lab.run(
                pod,
                &format!("ip xfrm state add {ends} proto esp spi 70{from} aead 'rfc4106(gcm(aes))' 0x{key} 128"),
            )?;
            lab.ip(pod, &format!("xfrm policy add {ends} dir {way} tmpl proto esp"))?;
        }
    }
    Ok(())
}

fn vxlan_in_ipsec(lab: &Lab) -> Result<()> {
    for (node, own, peer) in [("node-a", 1, 2), ("node-b", 2, 1)] {
        for (from, to, way) in [(own, peer, "out"), (peer, own, "in")] {
            let template = associate(lab, node, (from, to), "transport")?;
            lab.ip(
                node,
                &format!("xfrm policy add src 192.0.2.{from} dst 192.0.2.{to} proto udp dir {way} {template}"),
            )?;
        }
    }
    Ok(())
}
