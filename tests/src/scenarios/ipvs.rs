//! kube-proxy's IPVS mode.

use super::words::*;

const IPVS: Step = KubeProxy(Proxy::Ipvs);
const FIXED_PORT: &str = "curl -sS -m 5 --local-port 40000 -H 'Connection: close' 10.43.0.80";

pub fn all() -> Vec<Scenario> {
    let scenarios = [
        Scenario::new("ipvs", "The node calls a Service that IPVS balances.", Target("node-a", "10.43.0.80:80"))
            .stage([IPVS])
            .expect(Expect::HEALTHY)
            .expect([Backend("10.42.2.10:8080"), Hops("\"scheduler\":\"rr\""), Via("flannel.1")]),
        Scenario::new("ipvs-no-backend", "A virtual server has no real server.", Target("client", "10.43.0.83:80"))
            .stage([IPVS])
            .expect([Outcome("rejected"), Cause("ipvs-no-backend"), Says("IPVS virtual server 10.43.0.83:80")])
            .repair([Run("node-a", "ipvsadm -a -t 10.43.0.83:80 -r 10.42.2.10:8080 -m")]),
        Scenario::new(
            "ipvs-never-synced",
            "A new node's kube-proxy never reached the API server, so it has no virtual servers.",
            Command("client", "env KUBERNETES_SERVICE_HOST=172.31.0.1 curl -sS -m 4 http://172.31.0.1:443"),
        )
        .stage([Ip("node-a", "link add kube-ipvs0 type dummy"), Do(Lab::uplink)])
        .expect([
            Outcome("left-node"),
            Cause("no-service-rule"),
            Says("has no IPVS virtual server for the Service address"),
            Via("uplink"),
        ])
        .repair([
            Ip("node-a", "address add 172.31.0.1/32 dev kube-ipvs0"),
            Feed(
                "node-a",
                "ipvsadm --restore",
                "-A -t 172.31.0.1:443 -s rr\n-a -t 172.31.0.1:443 -r 10.42.2.10:8080 -m\n",
            ),
        ]),
        Scenario::new(
            "ipvs-stale-connection",
            "In a rollout, a reused source port follows an old IPVS connection to a pod that is gone.",
            Command("client", FIXED_PORT),
        )
        .stage([
            IPVS,
            Sysctl("node-a", "ipv4/vs/conn_reuse_mode", "0"),
            // Without TIME_WAIT, the port is free again at once.
            Sysctl("client", "ipv4/tcp_max_tw_buckets", "0"),
            Run("client", FIXED_PORT),
            Pod("fresh", "node-b", "10.42.2.11"),
            Run("node-a", "ipvsadm -a -t 10.43.0.80:80 -r 10.42.2.11:8080 -m"),
            Run("node-a", "ipvsadm -e -t 10.43.0.80:80 -r 10.42.2.10:8080 -m -w 0"),
            Ip("node-b", "link del v-web\nneighbour flush dev cni0"),
        ])
        .expect([
            Outcome("dropped"),
            Cause("ipvs-stale-connection"),
            Says("10.42.2.10:8080, which has weight 0"),
            Says("conn_reuse_mode"),
        ])
        .instead(TO_WEB),
        // kubernetes/kubernetes#71809
        Scenario::new("ipvs-affinity", "Session affinity keeps a client on a pod that is gone.", TO_WEB)
            .stage([
                IPVS,
                Run("node-a", "ipvsadm -E -t 10.43.0.80:80 -s rr -p 10800"),
                Run("client", "curl -sS -m 20 10.43.0.80"),
                Pod("fresh", "node-b", "10.42.2.11"),
                Run("node-a", "ipvsadm -a -t 10.43.0.80:80 -r 10.42.2.11:8080 -m"),
                Run("node-a", "ipvsadm -e -t 10.43.0.80:80 -r 10.42.2.10:8080 -m -w 0"),
                Ip("node-b", "link del v-web\nneighbour flush dev cni0"),
            ])
            .expect([Outcome("dropped"), Cause("ipvs-stale-connection"), Says("expire_quiescent_template is 0")])
            .expect([Says("its template for 10.42.1.10 names 10.42.2.10:8080")])
            .first_line("session affinity in node-a sends it to 10.42.2.10:8080, which has weight 0")
            .repair([Sysctl("node-a", "ipv4/vs/expire_quiescent_template", "1")]),
        Scenario::new(
            "ipvs-direct",
            "IPVS routes directly to a backend that holds the address too.",
            Target("fabric", "203.0.113.80:8080"),
        )
        .stage([
            Ip("fabric", "route add 203.0.113.80 via 192.0.2.1"),
            Ip("node-a", "address add 203.0.113.80/32 dev lo"),
            Ip("node-b", "address add 203.0.113.80/32 dev lo"),
            Serve("node-b", "0.0.0.0:8080"),
            Run("node-a", "ipvsadm -A -t 203.0.113.80:8080 -s rr"),
            Run("node-a", "ipvsadm -a -t 203.0.113.80:8080 -r 192.0.2.2 --gatewaying"),
        ])
        .expect(Expect::HEALTHY)
        .expect([Via("node-a"), Via("node-b"), Hops("\"kind\":\"ipvs\"")]),
        Scenario::new("ipvs-tunnel", "IPVS sends to its backend inside IPIP.", Target("fabric", "203.0.113.80:8080"))
            .stage([
                Ip("fabric", "route add 203.0.113.80 via 192.0.2.1"),
                Ip("node-a", "address add 203.0.113.80/32 dev lo"),
                Ip(
                    "node-b",
                    "link add from-ipvs up type ipip local 192.0.2.2\naddress add 203.0.113.80/32 dev from-ipvs",
                ),
                Serve("node-b", "0.0.0.0:8080"),
                Run("node-a", "ipvsadm -A -t 203.0.113.80:8080 -s rr"),
                Run("node-a", "ipvsadm -a -t 203.0.113.80:8080 -r 192.0.2.2 --ipip"),
            ])
            .expect(Expect::HEALTHY)
            .expect([Via("from-ipvs"), Hops("\"kind\":\"ipvs\"")]),
    ];
    scenarios.map(Scenario::guest_only).into()
}
