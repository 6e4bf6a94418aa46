//! Losses that a setting explains, or that only look like a server's silence.

use super::words::*;

const TO_IPV6_SERVER: Client = Target("node-a", "[2001:db8:5::2]:8080");
/// node-b serves at an address that is not on the nodes' own network.
const IPV6_NODES: [Step; 3] = [
    Ip("node-a", "address add 2001:db8::1/64 dev eth0 nodad"),
    Ip("node-b", "address add 2001:db8::2/64 dev eth0 nodad\naddress add 2001:db8:5::2/128 dev lo"),
    Serve("node-b", "[::]:8080"),
];
const ROUTE_TO_SERVER: Step = Ip("node-a", "route add 2001:db8:5::2 via 2001:db8::2");
const FIREWALLD: Step = Feed("node-b", "nft -f -", include_str!("../../rulesets/firewalld-2.nft"));

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("adverts-ignored", "A node that forwards IPv6 has no default route.", TO_IPV6_SERVER)
            .stage(IPV6_NODES)
            .stage([Sysctl("node-a", "ipv6/conf/all/forwarding", "1")])
            .expect([Outcome("not-sent"), Cause("no-route"), Says("node-a forwards IPv6*accept_ra is 2")])
            .repair([ROUTE_TO_SERVER]),
        Scenario::new(
            "firewalld-rpfilter",
            "The server's way back to its client is by another device.",
            TO_IPV6_SERVER,
        )
        .stage(IPV6_NODES)
        .stage([ROUTE_TO_SERVER, FIREWALLD, Ip("node-b", "route add 2001:db8::1 dev flannel.1")])
        .stage([Ip("node-b", "link set eth0 address 02:42:00:00:06:02")])
        .stage([Ip("node-a", "neighbour add 2001:db8::2 lladdr 02:42:00:00:06:02 dev eth0")])
        .expect([Cause("rule-drop"), Owner("firewalld observed"), Says("IPv6_rpfilter*came in by eth0*dev flannel.1")])
        .repair([Ip("node-b", "route del 2001:db8::1")])
        .repair([Run("node-b", "nft add rule inet firewalld filter_IN_public_allow tcp dport 8080 accept")]),
        Scenario::new(
            "ipsec-no-association",
            "A policy demands IPsec, and nothing negotiates it.",
            Target("node-a", "192.0.2.2:8080"),
        )
        .stage([Serve("node-b", "0.0.0.0:8080")])
        .stage([Ip("node-a", "xfrm policy add dst 192.0.2.2 dir out tmpl proto esp mode transport")])
        .expect([Outcome("dropped"), NoCause])
        .first_line("an IPsec policy has no security association to encrypt the SYN with")
        .repair([Ip("node-a", "xfrm policy flush")]),
        Scenario::new(
            "udp-answer-from-elsewhere",
            "A server on a wildcard is asked at a virtual address, and answers from the node's.",
            Target("node-a", "dns://192.0.2.100:5353/web.shop"),
        )
        .stage([Ip("node-b", "address add 192.0.2.100/32 dev eth0"), ServeUdp("node-b", "0.0.0.0:5353")])
        .expect(Expect::HEALTHY)
        .expect([Says("an answer leaves from 192.0.2.2 on eth0, not from 192.0.2.100")])
        .first_line("! *may have answered from another address, 192.0.2.2")
        .instead(Target("node-a", "dns://192.0.2.2:5353/web.shop")),
    ]
}
