//! What kube-proxy writes for large clusters and load balancers, and what it has failed to write.

use super::words::*;

const LOAD_BALANCER: Step = Run(
    "node-a",
    "iptables-nft -t nat -I KUBE-SERVICES -d 192.0.2.100 -p tcp --dport 80 \
     -m comment --comment 'shop/web:http loadbalancer IP' -j KUBE-EXT-67NZLRHBNDSAWJRO",
);

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(
            "large-cluster-stale-endpoint",
            "The rule of a pod that is gone has no comment.",
            Target("client", "10.43.0.81:80"),
        )
        .stage([Do(without_comments), Ip("node-a", "link del v-local")])
        .expect([Outcome("dropped"), Cause("stale-dnat"), Owner("kube-proxy observed Service shop/local")])
        .expect([Says("still lists it as an endpoint of shop/local")])
        .repair([Pod("fresh", "node-a", "10.42.1.11")]),
        Scenario::new(
            "large-cluster-backends",
            "A Service's two backends have no comments.",
            Target("client", "10.43.0.82:80"),
        )
        .stage([Do(without_comments)])
        .expect(Expect::HEALTHY)
        .expect([Untested("tested 1 of 2 backends")]),
        // kubernetes/kubernetes#109575
        Scenario::new(
            "source-ranges",
            "A load balancer's source ranges leave out the pods.",
            Target("client", "192.0.2.100:80"),
        )
        .stage([
            IPTABLES,
            Run("node-a", "iptables-nft -t nat -N KUBE-FW-67NZLRHBNDSAWJRO"),
            Run(
                "node-a",
                "iptables-nft -t nat -I KUBE-SERVICES -d 192.0.2.100 -p tcp --dport 80 \
                 -m comment --comment 'shop/web:http loadbalancer IP' -j KUBE-FW-67NZLRHBNDSAWJRO",
            ),
            Run(
                "node-a",
                "iptables-nft -A KUBE-PROXY-FIREWALL -d 192.0.2.100 -p tcp --dport 80 -m comment \
                --comment 'shop/web:http traffic not accepted by KUBE-FW-67NZLRHBNDSAWJRO' -j DROP",
            ),
        ])
        .expect([Outcome("dropped"), Cause("rule-drop"), Owner("kube-proxy observed Service shop/web")])
        .first_line("10.42.1.10 is outside the source ranges that Service shop/web allows")
        .repair([LOAD_BALANCER]),
        // metallb/metallb#2274
        Scenario::new(
            "address-not-announced",
            "No node answers for a load balancer's address.",
            Target("fabric", "192.0.2.100:80"),
        )
        .stage([IPTABLES, LOAD_BALANCER])
        .expect([Outcome("dropped"), Cause("neighbour-unreachable"), Says("is an address of Service shop/web")])
        .repair([Ip("node-a", "address add 192.0.2.100/32 dev eth0"), Ip("fabric", "neighbour flush to 192.0.2.100")]),
        Scenario::new(
            "node-port-rule-missing",
            "kube-proxy has not written a NodePort's rule.",
            Target("fabric", "192.0.2.1:30080"),
        )
        .stage([IPTABLES, Run("node-a", "iptables-nft -t nat -F KUBE-NODEPORTS")])
        .expect([Outcome("rejected"), Cause("no-listener")])
        .first_line("kube-proxy has no NodePort 30080")
        .repair([IPTABLES]),
        // kubernetes/kubernetes#20677
        Scenario::new(
            "other-target-port",
            "The backend listens on another port than the Service's targetPort.",
            TO_WEB,
        )
        .stage([IPTABLES, StopServers("web"), Serve("web", "0.0.0.0:3000"), Serve("web", "127.0.0.1:2000")])
        .expect([Outcome("rejected"), Cause("no-listener"), Says("web listens on tcp 3000")])
        .repair([Serve("web", "0.0.0.0:8080")]),
    ]
}

/// Above 1,000 endpoints, kube-proxy leaves out the comments in the chains of Services and endpoints.
fn without_comments(lab: &Lab) -> Result<()> {
    let bare = |line: &str| {
        (line.starts_with("-A KUBE-SVC-") || line.starts_with("-A KUBE-SEP-")).then_some(())?;
        let (before, comment) = line.split_once(" -m comment --comment \"")?;
        Some(format!("{before}{}", comment.split_once('"')?.1))
    };
    let lines = include_str!("../../rulesets/iptables.save").lines();
    let rules: String = lines.map(|line| bare(line).unwrap_or_else(|| line.to_owned()) + "\n").collect();
    lab.feed("node-a", "iptables-nft-restore", &rules).map(drop)
}
