//! Losses that a setting explains, or that only look like a server's silence.

use super::words::*;

const TO_IPV6_SERVER: Client = Target("node-a", "[2001:db8:5::2]:8080");
/// node-b serves at an address that is not on the nodes' own network.
const IPV6_NODES: [Step; 3] = [
    Ip("node-a", "address add 2001:db8::1/64 dev eth0 nodad"),
    Ip("node-b", "address add 2001:db8::2/64 dev eth0 nodad\naddress add 2001:db8:5::2/128 dev lo"),
    Serve("node-b", "[::]:8080"),
];
const FROM_ONE_PORT: Client = Command("client", "curl -fsS -m 3 --local-port 40000 10.43.0.80");
const ROUTE_TO_SERVER: Step = Ip("node-a", "route add 2001:db8:5::2 via 2001:db8::2");
const FIREWALLD: Step = Feed("node-b", "nft -f -", include_str!("../../rulesets/firewalld-2.nft"));
const NO_ENDPOINTS: &str = "iptables-nft -A KUBE-EXTERNAL-SERVICES -p tcp -m comment --comment 'shop/empty:http has no endpoints' \
     -m addrtype --dst-type LOCAL --dport 32445 -j REJECT";

fn fill_a_socket(lab: &Lab) -> Result<()> {
    let socket = lab.within("local", || std::net::UdpSocket::bind("0.0.0.0:5353"))?;
    rustix::net::sockopt::set_socket_recv_buffer_size(&socket, 0)?;
    (0..32).try_for_each(|_| socket.send_to(&[0], "127.0.0.1:5353").map(drop))?;
    lab.keep(socket);
    Ok(())
}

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
        .bridged_only()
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
        Scenario::new(
            "address-tentative",
            "The server's address is still being tested for a duplicate.",
            Target("node-a", "[2001:db8::9]:8080"),
        )
        .stage(IPV6_NODES)
        .stage([
            Sysctl("node-b", "ipv6/conf/eth0/dad_transmits", "600"),
            Ip("node-b", "address add 2001:db8::9/64 dev eth0"),
        ])
        .expect([Cause("neighbour-unreachable"), Says("2001:db8::9 is on eth0 in node-b, where it is tentative")])
        .repair([Ip("node-b", "address del 2001:db8::9/64 dev eth0\naddress add 2001:db8::9/64 dev eth0 nodad")]),
        Scenario::new(
            "untracked-unmasqueraded",
            "A NOTRACK rule keeps a pod's packets from masquerade.",
            Target("client", "192.0.2.254:80"),
        )
        .stage([
            Serve("fabric", "0.0.0.0:80"),
            Run("node-a", "iptables-nft -t nat -A POSTROUTING -o eth0 -j MASQUERADE"),
        ])
        .stage([Run("node-a", "iptables-nft -t raw -A PREROUTING -s 10.42.1.10 -j CT --notrack")])
        .expect([Outcome("dropped"), Says("the SYN is not tracked, by raw PREROUTING #1, so it gets no NAT")])
        .repair([Run("node-a", "iptables-nft -t raw -F")]),
        Scenario::new(
            "request-bypasses-conntrack",
            "Only the reply is routed by a node that drops INVALID.",
            Target("node-a", "192.0.2.2:8080"),
        )
        .stage([Serve("node-b", "0.0.0.0:8080"), Sysctl("fabric", "ipv4/ip_forward", "1")])
        .stage([Ip("node-b", "route add 192.0.2.1 via 192.0.2.254")])
        .stage([Run("fabric", "iptables-nft -t mangle -A PREROUTING -m conntrack --ctstate INVALID -j DROP")])
        .expect([Cause("rule-drop"), Says("judges it INVALID, and was not seen to track the request")])
        .repair([Ip("node-b", "route del 192.0.2.1")]),
        Scenario::new(
            "server-behind-node-port",
            "A process has the NodePort of a Service without endpoints.",
            Target("fabric", "192.0.2.1:32445"),
        )
        .stage([IPTABLES, Serve("node-a", "0.0.0.0:32445"), Run("node-a", NO_ENDPOINTS)])
        .expect([Cause("no-endpoints"), Says("listens on 0.0.0.0:32445 too, but the Service's rule comes first")])
        .repair([Run("node-a", "iptables-nft -F KUBE-EXTERNAL-SERVICES")]),
        Scenario::new(
            "socket-full",
            "A server has stopped reading its socket, which is full.",
            Target("client", "dns://10.42.1.11:5353/web.shop"),
        )
        .stage([Do(fill_a_socket)])
        .expect([Outcome("dropped"), WithDropReasons(&Says("holds the socket, and has not read the"))])
        .repair([Do(|lab| {
            lab.release();
            lab.serve_udp("local", "0.0.0.0:5353")
        })]),
        Scenario::new("tunnel-in-clear", "A node takes its tunnel's packets only through IPsec.", TO_WEB)
            .stage([
                IPTABLES,
                Run(
                    "node-b",
                    "iptables-nft -A INPUT -p udp -m policy --dir in --pol ipsec -m udp --dport 8472 -j ACCEPT",
                ),
            ])
            .stage([Run("node-b", "iptables-nft -A INPUT -p udp -m udp --dport 8472 -j DROP")])
            .expect([Cause("rule-drop"), Says("only if it also matches -m policy --dir in --pol ipsec")])
            .repair([Run("node-b", "iptables-nft -F INPUT")]),
        Scenario::new(
            "ambient-probe",
            "Istio's ambient mode takes the node's probe, and resets it.",
            Target("node-b", "http://10.42.2.10:8080"),
        )
        .stage([
            Run("web", "iptables-nft -t nat -N ISTIO_PRERT"),
            Run("web", "iptables-nft -t nat -A PREROUTING -j ISTIO_PRERT"),
        ])
        .stage([Run("web", "iptables-nft -t nat -A ISTIO_PRERT -p tcp -j REDIRECT --to-ports 15006")])
        .stage([Daemon("web", "socat TCP-LISTEN:15006,fork,reuseaddr,linger=0 SYSTEM:read\\ line", 15006)])
        .expect([Outcome("delivered"), Says("istio wrote the rule*only with the source 169.254.7.127")])
        .repair([Run("web", "iptables-nft -t nat -F ISTIO_PRERT")]),
        Scenario::new(
            "rule-to-empty-table",
            "The table for a pod's traffic has lost its route.",
            Target("client", "203.0.113.2:8080"),
        )
        .stage([Ip("node-b", "address add 203.0.113.2/32 dev lo"), Serve("node-b", "0.0.0.0:8080")])
        .stage([Ip("node-a", "rule add pref 1536 from 10.42.1.10 lookup 2")])
        .expect([
            Outcome("dropped"),
            Says("rule 1536: from 10.42.1.10 lookup 2, but that table has no route to 203.0.113.2"),
        ])
        .repair([Ip("node-a", "route add 203.0.113.2 via 10.42.2.0 dev flannel.1 onlink table 2")]),
        Scenario::new(
            "entry-older-than-service",
            "A flow's first SYN came before its Service had a rule.",
            FROM_ONE_PORT,
        )
        .stage([Run("node-a", "iptables-nft -t nat -A POSTROUTING -d 203.0.113.1 -j MASQUERADE")])
        .stage([Run("client", "sh -c '! curl -s -m 0.2 --local-port 40000 10.43.0.80'"), IPTABLES])
        .expect([Outcome("dropped"), Says("conntrack entry is from an earlier packet that was not translated")])
        .repair([Run("node-a", "conntrack -F")]),
        Scenario::new("ipv6-loopback-forwarded", "A port is forwarded from ::1.", Target("node-a", "[::1]:8080"))
            .stage(IPV6_NODES)
            .stage([Run("node-a", "ip6tables-nft -t nat -A OUTPUT -p tcp -j DNAT --to 2001:db8::2")])
            .stage([Ip("node-b", "link set eth0 address 02:42:00:00:06:02")])
            .stage([Ip("node-a", "neighbour add 2001:db8::2 lladdr 02:42:00:00:06:02 dev eth0")])
            .expect([Outcome("dropped"), Says("IPv6's loopback address may never cross")])
            .instead(Target("node-a", "[2001:db8::1]:8080")),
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
