//! The rules that kube-proxy writes for traffic policies, source ranges, affinity and health checks, across versions.

use super::proxy_rules::*;
use super::words::*;

/// The load balancers' addresses are on the node.
const ANNOUNCED: Step = Ip("node-a", "address add 192.0.2.100/32 dev eth0\naddress add 192.0.2.101/32 dev eth0");
/// A node with a bridge has this address on it.
const SECOND_ADDRESS: Step = IfRouted(&Ip("node-a", "address add 10.42.1.1/32 dev lo"));
const TO_EDGE: Client = Target("fabric", "192.0.2.100:80");
const TO_GATE: Client = Target("fabric", "192.0.2.101:80");
const TO_NEAR: Client = Target("client", "10.43.0.86:80");
const TO_STICKY: Client = Target("client", "10.43.0.85:80");

// These two repairs lead to the chain that has the pod `local` as its only endpoint.
const EDGE_GETS_A_LOCAL_POD: Step =
    Run("node-a", "iptables-nft -t nat -I KUBE-EXT-6DIQQWZY5FTPVDUK -j KUBE-SVL-BSIB4EJABMHG7MNS");
const NEAR_GETS_A_LOCAL_POD: Step =
    Run("node-a", "iptables-nft -t nat -I KUBE-SERVICES -d 10.43.0.86 -j KUBE-SVL-BSIB4EJABMHG7MNS");
const GATE_ALLOWS_ALL: Step =
    Run("node-a", "iptables-nft -t nat -I KUBE-FW-FYCUBP7ZIWEFYW2E -j KUBE-EXT-FYCUBP7ZIWEFYW2E");

const NO_LOCAL_ENDPOINTS: Expect = Cause("no-local-endpoints");
const OF_EDGE: Expect = Owner("kube-proxy observed Service shop/edge");
const REFUSED_BY_GATE: [Expect; 3] =
    [Outcome("dropped"), Cause("rule-drop"), Owner("kube-proxy observed Service shop/gate")];
const OUTSIDE_THE_RANGES: &str = "192.0.2.254 is outside the source ranges that Service shop/gate allows";

pub fn all() -> Vec<Scenario> {
    [
        traffic_policies(),
        source_ranges(),
        ipvs_source_ranges(),
        node_ports(),
        backends(),
        nftables_layouts(),
        in_shared_chains(),
    ]
    .concat()
}

fn traffic_policies() -> Vec<Scenario> {
    vec![
        Scenario::new("proxy-allowed-no-local", "The rule for source ranges drops an allowed client.", TO_EDGE)
            .stage([LARGE_1_29, ANNOUNCED])
            .expect([Outcome("dropped"), NO_LOCAL_ENDPOINTS, DecidingRule("KUBE-PROXY-FIREWALL"), OF_EDGE])
            .expect([Says("192.0.2.254 is within the source ranges")])
            .repair([EDGE_GETS_A_LOCAL_POD]),
        Scenario::new("proxy-marked-no-local", "1.24 marks an allowed client's packet twice.", TO_EDGE)
            .stage([IPTABLES_1_24, KUBELET_1_24, ANNOUNCED])
            .expect([Outcome("dropped"), NO_LOCAL_ENDPOINTS, DecidingRule("filter KUBE-FIREWALL 1"), OF_EDGE])
            .expect([Says("kubelet's rule*KUBE-SVL-")])
            .repair([EDGE_GETS_A_LOCAL_POD]),
        Scenario::new("proxy-internal-policy", "A ClusterIP is only for pods on the client's node.", TO_NEAR)
            .stage([LARGE_1_29])
            .expect([Outcome("dropped"), NO_LOCAL_ENDPOINTS, Says("its internalTrafficPolicy")])
            .repair([NEAR_GETS_A_LOCAL_POD]),
        Scenario::new("proxy-marked-internal-policy", "1.24 marks a pod's packet, and nothing drops it.", TO_NEAR)
            .stage([IPTABLES_1_24, KUBELET_1_24])
            .expect([NO_LOCAL_ENDPOINTS, DecidingRule("node-a*KUBE-SVL-"), Says("its internalTrafficPolicy")])
            .first_line("shop/near has traffic policy Local*left node-a by eth0")
            .repair([NEAR_GETS_A_LOCAL_POD]),
    ]
}

fn source_ranges() -> Vec<Scenario> {
    vec![
        Scenario::new("proxy-large-source-ranges", "A large cluster's load balancer refuses a source.", TO_GATE)
            .stage([LARGE_1_29, ANNOUNCED])
            .expect(REFUSED_BY_GATE)
            .expect([Says("nearest miss*source 192.0.2.254 is not in 203.0.113.0/24")])
            .first_line(OUTSIDE_THE_RANGES)
            .repair([GATE_ALLOWS_ALL]),
        Scenario::new("proxy-legacy-source-ranges", "A load balancer refuses a source in legacy iptables.", TO_GATE)
            .stage([LARGE_LEGACY_1_29, ANNOUNCED])
            .expect([Outcome("dropped"), Cause("rule-drop"), Owner("kube-proxy*Service shop/gate")])
            .first_line(OUTSIDE_THE_RANGES)
            .repair([Run("node-a", "iptables-legacy -t nat -I KUBE-FW-FYCUBP7ZIWEFYW2E -j KUBE-EXT-FYCUBP7ZIWEFYW2E")]),
        Scenario::new("proxy-marked-source-ranges", "1.24 marks a packet from outside the source ranges.", TO_GATE)
            .stage([IPTABLES_1_24, KUBELET_1_24, ANNOUNCED])
            .expect(REFUSED_BY_GATE)
            .first_line(OUTSIDE_THE_RANGES)
            .repair([GATE_ALLOWS_ALL]),
        Scenario::new(
            "proxy-marked-but-forwarded",
            "1.24 sends a pod's packet on to the load balancer, though it is outside the source ranges.",
            Target("client", "192.0.2.101:80"),
        )
        .stage([IPTABLES_1_24, KUBELET_1_24])
        .stage([Ip("fabric", "address add 192.0.2.101/32 dev switch\nroute add 10.42.1.0/24 via 192.0.2.1")])
        .expect([Outcome("rejected"), Says("outside the source ranges*node-a did not translate")])
        .repair([GATE_ALLOWS_ALL]),
        Scenario::new("proxy-ranges-not-reached", "Another rule keeps an allowed client from NAT.", TO_EDGE)
            .stage([LARGE_1_29, ANNOUNCED, EDGE_GETS_A_LOCAL_POD])
            .stage([Run("node-a", "iptables-nft -t nat -I PREROUTING -i eth0 -j ACCEPT")])
            .expect([Outcome("dropped"), Cause("rule-drop"), OF_EDGE, Says("ranges were not seen to refuse")])
            .first_line("KUBE-PROXY-FIREWALL #1 drops the SYN")
            .repair([Run("node-a", "iptables-nft -t nat -D PREROUTING 1")]),
        Scenario::new("proxy-nftables-source-ranges", "The nftables mode refuses a source before NAT.", TO_GATE)
            .stage([NFTABLES_1_34, ANNOUNCED])
            .expect(REFUSED_BY_GATE)
            .first_line(OUTSIDE_THE_RANGES)
            .repair([nft("flush chain ip kube-proxy firewall-4UILLWHR-shop/gate/tcp/http")]),
        Scenario::new("proxy-shared-source-ranges", "1.29 checks all source ranges in one nftables chain.", TO_GATE)
            .stage([NFTABLES_1_34, AS_NFTABLES_1_29, ANNOUNCED])
            .expect(REFUSED_BY_GATE)
            .first_line(OUTSIDE_THE_RANGES)
            .repair([nft("insert rule ip kube-proxy firewall-allow-check return")]),
    ]
}

fn ipvs_source_ranges() -> Vec<Scenario> {
    let refused = |name, story, client| {
        Scenario::new(name, story, client)
            .stage([ANNOUNCED, Serve("node-a", "0.0.0.0:80")])
            .expect([Outcome("dropped"), Cause("rule-drop"), Owner("kube-proxy observed")])
            .repair([Run("node-a", "iptables-nft -F")])
    };
    vec![
        refused("proxy-ipvs-marked", "The IPVS mode of 1.24 marks a packet from outside the source ranges.", TO_GATE)
            .stage([KUBELET_1_24, IPVS_MARKS])
            .first_line("192.0.2.254 is outside the source ranges that the Service at 192.0.2.101:80 allows"),
        refused("proxy-ipvs-source-ranges", "The IPVS mode refuses a source.", TO_GATE)
            .stage([IPVS_SOURCE_RANGES])
            .first_line("192.0.2.254 is outside the source ranges that the Service at 192.0.2.101:80 allows"),
        refused("proxy-ipvs-own-node", "The IPVS mode refuses its own node.", Target("node-a", "192.0.2.101:80"))
            .stage([IPVS_SOURCE_RANGES])
            .first_line("node-a is outside the source ranges that the Service at 192.0.2.101 allows"),
    ]
}

fn node_ports() -> Vec<Scenario> {
    vec![
        Scenario::new("proxy-health-check", "kube-proxy has stopped.", Target("fabric", "192.0.2.1:31084"))
            .stage([LARGE_1_29])
            .expect([Outcome("rejected"), Cause("no-listener"), Says("health check port of Service shop/edge")])
            .first_line("node-a: nothing listens on tcp 192.0.2.1:31084")
            .repair([Serve("node-a", "0.0.0.0:31084")]),
        Scenario::new("proxy-nftables-health-check", "No rule names the port.", Target("fabric", "192.0.2.1:31084"))
            .stage([NFTABLES_1_34])
            .expect([Outcome("rejected"), Cause("no-listener"), Says("or does not listen on its health check port")])
            .repair([Serve("node-a", "0.0.0.0:31084")]),
        Scenario::new(
            "proxy-node-port-address",
            "The nftables mode serves NodePorts only at the node's primary address.",
            Target("client", "10.42.1.1:30080"),
        )
        .stage([NFTABLES_1_34, SECOND_ADDRESS])
        .expect([Outcome("rejected"), Cause("no-service-rule"), Says("--nodeport-addresses")])
        .first_line("serves NodePort 30080 of Service shop/web, but not at 10.42.1.1")
        .instead(Target("client", "192.0.2.1:30080")),
        Scenario::new(
            "proxy-node-port-loopback",
            "The nftables mode leaves out 127.0.0.1.",
            Target("node-a", "127.0.0.1:30080"),
        )
        .stage([NFTABLES_1_34])
        .expect([Outcome("rejected"), Cause("no-service-rule"), Says("no NodePort at a loopback address")])
        .instead(Target("node-a", "192.0.2.1:30080")),
        Scenario::new(
            "proxy-node-port-range",
            "--nodeport-addresses leaves out an address.",
            Target("client", "10.42.1.1:30080"),
        )
        .stage([IPTABLES, Run("node-a", "iptables-nft -t nat -R KUBE-SERVICES 7 -d 192.0.2.1 -j KUBE-NODEPORTS")])
        .stage([SECOND_ADDRESS])
        .expect([Outcome("rejected"), Cause("no-service-rule"), Says("--nodeport-addresses")])
        .repair([IPTABLES]),
        Scenario::new(
            "proxy-loopback-rejected",
            "The nftables mode of 1.37 rejects a NodePort at 127.0.0.1.",
            Target("node-a", "127.0.0.1:30080"),
        )
        .stage([NFTABLES_1_34, AS_NFTABLES_1_36, LOOPBACK_REJECT])
        .expect([Outcome("rejected"), Cause("rule-drop"), Owner("kube-proxy observed Service shop/web")])
        .first_line("does not serve NodePort 30080 of Service shop/web at 127.0.0.1")
        .instead(Target("node-a", "192.0.2.1:30080")),
    ]
}

fn backends() -> Vec<Scenario> {
    let sticks = [Says("Service shop/sticky has session affinity"), Untested("1 of 2 backends; session affinity")];
    vec![
        Scenario::new("proxy-affinity", "A Service keeps each client on one backend.", TO_STICKY)
            .stage([LARGE_1_29])
            .expect(Expect::HEALTHY)
            .expect(sticks),
        Scenario::new("proxy-nftables-affinity", "A set keeps each client on one backend.", TO_STICKY)
            .stage([NFTABLES_1_34])
            .expect(Expect::HEALTHY)
            .expect(sticks),
        Scenario::new("proxy-local-backends", "One of two backends is local.", Target("fabric", "192.0.2.1:30082"))
            .stage([LARGE_1_29])
            .expect(Expect::HEALTHY)
            .expect([Untested("1 of 2 backends; externalTrafficPolicy Local")]),
    ]
}

fn nftables_layouts() -> Vec<Scenario> {
    vec![
        Scenario::new("proxy-backends-in-a-map", "One rule has both backends.", Target("client", "10.43.0.82:80"))
            .stage([NFTABLES_1_34, AS_NFTABLES_1_36])
            .expect(Expect::HEALTHY)
            .expect([Untested("1 of 2 backends; try --repeat")]),
        Scenario::new(
            "proxy-moved-masquerade",
            "A tunnel's route is gone, and only the shared masquerade rule shows the pod network.",
            TO_WEB,
        )
        .stage([NFTABLES_1_34, AS_NFTABLES_1_36, Run("node-a", "rm /run/flannel/subnet.env")])
        .stage([Ip("node-a", "route del 10.42.2.0/24")])
        .expect([Cause("overlay-route-missing"), Says("pod network 10.42.0.0/16")])
        .repair([Ip("node-a", "route add 10.42.2.0/24 via 10.42.2.0 dev flannel.1 onlink")]),
        Scenario::new(
            "proxy-without-cluster-ips",
            "A port that the Service lacks is called under 1.29, which has no set of ClusterIPs.",
            Target("client", "10.43.0.80:8080"),
        )
        .stage([NFTABLES_1_34, AS_NFTABLES_1_29])
        .expect([Cause("not-a-service-port"), Says("nftables mode; ClusterIPs known in node-a: 5")])
        .instead(TO_WEB),
    ]
}

fn in_shared_chains() -> Vec<Scenario> {
    vec![
        Scenario::new(
            "proxy-invalid-reply",
            "The reply passes a node that never saw the request.",
            Target("fabric", "10.42.2.10:8080"),
        )
        .stage([IPTABLES, Ip("fabric", "route add 10.42.2.0/24 via 192.0.2.2")])
        .stage([Ip("node-b", "route add 192.0.2.254 via 192.0.2.1")])
        .expect([Outcome("dropped"), DecidingRule("node-a*KUBE-FORWARD 1"), Owner("kube-proxy observed")])
        .first_line("INVALID, and kube-proxy forwards no such packet")
        .repair([Ip("node-b", "route del 192.0.2.254")]),
        Scenario::new("proxy-foreign-drop", "A rule in kube-proxy's chain has a comment like a Service.", TO_WEB)
            .stage([IPTABLES])
            .stage([Run("node-a", "iptables-nft -A KUBE-PROXY-FIREWALL -m comment --comment ops/4711 -j DROP")])
            .expect([Outcome("dropped"), Cause("rule-drop"), NoOwner])
            .first_line("KUBE-PROXY-FIREWALL #1 drops the SYN")
            .repair([IPTABLES]),
        Scenario::new("proxy-foreign-dnat", "A rule in kube-proxy's chain leads to a pod that is gone.", TO_WEB)
            .stage([IPTABLES])
            .stage([Run("node-a", "iptables-nft -t nat -I KUBE-SERVICES -d 10.43.0.80 -j DNAT --to 10.42.1.99")])
            .expect([Outcome("dropped"), Cause("stale-dnat"), NoOwner])
            .repair([IPTABLES]),
    ]
}
