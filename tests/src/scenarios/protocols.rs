//! UDP, ICMP, and packets that change their shape on the way.

use super::words::*;

const DNS: Step = ServeUdp("web", "0.0.0.0:5353");
const COLLECTOR: Step = Do(|lab| {
    lab.keep(lab.within("web", || std::net::UdpSocket::bind("0.0.0.0:514"))?);
    Ok(())
});

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("udp", "A pod asks the cluster's DNS.", Target("client", "udp://10.43.0.10:53"))
            .stage([IPTABLES, DNS])
            .expect(Expect::HEALTHY)
            .expect([Backend("10.42.2.10:5353"), Via("web")]),
        Scenario::new(
            "udp-unconnected",
            "A socket that is not connected names its address as it sends.",
            Command("client", "sh -c 'echo hello | socat -t 9 - UDP-SENDTO:10.43.0.10:53,readbytes=6 | grep hello'"),
        )
        .stage([IPTABLES, DNS])
        .expect(Expect::HEALTHY)
        .expect([Backend("10.42.2.10:5353"), Says("10.42.2.10:5353 in web, and the answer came back")]),
        Scenario::new(
            "udp-unanswered",
            "A datagram reaches a server that never answers, as a log collector does.",
            Command("client", "sh -c 'echo hello | socat -u - UDP:10.42.2.10:514'"),
        )
        .stage([COLLECTOR])
        .expect(Expect::HEALTHY)
        .expect([Via("web"), Says("no answer came")]),
        Scenario::new(
            "resolver-blocked",
            "A name does not resolve, since a rule drops DNS.",
            Command("client", "curl -sS -m 8 web.shop"),
        )
        .stage([IPTABLES, DNS, Run("node-b", "iptables-nft -A FORWARD -p udp -j DROP")])
        .expect([Outcome("dropped"), Cause("rule-drop"), Backend("10.42.2.10:5353"), EndsIn("node-b")])
        .repair([Run("node-b", "iptables-nft -F FORWARD")]),
        Scenario::new("ping", "A pod pings a pod on the other node.", Command("client", "ping -c 1 -W 20 10.42.2.10"))
            .stage([IPTABLES])
            .expect(Expect::HEALTHY)
            .expect([Via("flannel.1"), Via("web")]),
        Scenario::new(
            "fragments",
            "A ping is too large for one packet.",
            Command("client", "ping -c 1 -W 20 -s 4000 10.42.2.10"),
        )
        .stage([IPTABLES])
        .expect(Expect::HEALTHY)
        .expect([Via("web")]),
        Scenario::new(
            "fragments-refused",
            "A datagram is too large for one packet, and nothing listens for it.",
            Command("client", "sh -c 'head -c 4000 /dev/zero | socat -t 2 - UDP:10.42.2.10:514'"),
        )
        .expect([Outcome("rejected"), Cause("no-listener"), EndsIn("web")])
        .repair([COLLECTOR]),
        Scenario::new(
            "bulk",
            "A large response is segmented and merged on its way.",
            Target("client", "http://10.43.0.80/big"),
        )
        .stage([IPTABLES, Run("node-b", "ethtool -K eth0 tx off gro on"), Run("node-a", "ethtool -K eth0 gro on")])
        .expect(Expect::HEALTHY),
        Scenario::new(
            "bridge-flood",
            "The bridge learns nothing, and copies each frame to every port.",
            Target("client", "10.43.0.81:80"),
        )
        .bridged_only()
        .stage([
            IPTABLES,
            Pod("other", "node-a", "10.42.1.12"),
            Ip(
                "node-a",
                "link set v-local type bridge_slave learning off\nlink set v-local type bridge_slave fdb_flush",
            ),
        ])
        .expect(Expect::HEALTHY)
        .expect([Via("local")]),
        Scenario::new(
            "redirect",
            "A sidecar's rule redirects the request to a local proxy.",
            Target("client", "10.43.0.80:80"),
        )
        .stage([
            Serve("client", "0.0.0.0:15001"),
            Run("client", "iptables-nft -t nat -A OUTPUT -p tcp --dport 80 -j REDIRECT --to-ports 15001"),
        ])
        .expect(Expect::HEALTHY)
        .expect([Backend("127.0.0.1:15001")]),
        Scenario::new(
            "connect-rewritten",
            "A socket program turns the Service's address into that of a pod that is gone.",
            TO_WEB,
        )
        .guest_only()
        .stage([Do(|lab| lab.rewrite_connects("10.43.0.80", "10.42.2.77:8080"))])
        .expect([Outcome("dropped"), Cause("neighbour-unreachable"), Backend("10.42.2.77:8080"), EndsIn("node-b")])
        .expect([Hops("\"connect\""), Says("socket program rewrote 10.43.0.80:80 → 10.42.2.77:8080")])
        .repair([Pod("late", "node-b", "10.42.2.77")]),
    ]
}
