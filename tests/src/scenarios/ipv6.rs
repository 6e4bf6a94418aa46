//! IPv6 and dual stack.

use super::words::*;

/// Dual stack on node-a, with one Service whose backend is `local`.
const IPV6: [Step; 6] = [
    IfBridged(&Do(bridged_addresses)),
    IfRouted(&Do(routed_addresses)),
    Sysctl("node-a", "ipv6/conf/all/forwarding", "1"),
    Sysctl("node-a", "bridge/bridge-nf-call-ip6tables", "1"),
    Run("node-a", "ip6tables-nft -t nat -A PREROUTING -d 2001:db8:43::81 -p tcp -j DNAT --to [2001:db8:1::11]:8080"),
    Serve("local", "[2001:db8:1::11]:8080"),
];
const TO_IPV6_SERVICE: Client = Target("client", "[2001:db8:43::81]:80");
/// A datagram with hop-by-hop and destination options, each only padding.
const WITH_OPTIONS: Client = Command(
    "client",
    "sh -c 'echo hello | socat -T 3 -t 3 - \
     UDP6:[2001:db8:1::11]:5353,setsockopt=41:54:x0000010400000000,setsockopt=41:59:x0000010400000000,readbytes=6 \
     | grep hello'",
);

pub fn all() -> Vec<Scenario> {
    vec![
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
        .repair([
            IfBridged(&Ip("local", "address add 2001:db8:1::77/64 dev eth0 nodad")),
            IfRouted(&Ip("local", "address add 2001:db8:1::77/128 dev eth0 nodad")),
        ]),
        Scenario::new(
            "ipv6-ping",
            "A ping is too large for one IPv6 packet.",
            Command("client", "ping -c 1 -W 20 -s 4000 2001:db8:1::11"),
        )
        .stage(IPV6)
        .expect(Expect::HEALTHY)
        .expect([Via("local"), Hops("echo request*echo reply")]),
        Scenario::new("ipv6-extension-headers", "A firewall drops packets that have extension headers.", WITH_OPTIONS)
            .stage(IPV6)
            .stage([
                ServeUdp("local", "[2001:db8:1::11]:5353"),
                Run("local", "nft add table ip6 wall; add chain ip6 wall in { type filter hook input priority 0; }"),
                Run("local", "nft add rule ip6 wall in udp dport 5353 exthdr hbh exists exthdr dst exists drop"),
            ])
            .expect([Outcome("dropped"), Cause("rule-drop"), LastRule("local nftables wall in 1 observed*exthdr hbh")])
            .expect([Says("drops the datagram"), EndsIn("local")])
            .repair([Run("local", "nft flush chain ip6 wall in")]),
        Scenario::new(
            "dual-stack",
            "Client and server have IPv6 sockets, and speak IPv4 through them.",
            Command("client", "curl -sS -m 20 --globoff [::ffff:10.43.0.81]:80"),
        )
        .stage([IPTABLES, StopServers("local"), Serve("local", "[::]:8080")])
        .expect(Expect::HEALTHY)
        .expect([
            Backend("10.42.1.11:8080"),
            Via("KUBE-SERVICES"),
            Says("10.42.1.11:8080 in local, and the answer came back"),
        ]),
        Scenario::new("ipv4-only-server", "A dual-stack Service's server listens for IPv4 only.", TO_IPV6_SERVICE)
            .stage(IPV6)
            .stage([StopServers("local"), Serve("local", "0.0.0.0:8080")])
            .expect([Outcome("rejected"), Cause("no-listener"), EndsIn("local"), Says("0.0.0.0:8080, for IPv4 only")])
            .repair([StopServers("local"), Serve("local", "[::]:8080")]),
        Scenario::new(
            "ipv6-ipvs",
            "An IPv6 virtual server has no real server.",
            Target("client", "[2001:db8:43::80]:80"),
        )
        .guest_only()
        .stage(IPV6)
        .stage([
            Ip("node-a", "link add kube-ipvs0 type dummy\naddress add 2001:db8:43::80/128 dev kube-ipvs0 nodad"),
            Run("node-a", "ipvsadm -A -t [2001:db8:43::80]:80 -s rr"),
        ])
        .expect([Outcome("rejected"), Cause("ipvs-no-backend"), Says("[2001:db8:43::80]:80*scheduler rr")])
        .repair([Run("node-a", "ipvsadm -a -t [2001:db8:43::80]:80 -r [2001:db8:1::11]:8080 -m")]),
    ]
}

fn bridged_addresses(lab: &Lab) -> Result<()> {
    lab.ip("node-a", "address add 2001:db8:1::1/64 dev cni0 nodad\naddress add fe80::1/64 dev cni0 nodad")?;
    lab.ip("client", "address add 2001:db8:1::10/64 dev eth0 nodad\nroute add default via 2001:db8:1::1")?;
    lab.ip("local", "address add 2001:db8:1::11/64 dev eth0 nodad")
}

/// A pod's gateway is a link-local address of its veth's other end. `local` is also routed an address that it lacks.
pub(super) fn routed_addresses(lab: &Lab) -> Result<()> {
    lab.sysctl("node-a", "ipv6/conf/all/forwarding", "1")?;
    for (pod, address) in [("client", "2001:db8:1::10"), ("local", "2001:db8:1::11")] {
        lab.ip("node-a", &format!("address add fe80::1/64 dev v-{pod} nodad\nroute add {address} dev v-{pod}"))?;
        lab.ip(pod, &format!("address add {address}/128 dev eth0 nodad\nroute add default via fe80::1 dev eth0"))?;
    }
    lab.ip("node-a", "address add 2001:db8:1::1/128 dev lo\nroute add 2001:db8:1::77 dev v-local")
}
