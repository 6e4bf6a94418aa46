//! Routes, neighbours, and the settings that govern forwarding.

use super::words::*;

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("dead-neighbour", "A pod calls an address that no pod has.", Target("client", "10.42.2.77:8080"))
            .stage([IPTABLES])
            .expect([
                Outcome("dropped"),
                WhenBridged(&Cause("neighbour-unreachable")),
                WhenRouted(&Cause("no-route")),
                Says("10.42.2.77"),
                WhenBridged(&Says("ARP on cni0")),
                WhenRouted(&Says("blackhole 10.42.2.0/24*no device*has 10.42.2.77")),
                EndsIn("node-b"),
            ])
            .repair([Pod("late", "node-b", "10.42.2.77")]),
        Scenario::new(
            "no-default-route",
            "The node has no default route, and the route lookup comes before DNAT.",
            Target("node-a", "10.43.0.80:80"),
        )
        .stage([IPTABLES, Ip("node-a", "route del default")])
        .expect([Outcome("not-sent"), Cause("no-route"), Says("no route to 10.43.0.80")])
        .repair([Ip("node-a", "route add default via 192.0.2.254")]),
        Scenario::new(
            "no-route-onward",
            "The node has no route for a pod's packet.",
            Target("client", "10.42.2.10:8080"),
        )
        .stage([Ip("node-a", "route del default\nroute del 10.42.2.0/24")])
        .expect([Outcome("dropped"), WhenBridged(&Cause("no-route")), WhenBridged(&EndsIn("node-a"))])
        // A routed pod cannot even find its gateway then.
        .expect([WhenRouted(&Cause("neighbour-unreachable")), WhenRouted(&EndsIn("client"))])
        .expect([WhenRouted(&Says("node-a has no route to 169.254.1.1*proxy ARP on v-client"))])
        .repair([Ip("node-a", "route add 10.42.2.0/24 via 10.42.2.0 dev flannel.1 onlink")])
        .repair([IfRouted(&Ip("node-a", "route add default via 192.0.2.254"))]),
        Scenario::new("forwarding-off", "The far node does not route for its pods.", TO_WEB)
            .stage([IPTABLES, Sysctl("node-b", "ipv4/ip_forward", "0")])
            .expect([Outcome("dropped"), Cause("forwarding-off"), Says("came in by flannel.1"), EndsIn("node-b")])
            .repair([Sysctl("node-b", "ipv4/ip_forward", "1")]),
        Scenario::new("rp-filter", "The far node's way back to the client is not the way that it came.", TO_WEB)
            .stage([
                IPTABLES,
                Sysctl("node-b", "ipv4/conf/all/rp_filter", "1"),
                Ip("node-b", "route replace 10.42.1.0/24 via 192.0.2.1"),
            ])
            .expect([
                Outcome("dropped"),
                Cause("rp-filter"),
                Says("came in by flannel.1, but*leaves by eth0"),
                EndsIn("node-b"),
            ])
            .repair([Ip("node-b", "route replace 10.42.1.0/24 via 10.42.1.0 dev flannel.1 onlink")]),
        Scenario::new("overlay-gone", "flannel.1 is gone, so pod traffic takes the default route.", TO_WEB)
            .stage([IPTABLES, Do(Lab::uplink), Ip("node-a", "link del flannel.1")])
            .expect([
                Outcome("left-node"),
                Cause("overlay-route-missing"),
                Says("pod address 10.42.2.10"),
                Says("left node-a by uplink"),
            ])
            .repair([Do(|lab| lab.overlay("node-a", 1, 2))]),
        Scenario::new("natively-routed", "The cluster has no overlay, and the loss is beyond this node.", TO_WEB)
            .stage([
                IPTABLES,
                Do(Lab::uplink),
                Ip("node-a", "link del flannel.1"),
                Ip("node-b", "link del flannel.1\nroute add 10.42.1.0/24 via 192.0.2.1"),
                Run("node-a", "rm -r /run/flannel"),
            ])
            .expect([Outcome("left-node"), NoCause, Says("by uplink for 10.42.2.10:8080")])
            .repair([Ip("node-a", "route replace default via 192.0.2.2")]),
    ]
}
