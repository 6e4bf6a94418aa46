//! The packets that IPVS itself drops, or no longer knows.

use super::words::*;

const IPVS: Step = KubeProxy(Proxy::Ipvs);
const ECHO: &str = "sh -c 'echo hello | socat -T 3 -t 3 - UDP:10.43.0.10:53,sourceport=40000,readbytes=6 | grep hello'";
const FIXED_PORT: &str = "curl -sS -m 20 --local-port 40000 10.43.0.80";
/// Two requests on one connection, with a pause between them.
const WITH_A_PAUSE: &str = r#"sh -c '(printf "GET / HTTP/1.1\r\n\r\n"; sleep 5; printf "GET / HTTP/1.0\r\n\r\n"; sleep 1) |
    socat -t 3 - TCP:10.43.0.80:80 | grep -c "200 OK" | grep -x 2'"#;
/// A request that fills most of one segment.
const LONG_REQUEST: &str = r#"sh -c 'curl -sS -m 4 -H "Padding: $(printf %01200d 0)" 10.43.0.80'"#;

pub fn all() -> Vec<Scenario> {
    [on_the_way_out(), by_connection()].concat().into_iter().map(Scenario::guest_only).collect()
}

fn on_the_way_out() -> Vec<Scenario> {
    vec![
        Scenario::new("ipvs-no-route", "The route to a real server's node is a blackhole.", TO_WEB)
            .stage([IPVS, Ip("node-a", "route add blackhole 10.42.2.10")])
            // With a second real server, only the connection's entry shows which was chosen.
            .stage([Run("node-a", "ipvsadm -a -t 10.43.0.80:80 -r 10.42.1.11:8080 -m -w 0")])
            .expect([Outcome("dropped"), Cause("no-route"), EndsIn("node-a"), Says("blackhole 10.42.2.10/32")])
            .first_line("IPVS has no route for the SYN to the real server 10.42.2.10:8080")
            .repair([Ip("node-a", "route del blackhole 10.42.2.10")]),
        Scenario::new(
            "ipvs-mtu",
            "A request is too big for IPVS's route, and the client's firewall drops ICMP.",
            Command("client", LONG_REQUEST),
        )
        .stage([IPVS, Ip("node-a", "link set flannel.1 mtu 1100")])
        .stage([Ip("web", "route replace default via 10.42.2.1 advmss 1400")])
        .stage([Run("client", "iptables-nft -A INPUT -p icmp -j DROP")])
        .expect([Outcome("dropped"), Cause("mtu"), EndsIn("node-a"), Says("got no further than client")])
        .first_line("IPVS's MTU to the real server 10.42.2.10:8080 is 1100")
        .repair([Ip("node-a", "link set flannel.1 mtu 1450")]),
        Scenario::new(
            "ipvs-from-loopback",
            "A NodePort is called on 127.0.0.1, and its backend is on another node.",
            Target("node-a", "127.0.0.1:30080"),
        )
        .stage([IPVS])
        .stage([Feed(
            "node-a",
            "ipvsadm --restore",
            "-A -t 127.0.0.1:30080 -s rr\n-a -t 127.0.0.1:30080 -r 10.42.2.10:8080 -m\n",
        )])
        .expect([Outcome("dropped"), NoCause, EndsIn("node-a")])
        .first_line("IPVS sends nothing from 127.0.0.1 to another host, and the real server 10.42.2.10:8080")
        .instead(Target("node-a", "192.0.2.1:30080")),
        Scenario::new("ipvs-ttl", "The client's packets may cross no router, and IPVS counts as one.", TO_WEB)
            .stage([IPVS, Sysctl("client", "ipv4/ip_default_ttl", "1")])
            .expect([Outcome("dropped"), NoCause, EndsIn("node-a")])
            .first_line("IPVS counts as a hop, and the SYN came with TTL 1")
            .repair([Sysctl("client", "ipv4/ip_default_ttl", "64")]),
    ]
}

fn by_connection() -> Vec<Scenario> {
    vec![
        Scenario::new(
            "ipvs-backend-removed",
            "A DNS pod is replaced, and a client goes on asking from the same port.",
            Command("client", ECHO),
        )
        .stage([IPVS, ServeUdp("web", "0.0.0.0:5353"), Run("client", ECHO)])
        .stage([Feed(
            "node-a",
            "ipvsadm --restore",
            "-a -u 10.43.0.10:53 -r 10.42.2.11:5353 -m\n-d -u 10.43.0.10:53 -r 10.42.2.10:5353\n",
        )])
        .stage([Pod("fresh", "node-b", "10.42.2.11"), ServeUdp("fresh", "0.0.0.0:5353")])
        .expect([Outcome("dropped"), Cause("ipvs-stale-connection"), Says("expire_nodest_conn is 0")])
        .first_line("IPVS drops the datagram, as its connection's real server 10.42.2.10:5353 was removed")
        // IPVS drops one more datagram as it lets the entry go.
        .repair([Sysctl("node-a", "ipv4/vs/expire_nodest_conn", "1")])
        .repair([Run("client", "sh -c 'echo hello | socat -u - UDP:10.43.0.10:53,sourceport=40000'")]),
        Scenario::new(
            "ipvs-draining",
            "A DNS pod has stopped serving, and its flows stay with it.",
            Command("client", ECHO),
        )
        .stage([IPVS, ServeUdp("web", "0.0.0.0:5353"), Run("client", ECHO), StopServers("web")])
        .stage([Run("node-a", "ipvsadm -e -u 10.43.0.10:53 -r 10.42.2.10:5353 -m -w 0")])
        .expect([Outcome("rejected"), Cause("no-listener"), EndsIn("web")])
        .expect([Says("IPVS in node-a keeps this connection on 10.42.2.10:5353, which now has weight 0")])
        .repair([ServeUdp("web", "0.0.0.0:5353")]),
        Scenario::new(
            "ipvs-idle",
            "A connection is idle for longer than IPVS remembers it.",
            Command("client", WITH_A_PAUSE),
        )
        .stage([IPVS, Run("node-a", "ipvsadm --set 2 0 0")])
        .expect([NoCause, EndsIn("node-a"), Says("a TCP keepalive more often than every 2 s")])
        .first_line("IPVS has no entry for this connection to 10.43.0.80:80: it was idle for")
        .repair([Run("node-a", "ipvsadm --set 900 0 0")]),
        Scenario::new(
            "ipvs-port-reused",
            "A client tries again from the same port, after its backend was drained; the first SYN is lost.",
            Command("client", FIXED_PORT),
        )
        .stage([IPVS, Sysctl("node-a", "ipv4/vs/expire_nodest_conn", "1"), Pod("fresh", "node-b", "10.42.2.11")])
        .stage([Run("web", "iptables-nft -A INPUT -p tcp -j DROP")])
        .stage([Run("client", "sh -c '! curl -s -m 2 --local-port 40000 10.43.0.80'")])
        .stage([Feed(
            "node-a",
            "ipvsadm --restore",
            "-a -t 10.43.0.80:80 -r 10.42.2.11:8080 -m\n-e -t 10.43.0.80:80 -r 10.42.2.10:8080 -m -w 0\n",
        )])
        .expect(Expect::HEALTHY)
        .expect([Says("conn_reuse_mode 1, IPVS drops a SYN from the port of an old connection")]),
    ]
}
