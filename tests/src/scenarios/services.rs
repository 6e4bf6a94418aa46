//! Services and hostPorts, as kube-proxy and the portmap plugin set them up, or fail to.

use super::words::*;

const STALE_PORTMAP: &str = include_str!("../../rulesets/portmap-stale.save");
const UPLINK: Step = Do(Lab::uplink);

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("cluster-ip", "A pod calls a Service whose backend is on another node.", TO_WEB)
            .stage([IPTABLES])
            .expect(Expect::HEALTHY)
            .expect([Backend("10.42.2.10:8080"), Via("KUBE-SEP-N762EGPLIJ6QCXPK"), Via("flannel.1"), Via("v-web")]),
        Scenario::new(
            "same-node",
            "A pod calls a Service whose backend is on its own bridge.",
            Target("client", "10.43.0.81:80"),
        )
        .stage([IPTABLES])
        .expect(Expect::HEALTHY)
        .expect([Backend("10.42.1.11:8080"), Via("v-local")]),
        Scenario::new(
            "node-port",
            "A host outside calls a NodePort.",
            Command("fabric", "curl -sS -m 20 192.0.2.1:30080"),
        )
        .stage([IPTABLES])
        .expect(Expect::HEALTHY)
        .expect([Backend("10.42.2.10:8080"), Via("KUBE-NODEPORTS"), Hops("MASQUERADE*10.42.1.0")]),
        Scenario::new(
            "stale-hostport",
            "A hostPort rule has outlived its pod, and stands before the rule of the pod that replaced it.",
            Target("node-a", "127.0.0.1:80"),
        )
        .stage([
            Feed("node-a", "iptables-nft-restore", STALE_PORTMAP),
            Sysctl("node-a", "ipv4/conf/all/route_localnet", "1"),
            Pod("fresh", "node-a", "10.42.1.3"),
        ])
        .expect([
            Outcome("dropped"),
            Cause("stale-dnat"),
            DecidingRule("nat CNI-DN-faa7beb049cc36ec5e604 3 observed*10.42.1.2:8080"),
            Says("CNI-HOSTPORT-DNAT"),
        ])
        .repair([Run("node-a", "iptables-nft -t nat -D CNI-HOSTPORT-DNAT 1")]),
        Scenario::new("stale-endpoint", "kube-proxy has crashed, and its rules still name a pod that is gone.", TO_WEB)
            .stage([
                IPTABLES,
                IfBridged(&Ip("web", "address del 10.42.2.10/24 dev eth0")),
                IfRouted(&Ip("node-b", "link del v-web")),
                Pod("fresh", "node-b", "10.42.2.11"),
            ])
            .expect([
                Outcome("dropped"),
                Cause("stale-dnat"),
                DecidingRule("node-a*KUBE-SEP-*10.42.2.10:8080"),
                EndsIn("node-b"),
            ])
            .repair([Run(
                "node-a",
                "iptables-nft -t nat -R KUBE-SEP-N762EGPLIJ6QCXPK 2 -p tcp -j DNAT --to 10.42.2.11:8080",
            )]),
        Scenario::new("no-endpoints", "A Service has no ready pod.", Target("client", "10.43.0.83:80"))
            .stage([IPTABLES])
            .expect([
                Outcome("rejected"),
                Cause("no-endpoints"),
                LastRule("iptables-nft filter KUBE-SERVICES 1 observed*REJECT"),
                Says("shop/empty"),
            ])
            .repair([
                Run("node-a", "iptables-nft -D KUBE-SERVICES 1"),
                Run("node-a", "iptables-nft -t nat -I KUBE-SERVICES -d 10.43.0.83 -p tcp -j DNAT --to 10.42.2.10:8080"),
            ]),
        Scenario::new(
            "no-local-endpoints",
            "A NodePort's traffic policy is Local, and this node has no backend.",
            Target("fabric", "192.0.2.1:30084"),
        )
        .stage([IPTABLES])
        .expect([Outcome("dropped"), Cause("no-local-endpoints"), Says("shop/edge"), EndsIn("node-a")])
        .repair([
            Run("node-a", "iptables-nft -D KUBE-EXTERNAL-SERVICES 1"),
            Run("node-a", "iptables-nft -t nat -A KUBE-EXT-6DIQQWZY5FTPVDUK -p tcp -j DNAT --to 10.42.1.11:8080"),
        ]),
        Scenario::new(
            "no-service-rule",
            "kube-proxy crashed before it wrote a rule, so the API server's address takes the default route.",
            Command("client", "env KUBERNETES_SERVICE_HOST=10.43.0.1 curl -sS -m 4 http://10.43.0.1:443"),
        )
        .stage([UPLINK, Serve("node-b", "0.0.0.0:6443")])
        .expect([
            Outcome("left-node"),
            Cause("no-service-rule"),
            Says("left node-a by uplink"),
            Says("kube-proxy has no rule"),
        ])
        .repair([IPTABLES]),
        Scenario::new(
            "ping-cluster-ip",
            "Only a Service's ports are translated, so a ping to it takes the default route.",
            Target("node-a", "icmp://10.43.0.80"),
        )
        .stage([IPTABLES, UPLINK])
        .expect([
            Outcome("left-node"),
            Cause("not-a-service-port"),
            Says("shop/web"),
            Says("takes only tcp 80, and not ping"),
        ])
        .instead(Target("node-a", "10.43.0.80:80")),
        Scenario::new(
            "silent-outside-host",
            "An address outside the cluster does not answer, which is no fault of kube-proxy.",
            Target("node-a", "203.0.113.9:80"),
        )
        .stage([IPTABLES, UPLINK])
        .expect([Outcome("left-node"), NoCause, Via("uplink")])
        .repair([
            Ip("fabric", "address add 203.0.113.9/32 dev lo"),
            Serve("fabric", "203.0.113.9:80"),
            Ip("node-a", "route replace default via 192.0.2.254"),
        ]),
        Scenario::new(
            "one-backend-of-two",
            "One of a Service's two backends drops its requests.",
            Repeat("client", "10.43.0.82:80", 20),
        )
        .stage([IPTABLES, Run("web", "iptables-nft -A INPUT -p tcp --dport 8080 -j DROP")])
        .expect([Outcome("dropped"), Cause("rule-drop"), EndsIn("web")])
        .repair([Run("web", "iptables-nft -F INPUT")]),
    ]
}
