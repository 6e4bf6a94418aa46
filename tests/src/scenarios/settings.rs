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
        Scenario::new(
            "bound-to-a-device",
            "The server takes only what comes by lo.",
            Target("node-a", "192.0.2.2:9000"),
        )
        .stage([Daemon("node-b", "socat TCP-LISTEN:9000,fork,so-bindtodevice=lo PIPE", 9000)])
        .stage([Serve("node-b", "0.0.0.0:8080")])
        .expect([Cause("no-listener"), Says("bound to the device lo, and this came by eth0; it is socat's")])
        .instead(Target("node-a", "192.0.2.2:8080")),
        Scenario::new(
            "bridged-through-forward",
            "FORWARD's policy drops what a bridge passes.",
            Target("client", "10.42.1.11:8080"),
        )
        .stage([Run("node-a", "iptables-nft -P FORWARD DROP")])
        .expect([Cause("policy-drop"), Says("only being bridged by cni0; bridge-nf-call-iptables")])
        .repair([Sysctl("node-a", "bridge/bridge-nf-call-iptables", "0")]),
        Scenario::new(
            "both-backends",
            "kube-proxy's rules from before an upgrade are still in iptables-legacy.",
            TO_WEB,
        )
        .stage([IPTABLES, Run("node-a", "iptables-legacy -t nat -N KUBE-SERVICES")])
        .stage([Run("node-a", "iptables-legacy -t nat -A KUBE-SERVICES -d 10.43.0.80 -j DNAT --to 10.42.2.7")])
        .stage([Run("node-a", "iptables-legacy -t nat -A PREROUTING -j KUBE-SERVICES")])
        .expect([Cause("stale-dnat"), Says("rules in both iptables-legacy and iptables-nft")])
        .repair([Run("node-a", "iptables-legacy -t nat -F")]),
        Scenario::new("lease-changed", "The far node routes another range to this node than its pods have.", TO_WEB)
            .stage([
                IPTABLES,
                Ip("node-b", "route del 10.42.1.0/24\nroute add 10.42.3.0/24 via 10.42.1.0 dev flannel.1 onlink"),
            ])
            .expect([Outcome("dropped"), Says("no route for 10.42.1.10 by flannel.1: it has only 10.42.3.0/24")])
            .repair([Ip("node-b", "route add 10.42.1.0/24 via 10.42.1.0 dev flannel.1 onlink")]),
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
