//! Network policies: on the rules that k3s wrote, and on a stand-in for Calico's.

use super::words::*;
use crate::lab::calico::Policy;
use crate::lab::calico::PolicyRule::{Allow, Deny, Log};

/// On node-a. `client` may reach TCP port 8080 of any pod, and `local` takes only that port from `web`.
const K3S: [Step; 3] = [
    IPTABLES,
    Feed("node-a", "ipset restore", include_str!("../../rulesets/k3s-netpol.ipset.save")),
    Feed("node-a", "iptables-nft-restore --noflush", include_str!("../../rulesets/k3s-netpol.save")),
];

const ROUTED: [Step; 2] = [IPTABLES, Do(|lab| lab.route_to_pod("web", "node-b", "10.42.2.10"))];
const NFT: &str = "iptables-nft-restore";
const LEGACY: &str = "iptables-legacy-restore";
const AUDIT: Policy = Policy { title: "Policy shop/knp.default.audit ingress", rules: &[Log] };
const SERVICE_PORTS: Policy = Policy {
    title: "Policy shop/knp.default.from-pods ingress",
    rules: &[Allow("-s 10.42.0.0/16 -p tcp -m multiport --dports 443,9000:9009"), Allow("-p tcp --dport 80")],
};
const POD_PORT: Policy =
    Policy { title: "KubernetesNetworkPolicy shop/from-pods ingress", rules: &[Allow("-p tcp --dport 8080")] };
const OTHER_PEER: Policy = Policy {
    title: "Policy shop/knp.default.from-local ingress",
    rules: &[Allow("-p tcp --dport 53"), Allow("-s 10.42.1.11 -p tcp --dport 8080")],
};
const QUARANTINE: Policy = Policy { title: "GlobalNetworkPolicy quarantine ingress", rules: &[Deny("-s 10.42.1.10")] };
const ALLOW_ALL: Step = Do(|lab| lab.calico(NFT, &[AUDIT, POD_PORT]));

const CALICO_ON_NFTABLES: &str = r#"table ip calico {
    chain filter-cali-pi-_StandIn0 {
        udp dport { 53, 8080 } meta mark set mark or 0x10000 comment "cali:StandInHash00001; Policy shop/default.lookups ingress"
    }
    chain filter-cali-tw-web {
        ct state related,established accept comment "cali:StandInHash00002;"
        meta mark set mark and 0xfffdffff comment "cali:StandInHash00003; Start of tier default"
        jump filter-cali-pi-_StandIn0 comment "cali:StandInHash00004;"
        meta mark & 0x10000 == 0x10000 return comment "cali:StandInHash00005; Return if policy accepted"
        drop comment "cali:StandInHash00006; End of tier default. Drop if no policies passed packet"
    }
    chain filter-FORWARD {
        type filter hook forward priority 0;
        oifname vmap { "v-web" : jump filter-cali-tw-web } comment "cali:StandInHash00007;"
    }
}"#;

pub fn all() -> Vec<Scenario> {
    [kube_router(), calico()].concat()
}

fn kube_router() -> Vec<Scenario> {
    vec![
        Scenario::new(
            "policy-other-source",
            "Two policies select a pod, and neither lets the client in.",
            Target("client", "10.43.0.81:80"),
        )
        .stage(K3S)
        .expect([Outcome("rejected"), Cause("rule-drop"), Says("is not in set KUBE-SRC-")])
        .expect([Owner("kube-router observed NetworkPolicy shop/allow-web NetworkPolicy shop/deny-local")])
        .expect([Says("sent to 10.43.0.81:80, but policies see its translated destination, 10.42.1.11:8080")])
        .expect([Next("describe networkpolicy allow-web")])
        .first_line(
            "shop/allow-web does not allow ingress from 10.42.1.10 to tcp port 8080; NetworkPolicy shop/deny-local",
        )
        .repair([Run("node-a", "ipset add KUBE-SRC-IKUKLOOK6LD4YRO3 10.42.1.10")]),
        Scenario::new(
            "policy-other-port",
            "The client's egress policy allows another port.",
            Target("client", "10.42.2.10:9090"),
        )
        .stage(K3S)
        .stage([Serve("web", "0.0.0.0:9090")])
        .expect([
            Outcome("rejected"),
            Cause("rule-drop"),
            Owner("kube-router observed NetworkPolicy shop/client-egress"),
        ])
        .first_line("NetworkPolicy shop/client-egress allows egress to port 8080, not 9090")
        .instead(TO_WEB),
        Scenario::new(
            "policy-other-direction",
            "A policy's only rule is for egress, in the chain that ingress passes too.",
            Target("client", "10.42.1.11:8080"),
        )
        .stage(K3S)
        .stage([Run("node-a", "iptables-nft -F KUBE-NWPLCY-TDXD4IFG6AJJAKWW")])
        .stage([Run(
            "node-a",
            "iptables-nft -A KUBE-NWPLCY-TDXD4IFG6AJJAKWW -p tcp --dport 53 \
                -m set --match-set KUBE-SRC-2HX7V2HSXACTSSLV src -j MARK --set-xmark 0x10000/0x10000",
        )])
        .expect([Outcome("rejected"), Cause("rule-drop")])
        .first_line("shop/allow-web applies, and has no rule on this node that allows ingress")
        .instead(TO_WEB),
        Scenario::new("policy-allows", "The client's egress policy allows the request.", TO_WEB)
            .stage(K3S)
            .expect(Expect::HEALTHY)
            .expect([NoOwner, Says("NetworkPolicy shop/client-egress allows this egress")]),
    ]
}

fn calico() -> Vec<Scenario> {
    let dropped = [Outcome("dropped"), Cause("rule-drop"), EndsIn("node-b")];
    vec![
        // projectcalico/calico#3801
        Scenario::new("calico-only-logs", "A policy that only logs still selects the pod.", TO_WEB)
            .stage(ROUTED)
            .stage([Do(|lab| lab.calico(NFT, &[AUDIT]))])
            .expect(dropped)
            .expect([Owner("calico observed NetworkPolicy shop/audit")])
            .first_line("NetworkPolicy shop/audit applies, and has no rule on this node that allows ingress")
            .repair([ALLOW_ALL]),
        // projectcalico/calico#8049
        Scenario::new("calico-service-port", "A policy names the Service's port, and sees the pod's.", TO_WEB)
            .stage(ROUTED)
            .stage([Do(|lab| lab.calico(LEGACY, &[AUDIT, SERVICE_PORTS]))])
            .expect(dropped)
            .expect([Owner("calico*shop/audit*shop/from-pods"), Says("it was sent to 10.43.0.80:80")])
            .first_line("shop/from-pods allows ingress to ports 80, 443, 9000-9009, not 8080; NetworkPolicy shop/audit")
            .repair([Do(|lab| lab.calico(LEGACY, &[AUDIT, POD_PORT]))]),
        Scenario::new("calico-denies", "A policy of the whole cluster denies the client first.", TO_WEB)
            .stage(ROUTED)
            .stage([Do(|lab| lab.calico(NFT, &[QUARANTINE, POD_PORT]))])
            .expect(dropped)
            .expect([Owner("calico observed GlobalNetworkPolicy quarantine")])
            .first_line("GlobalNetworkPolicy quarantine denies ingress from 10.42.1.10")
            .repair([ALLOW_ALL]),
        Scenario::new(
            "calico-deny-is-no-allow",
            "A policy's only rule denies another client.",
            Target("local", "10.43.0.80:80"),
        )
        .stage(ROUTED)
        .stage([Do(|lab| lab.calico(NFT, &[QUARANTINE]))])
        .expect(dropped)
        .first_line("GlobalNetworkPolicy quarantine applies, and has no rule on this node that allows ingress")
        .repair([ALLOW_ALL]),
        Scenario::new(
            "calico-other-peer",
            "A policy allows the port to another peer, and another port to all.",
            TO_WEB,
        )
        .stage(ROUTED)
        .stage([Do(|lab| lab.calico(NFT, &[OTHER_PEER]))])
        .expect(dropped)
        .expect([Says("source 10.42.1.10 is not 10.42.1.11")])
        .first_line("shop/from-local does not allow ingress from 10.42.1.10 to tcp port 8080")
        .repair([ALLOW_ALL]),
        Scenario::new("calico-unknown-pod", "Felix has not programmed the backend.", TO_WEB)
            .stage(ROUTED)
            .stage([ALLOW_ALL, Run("node-b", "iptables-nft -D cali-to-wl-dispatch 1")])
            .expect(dropped)
            .expect([Owner("calico observed")])
            .first_line("Calico has no rules for the pod's device")
            .repair([ALLOW_ALL]),
        Scenario::new("calico-nftables", "In nftables mode, a policy allows the port for UDP only.", TO_WEB)
            .stage(ROUTED)
            .stage([Feed("node-b", "nft -f -", CALICO_ON_NFTABLES)])
            .expect(dropped)
            .expect([Owner("calico observed Calico NetworkPolicy shop/default.lookups")])
            .first_line("allows this ingress by udp, not by tcp")
            .repair([Run("node-b", "nft add rule ip calico filter-cali-pi-_StandIn0 meta mark set 0x10000")]),
        Scenario::new("calico-allows", "The second of two policies allows the request.", TO_WEB)
            .stage(ROUTED)
            .stage([ALLOW_ALL])
            .expect(Expect::HEALTHY)
            .expect([Says("NetworkPolicy shop/from-pods allows this ingress")]),
        Scenario::new("calico-lookalike", "A chain of the user's is named like one of Calico's.", TO_WEB)
            .stage([
                IPTABLES,
                Run("node-b", "iptables-nft -N cali-tw-web"),
                Run("node-b", "iptables-nft -A FORWARD -j cali-tw-web"),
            ])
            .stage([Run(
                "node-b",
                "iptables-nft -A cali-tw-web -m comment --comment 'Drop if no policies passed packet' -j DROP",
            )])
            .expect(dropped)
            .expect([NoOwner])
            .repair([Run("node-b", "iptables-nft -F cali-tw-web")]),
    ]
}
