//! Rules and policies that stop a request, its reply, or the tunnel packet around it.

use super::words::*;

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("pod-firewall", "The backend's own firewall drops the request.", TO_WEB)
            .stage([IPTABLES, Run("web", "iptables-nft -A INPUT -p tcp --dport 8080 -j DROP")])
            .expect([Outcome("dropped"), Cause("rule-drop"), Via("v-client"), EndsIn("web")])
            .expect([LastRule("web iptables-nft filter INPUT 1 observed*-p tcp -m tcp --dport 8080 -j DROP")])
            .repair([Run("web", "iptables-nft -D INPUT 1")]),
        Scenario::new("forward-policy", "Docker has set the far node's FORWARD policy to DROP.", TO_WEB)
            .stage([IPTABLES, Run("node-b", "iptables-nft -P FORWARD DROP")])
            .expect([Outcome("dropped"), Cause("policy-drop"), Via("node-b"), EndsIn("node-b")])
            .expect([DecidingRule("node-b iptables-nft filter FORWARD policy"), LastRule("node-a*KUBE-POSTROUTING 1")])
            .repair([Run("node-b", "iptables-nft -A FORWARD -s 10.42.0.0/16 -j ACCEPT")]),
        Scenario::new("reset-by-rule", "A rule on the far node refuses with a TCP reset.", TO_WEB)
            .stage([IPTABLES, Run("node-b", "iptables-nft -A FORWARD -p tcp -j REJECT --reject-with tcp-reset")])
            .expect([Outcome("rejected"), Cause("rule-drop"), LastRule("node-b*FORWARD 1 observed*tcp-reset")])
            .repair([Run("node-b", "iptables-nft -F FORWARD")]),
        Scenario::new("reply-dropped", "The request arrives, and a rule drops the reply.", TO_WEB)
            .stage([IPTABLES, Run("node-a", "iptables-nft -I FORWARD -p tcp --sport 8080 -j DROP")])
            .expect([Outcome("dropped"), Cause("rule-drop"), Via("web"), Says("drops the reply")])
            .expect([LastRule("node-a*filter FORWARD 1 observed*--sport 8080")])
            .repair([Run("node-a", "iptables-nft -D FORWARD 1")]),
        Scenario::new("tunnel-port-closed", "The far node's firewall lets SSH in, but not the overlay's UDP.", TO_WEB)
            .stage([
                IPTABLES,
                Run("node-b", "iptables-nft -A INPUT -p tcp --dport 22 -j ACCEPT"),
                Run("node-b", "iptables-nft -A INPUT -p udp -j DROP"),
            ])
            .expect([
                Outcome("dropped"),
                Cause("rule-drop"),
                LastRule("node-b*filter INPUT 2 observed"),
                Says("drops the vxlan packet"),
            ])
            .repair([Run("node-b", "iptables-nft -I INPUT -p udp --dport 8472 -j ACCEPT")]),
        Scenario::new("set-misses-client", "A network policy's ipset lacks the client.", TO_WEB)
            .stage([
                IPTABLES,
                Feed("node-b", "ipset restore", "create allowed hash:ip\nadd allowed 10.42.1.11\n"),
                Run("node-b", "iptables-nft -A FORWARD -d 10.42.2.10 -m set --match-set allowed src -j ACCEPT"),
                Run("node-b", "iptables-nft -A FORWARD -d 10.42.2.10 -j DROP"),
            ])
            .expect([
                Outcome("dropped"),
                Cause("rule-drop"),
                LastRule("node-b*filter FORWARD 2 "),
                Says("is not in set allowed"),
            ])
            .repair([Run("node-b", "ipset add allowed 10.42.1.10")]),
        Scenario::new("stuck-in-queue", "A program takes packets from NFQUEUE, and never decides on them.", TO_WEB)
            .stage([
                IPTABLES,
                Do(|lab| lab.hold_queue("node-b", usize::MAX)),
                Run("node-b", "iptables-nft -A FORWARD -j NFQUEUE --queue-num 0"),
            ])
            .expect([Outcome("unknown"), NoCause, EndsIn("node-b")])
            .repair([Run("node-b", "iptables-nft -F FORWARD")]),
    ]
}
