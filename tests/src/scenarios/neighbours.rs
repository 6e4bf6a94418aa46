//! ARP and NDP: where the request or its answer dies, and who answers.

use super::words::*;

const TO_LOCAL_POD: Client = Target("client", "10.42.1.11:8080");
const TO_NODE_B: Client = Target("node-a", "198.51.100.2:8080");
const UNRESOLVED: [Expect; 2] = [Outcome("dropped"), Cause("neighbour-unreachable")];
const DROP_ARP: &str =
    "table arp guard { chain in { type filter hook input priority 0; arp operation request drop; }; }";
const DROP_BRIDGED_REPLIES: &str =
    "table bridge guard { chain forward { type filter hook forward priority 0; arp operation reply drop; }; }";
/// Each node is on VLAN 100, by its `eth0`.
const TAGGED: [Step; 3] = [
    Ip("node-a", "link add link eth0 name tagged up type vlan id 100\naddress add 198.51.100.1/24 dev tagged"),
    Ip("node-b", "link add link eth0 name tagged up type vlan id 100\naddress add 198.51.100.2/24 dev tagged"),
    Serve("node-b", "0.0.0.0:8080"),
];

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new("arp-request-dropped", "An arp table in the backend drops requests.", TO_LOCAL_POD)
            .stage([Feed("local", "nft -f -", DROP_ARP)])
            .expect(UNRESOLVED)
            .expect([WithKprobes(&DecidingRule("local nftables guard in 1 observed*drop"))])
            .first_line("the ARP request for 10.42.1.11 is dropped on eth0 in local")
            .repair([Run("local", "nft delete table arp guard")]),
        Scenario::new(
            "arp-reply-dropped",
            "The bridge's filter drops ARP replies, and a bystander requests.",
            TO_LOCAL_POD,
        )
        .bridged_only()
        .stage([Pod("spare", "node-a", "10.42.1.12"), Feed("spare", "nft -f -", DROP_ARP)])
        .stage([Feed("node-a", "nft -f -", DROP_BRIDGED_REPLIES)])
        .expect(UNRESOLVED)
        .expect([WithKprobes(&DecidingRule("node-a nftables guard forward 1 observed*drop"))])
        .first_line("the ARP reply for 10.42.1.11 is dropped on v-client in node-a")
        .repair([Run("node-a", "nft delete table bridge guard")]),
        Scenario::new("arp-unclaimed", "Nobody has the address, and a bystander drops requests.", TO_LOCAL_POD)
            .bridged_only()
            .stage([Pod("spare", "node-a", "10.42.1.12"), Feed("spare", "nft -f -", DROP_ARP)])
            .stage([Ip("local", "address flush dev eth0")])
            .expect(UNRESOLVED)
            .expect([Says("the ARP request reached 3 other namespaces, and none answered")])
            .first_line("10.42.1.11 does not answer ARP on eth0")
            .repair([Ip("local", "address add 10.42.1.11/24 dev eth0")]),
        Scenario::new("arp-ignored", "The backend is told to answer no ARP.", TO_LOCAL_POD)
            .stage([Sysctl("local", "ipv4/conf/eth0/arp_ignore", "8")])
            .expect(UNRESOLVED)
            .expect([Says("the ARP request arrived on eth0 in local, and local did not answer*arp_ignore is 8")])
            .repair([Sysctl("local", "ipv4/conf/eth0/arp_ignore", "0")]),
        Scenario::new("arp-answered-twice", "Another pod has the backend's address, and answers too.", TO_LOCAL_POD)
            .bridged_only()
            .stage([Pod("spare", "node-a", "10.42.1.11"), StopServers("spare"), StopServers("local")])
            .expect([Outcome("rejected"), Says("ARP request for 10.42.1.11 was answered twice")])
            .expect([Says("by local with"), Says("by spare with")])
            .repair([
                Ip("node-a", "link del v-spare"),
                Serve("local", "0.0.0.0:8080"),
                Ip("client", "neighbour flush all"),
            ]),
        Scenario::new(
            "ndp-dropped",
            "A firewall drops all ICMPv6, and so NDP.",
            Target("client", "[2001:db8:1::11]:8081"),
        )
        .stage([IfBridged(&Ip("client", "address add 2001:db8:1::10/64 dev eth0 nodad"))])
        .stage([IfBridged(&Ip("local", "address add 2001:db8:1::11/64 dev eth0 nodad"))])
        .stage([IfRouted(&Do(super::ipv6::routed_addresses)), Serve("local", "[::]:8081")])
        .stage([Run("local", "ip6tables-nft -A INPUT -p icmpv6 -j DROP")])
        .expect(UNRESOLVED)
        .expect([DecidingRule("local*filter INPUT 1 observed*DROP")])
        .first_line("the neighbour solicitation for 2001:db8:1::11 is dropped on eth0 in local, by filter INPUT #1")
        .repair([Run("local", "ip6tables-nft -F INPUT")]),
        Scenario::new("arp-in-tunnel-dropped", "A firewall drops the tunnel that ARP goes through.", TO_NODE_B)
            .stage([Ip("node-a", "link add over up type vxlan id 9 remote 192.0.2.2 dstport 4789"), TAGGED[2]])
            .stage([Ip("node-b", "link add over up type vxlan id 9 remote 192.0.2.1 dstport 4789")])
            .stage([
                Ip("node-a", "address add 198.51.100.1/24 dev over"),
                Ip("node-b", "address add 198.51.100.2/24 dev over"),
            ])
            .stage([Run("node-a", "iptables-nft -A INPUT -p udp --dport 4789 -j DROP")])
            .expect(UNRESOLVED)
            .expect([DecidingRule("node-a*filter INPUT 1 observed*4789")])
            .first_line("the ARP reply for 198.51.100.2 is dropped on eth0 in node-a, by filter INPUT #1")
            .repair([Run("node-a", "iptables-nft -F INPUT")]),
        Scenario::new("arp-same-mac", "The client and the backend have one MAC.", TO_LOCAL_POD)
            .bridged_only()
            .stage([
                Ip("client", "link set eth0 address 02:42:00:00:01:10"),
                Ip("local", "link set eth0 address 02:42:00:00:01:10"),
            ])
            .stage([Ip("node-a", "link set v-local type bridge_slave hairpin off")])
            .expect(UNRESOLVED)
            .expect([Says("eth0 in client and eth0 in local have the same MAC, 02:42:00:00:01:10")])
            .repair([Ip("local", "link set eth0 address 02:42:00:00:01:11")]),
        Scenario::new(
            "arp-filter",
            "The server's route back is by another device.",
            Target("node-a", "192.0.2.2:8080"),
        )
        .stage([
            TAGGED[2],
            Sysctl("node-b", "ipv4/conf/eth0/arp_filter", "1"),
            IfBridged(&Ip("node-b", "route add 192.0.2.1 dev cni0")),
            IfRouted(&Ip("node-b", "route add 192.0.2.1 dev v-web")),
        ])
        .expect(UNRESOLVED)
        .expect([WhenBridged(&Says("node-b ignores ARP from 192.0.2.1 on eth0, as arp_filter is 1*dev cni0"))])
        .expect([WhenRouted(&Says("node-b ignores ARP from 192.0.2.1 on eth0, as arp_filter is 1*dev v-web"))])
        .repair([Ip("node-b", "route del 192.0.2.1")]),
        Scenario::new("vlan-ids-differ", "The nodes are on different VLANs.", TO_NODE_B)
            .guest_only()
            .stage([TAGGED[0], TAGGED[2]])
            .stage([Ip(
                "node-b",
                "link add link eth0 name wrong up type vlan id 200\naddress add 198.51.100.2/24 dev wrong",
            )])
            .expect(UNRESOLVED)
            .expect([Says("tagged in node-a is on VLAN 100, and wrong in node-b is on VLAN 200")])
            .repair([Ip("node-b", "link del wrong"), TAGGED[1]]),
        Scenario::new("vlan-not-on-port", "The switch does not carry the nodes' VLAN to one of them.", TO_NODE_B)
            .guest_only()
            .stage(TAGGED)
            // The tags are then in the frames' data, as on a card that cannot add them.
            .stage([Run("node-a", "ethtool -K eth0 txvlan off"), Run("node-b", "ethtool -K eth0 txvlan off")])
            .stage([Ip("fabric", "link set switch type bridge vlan_filtering 1")])
            .stage([Run("fabric", "bridge vlan add dev to-node-a vid 100")])
            .expect(UNRESOLVED)
            .expect([Says("the ARP request is on VLAN 100, and the bridge port to-node-b in fabric has only VLAN 1")])
            .first_line("198.51.100.2 does not answer ARP on tagged")
            .repair([Run("fabric", "bridge vlan add dev to-node-b vid 100")]),
        Scenario::new(
            "bond-filters-arp",
            "A tc filter on a bond's active link drops ARP.",
            Target("node-a", "192.0.2.2:8080"),
        )
        .guest_only()
        .stage([Serve("node-b", "0.0.0.0:8080"), Ip("node-a", "address flush dev eth0\nlink set eth0 down")])
        .stage([Ip("node-a", "link add bond0 up type bond mode active-backup\nlink set eth0 master bond0")])
        .stage([Ip("node-a", "address add 192.0.2.1/24 dev bond0"), Run("node-a", "tc qdisc add dev eth0 clsact")])
        .stage([Run("node-a", "tc filter add dev eth0 egress protocol arp matchall action drop")])
        .expect(UNRESOLVED)
        .expect([Says("on the egress of eth0: matchall")])
        .first_line("the ARP request for 192.0.2.2 is dropped on eth0 in node-a")
        .repair([Run("node-a", "tc qdisc del dev eth0 clsact")]),
    ]
}
