//! The same answers from legacy iptables and native nftables, and from long chains.

use super::words::*;

const LEGACY_GUARD: &str = "*filter
:guard - [0:0]
-A FORWARD -j guard
-A guard -s 10.42.1.11 -j DROP
-A guard -p udp -j RETURN
-A guard -s 10.42.1.0/28 -j DROP
-A guard -d 10.42.2.99 -j DROP
COMMIT
";

const SECOND_TABLE: &str = "table inet host {
    chain through {
        type filter hook forward priority filter + 10
        ct state established,related accept
        iifname cni0 accept
        reject with icmpx admin-prohibited
    }
}";

/// On Linux 5.10, br_netfilter skips a chain whose priority is 0.
const BRIDGE_TABLE: &str = "table bridge ports {
    chain across {
        type filter hook forward priority filter
        ip daddr 10.42.1.11 tcp dport 8080 drop
    }
}";

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("legacy", "kube-proxy uses legacy iptables.", TO_WEB)
            .stage([KubeProxy(Proxy::Legacy)])
            .expect(Expect::HEALTHY)
            .expect([Backend("10.42.2.10:8080"), Via("KUBE-SEP-N762EGPLIJ6QCXPK"), Hops("iptables-legacy")]),
        Scenario::new("legacy-drop", "One bare DROP among several, in legacy iptables.", TO_WEB)
            .stage([KubeProxy(Proxy::Legacy), Feed("node-b", "iptables-legacy-restore", LEGACY_GUARD)])
            .expect([Outcome("dropped"), Cause("rule-drop"), LastRule("node-b iptables-legacy filter guard 3 ")])
            .expect([WithKprobes(&LastRule("guard 3 observed"))])
            .repair([Run("node-b", "iptables-legacy -D guard 3")]),
        Scenario::new(
            "legacy-beats-nft",
            "A forgotten legacy rule translates before kube-proxy's, which iptables-nft does not show.",
            Target("node-a", "10.43.0.81:80"),
        )
        .stage([
            IPTABLES,
            Run("node-a", "iptables-legacy -t nat -A OUTPUT -d 10.43.0.81 -p tcp -j DNAT --to 10.42.1.99:8080"),
        ])
        .expect([Outcome("dropped"), Cause("stale-dnat"), DecidingRule("iptables-legacy nat OUTPUT 1 *10.42.1.99")])
        .repair([Run("node-a", "iptables-legacy -t nat -F")]),
        Scenario::new("nftables", "kube-proxy is in nftables mode.", TO_WEB)
            .stage([KubeProxy(Proxy::Nftables)])
            .expect(Expect::HEALTHY)
            .expect([Backend("10.42.2.10:8080"), Via("service-KHN6ECMT-shop/web/tcp/http"), Hops("@service-ips")]),
        Scenario::new(
            "nftables-no-endpoints",
            "A verdict map rejects an empty Service.",
            Target("client", "10.43.0.83:80"),
        )
        .stage([KubeProxy(Proxy::Nftables)])
        .expect([Outcome("rejected"), Cause("no-endpoints"), Says("shop/empty")])
        .expect([LastRule("nftables*kube-proxy reject-chain 1 observed reject")])
        .repair([Run(
            "node-a",
            "nft add element ip kube-proxy service-ips \
                 { 10.43.0.83 . tcp . 80 : goto service-KHN6ECMT-shop/web/tcp/http }",
        )]),
        Scenario::new(
            "nftables-map-drop",
            "A verdict map drops a NodePort's outside traffic.",
            Target("fabric", "192.0.2.1:30084"),
        )
        .stage([KubeProxy(Proxy::Nftables)])
        .expect([Outcome("dropped"), Cause("no-local-endpoints"), Says("shop/edge")])
        .expect([LastRule("nftables*nodeport-endpoints-check 1 observed*@no-endpoint-nodeports")])
        .repair([Run(
            "node-a",
            "nft add rule ip kube-proxy external-KD2G2ZC4-shop/edge/tcp/http goto service-VAZCU3Z4-shop/local/tcp/http",
        )]),
        Scenario::new("second-table", "iptables accepts, and an nftables table on the same hook rejects.", TO_WEB)
            .stage([
                IPTABLES,
                Run("node-b", "iptables-nft -A FORWARD -j ACCEPT"),
                Feed("node-b", "nft -f -", SECOND_TABLE),
            ])
            .expect([
                Outcome("rejected"),
                Cause("rule-drop"),
                LastRule("node-b nftables*host through 3 observed reject"),
            ])
            .repair([Run("node-b", "nft insert rule inet host through ip saddr 10.42.0.0/16 accept")]),
        Scenario::new(
            "bridge-table",
            "An nftables bridge table drops between two pods.",
            Target("client", "10.42.1.11:8080"),
        )
        .bridged_only()
        .stage([Feed("node-a", "nft -f -", BRIDGE_TABLE)])
        .expect([Outcome("dropped"), Cause("rule-drop"), LastRule("nftables*ports across 1 *tcp dport 8080 drop")])
        .repair([Run("node-a", "nft flush table bridge ports")]),
        Scenario::new("long-chain", "The last of 3,000 rules drops the request.", TO_WEB)
            .stage([IPTABLES, Do(long_chain)])
            .expect([Outcome("dropped"), Cause("rule-drop"), LastRule("filter blocked 3000 observed*10.42.2.10")])
            .repair([Run("node-b", "iptables-nft -D blocked 3000")]),
    ]
}

fn long_chain(lab: &Lab) -> Result<()> {
    let others: String = (1..3000).map(|n| format!("-A blocked -d 198.19.{}.{} -j DROP\n", n / 256, n % 256)).collect();
    let rules =
        format!("*filter\n:blocked - [0:0]\n-A FORWARD -j blocked\n{others}-A blocked -d 10.42.2.10 -j DROP\nCOMMIT\n");
    lab.feed("node-b", "iptables-nft-restore", &rules).map(drop)
}
