//! UDP, ICMP, IPv6, and packets that change their shape on the way.

use super::words::*;

const DNS: Step = ServeUdp("web", "0.0.0.0:5353");
/// Dual stack on node-a, with one Service whose backend is `local`.
const IPV6: [Step; 7] = [
    Ip("node-a", "address add 2001:db8:1::1/64 dev cni0 nodad\naddress add fe80::1/64 dev cni0 nodad"),
    Ip("client", "address add 2001:db8:1::10/64 dev eth0 nodad\nroute add default via 2001:db8:1::1"),
    Ip("local", "address add 2001:db8:1::11/64 dev eth0 nodad"),
    Sysctl("node-a", "ipv6/conf/all/forwarding", "1"),
    Sysctl("node-a", "bridge/bridge-nf-call-ip6tables", "1"),
    Run("node-a", "ip6tables-nft -t nat -A PREROUTING -d 2001:db8:43::81 -p tcp -j DNAT --to [2001:db8:1::11]:8080"),
    Serve("local", "[2001:db8:1::11]:8080"),
];
const TO_IPV6_SERVICE: Client = Target("client", "[2001:db8:43::81]:80");

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("udp", "A pod asks the cluster's DNS.", Target("client", "udp://10.43.0.10:53"))
            .stage([IPTABLES, DNS])
            .expect(Expect::HEALTHY)
            .expect([Backend("10.42.2.10:5353"), Via("web")]),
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
        Scenario::new("ipv6-drop", "The backend of an IPv6 Service drops the request.", TO_IPV6_SERVICE)
            .stage(IPV6)
            .stage([Run("local", "ip6tables-nft -A INPUT -p tcp --dport 8080 -j DROP")])
            .expect([Outcome("dropped"), Cause("rule-drop"), Backend("[2001:db8:1::11]:8080")])
            .expect([LastRule("local*filter INPUT 1 observed*8080")])
            .repair([Run("local", "ip6tables-nft -F INPUT")]),
        Scenario::new(
            "ipv6-dead-neighbour",
            "Nobody answers NDP for the address of a ping.",
            Target("client", "icmp://[2001:db8:1::77]"),
        )
        .stage(IPV6)
        .expect([Outcome("dropped"), Cause("neighbour-unreachable"), Says("2001:db8:1::77")])
        .repair([Ip("local", "address add 2001:db8:1::77/64 dev eth0 nodad")]),
    ]
}
