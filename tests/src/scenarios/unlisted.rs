//! Faults that have no check of their own. Each must still get its place and its facts, and no wrong cause.

use super::words::*;

const TO_LOCAL_POD: Client = Target("client", "10.42.1.11:8080");
const ROUTE_TO_WEB: Step = Ip("node-b", "route add 10.42.2.10 dev v-web");

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("routing-loop", "Each node routes a pod's address to the other.", TO_WEB)
            .noisy()
            .stage([IPTABLES, Ip("node-b", "route replace 10.42.2.10 via 10.42.1.0 dev flannel.1 onlink")])
            .expect([Outcome("dropped"), NoCause, Says("a routing loop")])
            .repair([Ip("node-b", "route del 10.42.2.10"), IfRouted(&ROUTE_TO_WEB)]),
        Scenario::new("marked-into-black-hole", "A VPN client's mark selects a table that leads nowhere.", TO_WEB)
            .stage([
                IPTABLES,
                Run("node-b", "iptables-nft -t mangle -A PREROUTING -p tcp -j MARK --set-mark 0x80"),
                Ip("node-b", "route add blackhole default table 52\nrule add fwmark 0x80 table 52"),
            ])
            .expect([Outcome("dropped"), EndsIn("node-b"), Says("0x80"), Says("blackhole default table 52")])
            .repair([Ip("node-b", "rule del fwmark 0x80")]),
        Scenario::new("stale-mac", "A permanent neighbour entry holds the MAC of an earlier pod.", TO_WEB)
            .stage([
                IPTABLES,
                IfBridged(&Ip("node-b", "neighbour add 10.42.2.10 lladdr 02:42:00:00:02:77 dev cni0 nud permanent")),
                IfRouted(&Ip("node-b", "neighbour add 10.42.2.10 lladdr 02:42:00:00:02:77 dev v-web nud permanent")),
            ])
            .expect([Outcome("dropped"), NoCause, Says("02:42:00:00:02:77")])
            .repair([
                IfBridged(&Ip("node-b", "neighbour del 10.42.2.10 dev cni0")),
                IfRouted(&Ip("node-b", "neighbour del 10.42.2.10 dev v-web")),
            ]),
        Scenario::new("another-pods-mac", "A neighbour entry for the backend holds another pod's MAC.", TO_WEB)
            .bridged_only()
            .stage([
                IPTABLES,
                Pod("other", "node-b", "10.42.2.11"),
                Sysctl("other", "ipv4/ip_forward", "0"),
                Ip("other", "link set eth0 address 02:42:00:00:02:11"),
                Ip("node-b", "neighbour add 10.42.2.10 lladdr 02:42:00:00:02:11 dev cni0 nud permanent"),
            ])
            .expect([Outcome("dropped"), NoCause, EndsIn("other"), Says("02:42:00:00:02:11, the MAC of eth0 in other")])
            .repair([Ip("node-b", "neighbour del 10.42.2.10 dev cni0")]),
        Scenario::new("shared-mac", "Two pods have one MAC, and the bridge knows it at the other's port.", TO_WEB)
            .bridged_only()
            .stage([
                IPTABLES,
                Pod("other", "node-b", "10.42.2.11"),
                Sysctl("other", "ipv4/ip_forward", "0"),
                Ip("other", "link set eth0 address 02:42:00:00:02:10"),
                Ip("web", "link set eth0 address 02:42:00:00:02:10"),
                Run("node-b", "bridge fdb replace 02:42:00:00:02:10 dev v-other master static sticky"),
            ])
            .expect([Outcome("dropped"), NoCause, EndsIn("other"), Says("to v-other, but eth0 in web is behind v-web")])
            .expect([Says("the MAC of eth0 in * and of eth0 in")])
            .repair([Ip("node-b", "link del v-other")]),
        Scenario::new("arp-filtered", "A stale route makes the node's reverse-path filter refuse a pod's ARP.", TO_WEB)
            .stage([IPTABLES, Sysctl("node-a", "ipv4/conf/all/rp_filter", "1")])
            .stage([Ip("node-a", "route replace 10.42.1.10 via 192.0.2.254")])
            .expect([Outcome("dropped"), Cause("neighbour-unreachable"), EndsIn("client")])
            .expect([
                WhenBridged(&Says("node-a ignores ARP from 10.42.1.10 on cni0, as rp_filter is 1*via 192.0.2.254")),
                WhenRouted(&Says("node-a ignores ARP from 10.42.1.10 on v-client, as rp_filter is 1*via 192.0.2.254")),
            ])
            .repair([
                Ip("node-a", "route del 10.42.1.10"),
                IfRouted(&Ip("node-a", "route add 10.42.1.10 dev v-client")),
            ]),
        Scenario::new("pod-route-lost", "A node has lost the route to its own pods.", TO_WEB)
            .stage([IPTABLES, Ip("node-b", "route del 10.42.2.0/24"), IfRouted(&Ip("node-b", "route del 10.42.2.10"))])
            .expect([Outcome("dropped"), NoCause, Says("node-b routed it out by eth0, though*behind its own v-web")])
            .repair([IfBridged(&Ip("node-b", "route add 10.42.2.0/24 dev cni0")), IfRouted(&ROUTE_TO_WEB)]),
        Scenario::new("service-rules-skipped", "A rule accepts the pods' traffic ahead of kube-proxy's.", TO_WEB)
            .stage([
                IPTABLES,
                IfBridged(&Run("node-a", "iptables-nft -t nat -I PREROUTING -i cni0 -j ACCEPT")),
                IfRouted(&Run("node-a", "iptables-nft -t nat -I PREROUTING -i v-+ -j ACCEPT")),
            ])
            .expect([
                Outcome("dropped"),
                NoCause,
                WhenBridged(&Says("has a rule for 10.43.0.80:80*nat PREROUTING #1 (-i cni0")),
                WhenRouted(&Says("has a rule for 10.43.0.80:80*nat PREROUTING #1 (-i v-+")),
            ])
            .repair([Run("node-a", "iptables-nft -t nat -D PREROUTING 1")]),
        Scenario::new(
            "port-on-wrong-card",
            "A port is forwarded for another card.",
            Target("fabric", "192.0.2.1:8000"),
        )
        .stage([Run("node-a", "iptables-nft -t nat -A PREROUTING -i eth1 -p tcp -j DNAT --to 10.42.1.11:8080")])
        .expect([Outcome("rejected"), Cause("no-listener"), Says("nearest miss*input device eth0 is not eth1")])
        .repair([Run("node-a", "iptables-nft -t nat -A PREROUTING -i eth0 -p tcp -j DNAT --to 10.42.1.11:8080")]),
        Scenario::new("address-taken", "A leftover device on the node holds the backend's address.", TO_WEB)
            .stage([IPTABLES, Ip("node-b", "link add docker0 up type bridge\naddress add 10.42.2.10/32 dev docker0")])
            .expect([Outcome("rejected"), EndsIn("node-b"), Says("is on its docker0 too")])
            .repair([Ip("node-b", "link del docker0")]),
        Scenario::new("overlapping-route", "Docker's network overlaps the pods', and has the longer prefix.", TO_WEB)
            .stage([
                IPTABLES,
                Ip(
                    "node-a",
                    "link add docker0 up type bridge\nlink add idle master docker0 up type veth peer idle-peer",
                ),
                Ip("node-a", "link set idle-peer up\naddress add 10.42.2.1/25 dev docker0"),
                // On a real node, lasthop cannot see who holds another node's addresses.
                Ip("web", "address flush dev eth0"),
            ])
            .expect([Outcome("dropped"), Cause("neighbour-unreachable"), EndsIn("node-a")])
            .expect([Says("10.42.2.0/25 dev docker0*not taken: 10.42.2.0/24 via 10.42.2.0 dev flannel.1")])
            .repair([
                Ip("node-a", "link del docker0"),
                IfBridged(&Ip("web", "address add 10.42.2.10/24 dev eth0\nroute add default via 10.42.2.1")),
                IfRouted(&Do(|lab| lab.route_to_pod("web", "node-b", "10.42.2.10"))),
            ]),
        Scenario::new("isolated-ports", "Both pods' bridge ports are isolated.", TO_LOCAL_POD)
            .bridged_only()
            .stage([
                Ip("local", "link set eth0 address 02:42:00:00:01:11"),
                Run("client", "ping -c 1 10.42.1.11"),
                Ip("client", "neighbour replace 10.42.1.11 lladdr 02:42:00:00:01:11 dev eth0 nud permanent"),
                Ip(
                    "node-a",
                    "link set v-client type bridge_slave isolated on\nlink set v-local type bridge_slave isolated on",
                ),
            ])
            .expect([Outcome("dropped"), NoCause, EndsIn("node-a"), Says("v-client and v-local are both isolated")])
            .repair([Ip("node-a", "link set v-local type bridge_slave isolated off")]),
        Scenario::new("no-way-back", "The backend has lost its default route.", TO_WEB)
            .stage([
                IPTABLES,
                Sysctl("web", "ipv4/conf/all/rp_filter", "0"),
                Sysctl("web", "ipv4/conf/eth0/rp_filter", "0"),
            ])
            .stage([Ip("web", "route del default")])
            .expect([Outcome("dropped"), EndsIn("web"), Says("no route for the answer")])
            .repair([
                IfBridged(&Ip("web", "route add default via 10.42.2.1")),
                IfRouted(&Ip("web", "route add default via 169.254.1.1")),
            ]),
        Scenario::new(
            "no-masquerade",
            "A pod's packet leaves the cluster with the pod's own address.",
            Target("client", "192.0.2.254:80"),
        )
        .stage([Serve("fabric", "0.0.0.0:80")])
        .stage([Run("node-a", "iptables-nft -t nat -A POSTROUTING -s 10.244.0.0/16 -o eth0 -j MASQUERADE")])
        .expect([Outcome("dropped"), EndsIn("fabric"), Says("no SNAT*source 10.42.1.10 is not in 10.244.0.0/16")])
        .repair([Run("node-a", "iptables-nft -t nat -A POSTROUTING -s 10.42.0.0/16 -o eth0 -j MASQUERADE")]),
        Scenario::new(
            "loopback-node-port",
            "A NodePort is called on 127.0.0.1, without route_localnet.",
            Target("node-a", "127.0.0.1:30080"),
        )
        .stage([IPTABLES])
        .expect([
            Outcome("dropped"),
            EndsIn("node-a"),
            Says("from 127.0.0.1 to 10.42.2.10"),
            Says("route_localnet is 0"),
        ])
        .repair([Sysctl("node-a", "ipv4/conf/all/route_localnet", "1")]),
        Scenario::new("no-free-port", "The client has used up its source ports.", TO_WEB)
            .stage([
                IPTABLES,
                Sysctl("client", "ipv4/ip_local_port_range", "40000 40000"),
                Do(|lab| {
                    lab.keep(lab.within("client", || std::net::TcpStream::connect(lab.spell("10.43.0.80:80")))?);
                    Ok(())
                }),
            ])
            .expect([Outcome("not-sent"), NoCause, Says("no local port")])
            .repair([Sysctl("client", "ipv4/ip_local_port_range", "40000 50000")]),
        Scenario::new("ipsec-required", "An IPsec policy demands encryption that the peer does not use.", TO_WEB)
            .stage([IPTABLES, Ip("node-b", "xfrm policy add dst 10.42.2.0/24 dir fwd tmpl proto esp mode transport")])
            .expect([Outcome("dropped"), NoCause, EndsIn("node-b"), Says("IPsec policy src*dst 10.42.2.0/24 dir fwd")])
            .repair([Ip("node-b", "xfrm policy flush")]),
        Scenario::new("ttl-too-low", "The client's packets may cross only one router.", TO_WEB)
            .stage([IPTABLES, Sysctl("client", "ipv4/ip_default_ttl", "2")])
            .expect([Outcome("dropped"), NoCause, EndsIn("node-b"), Says("first seen with TTL 2")])
            .repair([Sysctl("client", "ipv4/ip_default_ttl", "64")]),
    ]
}
