//! Losses below IP: in bridges, links, queues, and programs on a device.

use super::words::*;
use crate::lab::Dropper;

const NO_OFFLOADS: [Step; 2] =
    [Run("node-b", "ethtool -K eth0 tx off tso off gso off"), Run("web", "ethtool -K eth0 tso off gso off")];

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(
            "hairpin-off",
            "A pod calls its own Service, and the bridge will not turn it back.",
            Target("local", "10.43.0.81:80"),
        )
        .bridged_only()
        .stage([IPTABLES, Ip("node-a", "link set v-local type bridge_slave hairpin off")])
        .expect([Outcome("dropped"), Cause("hairpin-off"), Says("v-local")])
        .repair([Ip("node-a", "link set v-local type bridge_slave hairpin on")]),
        Scenario::new(
            "bridge-skips-netfilter",
            "The reply of a backend on the same bridge is not translated back.",
            Target("client", "10.43.0.81:80"),
        )
        .bridged_only()
        .stage([IPTABLES, Sysctl("node-a", "bridge/bridge-nf-call-iptables", "0")])
        .expect([
            Cause("bridge-nat-bypassed"),
            Says("bridge-nf-call-iptables"),
            Says("the reply came from 10.42.1.11:8080"),
        ])
        .repair([Sysctl("node-a", "bridge/bridge-nf-call-iptables", "1")]),
        Scenario::new(
            "mtu",
            "A link between the nodes is too small for full segments.",
            Target("client", "http://10.43.0.80/big"),
        )
        .stage([IPTABLES, Ip("fabric", "link set to-node-a mtu 1300")])
        .stage(NO_OFFLOADS)
        .expect([Outcome("dropped"), Cause("mtu"), Says("MTU of to-node-a is 1300")])
        .repair([Ip("fabric", "link set to-node-a mtu 1500")]),
        Scenario::new("tc-drop", "A tc program on the backend's veth drops everything.", TO_WEB)
            .stage([
                IPTABLES,
                Do(|lab| lab.pin_dropper(Dropper::Tc)),
                Run("node-b", "tc qdisc add dev v-web clsact"),
                Run("node-b", "tc filter add dev v-web egress protocol ip bpf direct-action pinned /run/bpf/deny"),
            ])
            .expect([Outcome("dropped"), Cause("tc-drop"), Says("tc on v-web egress")])
            .repair([Run("node-b", "tc filter del dev v-web egress")]),
        Scenario::new(
            "tc-drop-on-the-uplink",
            "A classic filter drops all that comes in by the default route's device.",
            TO_WEB,
        )
        .stage([
            IPTABLES,
            Do(|lab| lab.pin_dropper(Dropper::Tc)),
            Run("node-a", "tc qdisc add dev eth0 clsact"),
            Run("node-a", "tc filter add dev eth0 ingress protocol ip bpf direct-action pinned /run/bpf/deny"),
        ])
        .expect([Outcome("dropped"), Cause("tc-drop"), Says("tc on eth0 ingress")])
        .repair([Run("node-a", "tc filter del dev eth0 ingress")]),
        Scenario::new(
            "tc-redirect",
            "A tc filter hands requests straight to the backend's veth.",
            Target("client", "10.42.1.11:8080"),
        )
        .stage([
            Run("node-a", "tc qdisc add dev v-client clsact"),
            Run(
                "node-a",
                "tc filter add dev v-client ingress protocol ip u32 match ip dst 10.42.1.11 \
                     action mirred egress redirect dev v-local",
            ),
        ])
        // The filter leaves the frame as it is, and a routed pod sends all to the node's MAC.
        .stage([IfRouted(&Ip("local", "link set eth0 address ee:ee:ee:ee:ee:ee"))])
        .expect(Expect::HEALTHY)
        .expect([Via("v-client"), Via("v-local")]),
        Scenario::new(
            "tc-program-redirect",
            "A tc program hands requests straight into the backend's namespace.",
            Target("client", "10.42.1.11:8080"),
        )
        .stage([
            Do(|lab| lab.pin_redirect("node-a", "v-local")),
            Run("node-a", "tc qdisc add dev v-client clsact"),
            Run("node-a", "tc filter add dev v-client ingress protocol ip bpf direct-action pinned /run/bpf/redirect"),
            // Only a request that skips the bridge gets through.
            Run("node-a", "iptables-nft -A FORWARD -d 10.42.1.11 -j DROP"),
        ])
        .expect(Expect::HEALTHY)
        .expect([Via("v-client"), EndsIn("local")]),
        Scenario::new("xdp-drop", "An XDP program on the far node's card drops everything.", TO_WEB)
            .stage([
                IPTABLES,
                // The program drops ARP too, and the request is to get as far as the program.
                Ip("node-b", "link set eth0 address 02:42:00:00:02:02"),
                Ip("node-a", "neighbour replace 192.0.2.2 lladdr 02:42:00:00:02:02 dev eth0 nud permanent"),
                Do(|lab| lab.pin_dropper(Dropper::Xdp)),
                Ip("node-b", "link set eth0 xdpgeneric pinned /run/bpf/deny"),
            ])
            .expect([Outcome("dropped"), Cause("xdp-drop"), Says("XDP*on eth0"), EndsIn("node-b")])
            .repair([Ip("node-b", "link set eth0 xdpgeneric off")]),
        Scenario::new("qdisc-drop", "The overlay device's queue has no room at all.", TO_WEB)
            .stage([IPTABLES, Run("node-a", "tc qdisc add dev flannel.1 root pfifo limit 0")])
            .expect([Outcome("dropped"), Cause("qdisc-drop"), Says("pfifo qdisc on flannel.1")])
            .repair([Run("node-a", "tc qdisc del dev flannel.1 root")]),
        Scenario::new(
            "bad-checksum",
            "A device alters the request, and leaves its checksum as it was.",
            Target("client", "10.43.0.81:80"),
        )
        .guest_only()
        .stage([
            IPTABLES,
            Run("client", "ethtool -K eth0 tx off"),
            Run("local", "ethtool -K eth0 rx off"),
            Run("node-a", "tc qdisc add dev v-local clsact"),
            // The urgent pointer, which means nothing in a SYN.
            Run(
                "node-a",
                "tc filter add dev v-local egress protocol ip matchall action pedit munge offset 38 u16 set 7",
            ),
        ])
        .expect([
            Outcome("dropped"),
            WithDropReasons(&Cause("bad-checksum")),
            WithDropReasons(&Says("TCP checksum")),
            EndsIn("local"),
        ])
        .repair([Run("node-a", "tc filter del dev v-local egress")]),
    ]
}
