//! Faults from public bug reports, which were staged before any check was written for them. Each report is on GitHub.

use super::words::*;

/// A rule of Cilium's for its proxy. Until a namespace has a rule of its own, the kernel consults none.
const PROXY_RULE: &str = "rule add pref 9 fwmark 0x200/0xf00 table 2004";
const TO_THE_BACKEND: Client = Target("node-a", "10.42.2.10:8080");
const NODE_LOCAL_DNS: [Step; 3] = [
    Ip("node-a", "address add 169.254.20.10/32 dev lo"),
    ServeUdp("node-a", "169.254.20.10:53"),
    Run("node-a", "iptables-nft -t raw -A OUTPUT -s 169.254.20.10 -p udp --sport 53 -j NOTRACK"),
];

pub fn all() -> Vec<Scenario> {
    [by_routing(), by_netfilter(), by_links()].concat()
}

fn by_routing() -> Vec<Scenario> {
    vec![
        // kubernetes/kubernetes#127410
        Scenario::new("external-ip-of-a-node", "IPVS mode puts another node's address on this one.", TO_WEB)
            .stage([
                IPTABLES,
                Run("node-a", "ping -c 1 192.0.2.2"),
                Ip("node-b", "link add kube-ipvs0 type bridge\naddress add 192.0.2.1/32 dev kube-ipvs0"),
            ])
            .expect([Outcome("dropped"), NoCause, EndsIn("node-b"), Says("source 192.0.2.1*local*dev kube-ipvs0")])
            .repair([Ip("node-b", "link del kube-ipvs0")]),
        // tailscale/tailscale#14706
        Scenario::new("exit-node", "A VPN's table takes all traffic, the pods' too.", TO_WEB)
            .stage([
                IPTABLES,
                Do(|lab| lab.sink("node-a", "tailscale0", "tun")),
                Ip("node-a", "link set tailscale0 up\nroute add default dev tailscale0 table 52"),
                Ip("node-a", "route add throw 192.0.2.0/24 table 52\nrule add pref 5270 table 52"),
            ])
            .expect([Outcome("left-node"), NoCause, EndsIn("node-a"), Says("dev tailscale0 table 52, by rule 5270")])
            .expect([Says("not taken: 10.42.2.0/24 via 10.42.2.0 dev flannel.1 table main")])
            .repair([Ip("node-a", "route add throw 10.42.0.0/16 table 52")]),
        // tailscale/tailscale#20620
        Scenario::new("reply-into-a-vpn", "A pod's VPN has accepted a route for the cluster's own pods.", TO_WEB)
            .stage([
                IPTABLES,
                Do(|lab| lab.sink("web", "tailscale0", "tun")),
                Sysctl("web", "ipv4/conf/all/rp_filter", "2"),
                Ip("web", "link set tailscale0 up\nroute add 10.42.0.0/16 dev tailscale0 table 52"),
                Ip("web", "route add throw 10.42.2.0/24 table 52\nrule add pref 5270 table 52"),
            ])
            .expect([Outcome("left-node"), NoCause, EndsIn("web")])
            .expect([Says("came into web by eth0, but the reply*by tailscale0*table 52, by rule 5270")])
            .repair([Ip("web", "route del 10.42.0.0/16 table 52")]),
        // deckhouse/deckhouse#5709
        Scenario::new("local-rule-lost", "systemd-networkd has removed the rule for a node's own addresses.", TO_WEB)
            .stage([IPTABLES, Ip("node-b", PROXY_RULE), Ip("node-b", "rule del table local")])
            .expect([Outcome("dropped"), Cause("neighbour-unreachable"), EndsIn("node-a")])
            .expect([Says("rules in node-b do not find its own 192.0.2.2 in table local")])
            .repair([Ip("node-b", "rule add pref 100 table local")]),
        // systemd/systemd#41350
        Scenario::new("main-rule-lost", "systemd-networkd has removed the rule for the main table.", TO_THE_BACKEND)
            .stage([Ip("node-a", PROXY_RULE), Ip("node-a", "rule del pref 32766")])
            .expect([Outcome("not-sent"), Cause("no-route"), EndsIn("node-a")])
            .expect([Says("dev flannel.1 table main; no policy rule leads to that table")])
            .repair([Ip("node-a", "rule add pref 32766 table main")]),
        // cilium/cilium#48706
        Scenario::new(
            "source-looked-up-by-mark",
            "A VPN has set src_valid_mark, so a packet that is marked for a proxy seems to come from the node itself.",
            Target("client", "10.42.2.10:8080"),
        )
        .stage([
            Serve("node-a", "0.0.0.0:15001"),
            // REDIRECT needs an address on the device by which a packet comes.
            IfRouted(&Ip("node-a", "address add 10.42.1.1/32 dev v-client")),
            Run("node-a", "iptables-nft -t mangle -A PREROUTING -p tcp --dport 8080 -j MARK --set-mark 0x200"),
            Run("node-a", "iptables-nft -t nat -A PREROUTING -p tcp --dport 8080 -j REDIRECT --to-ports 15001"),
            Ip("node-a", "route add local default dev lo table 2004"),
            Ip("node-a", PROXY_RULE),
            Sysctl("node-a", "ipv4/conf/all/src_valid_mark", "1"),
        ])
        .expect([Outcome("dropped"), NoCause, EndsIn("node-a")])
        .expect([Says("table 2004*src_valid_mark is 1"), Says("0x200, by mangle PREROUTING #1")])
        .repair([Sysctl("node-a", "ipv4/conf/all/src_valid_mark", "0")]),
        // cilium/cilium#25735
        Scenario::new("ipsec-blocks", "In an upgrade, only the IPsec policy that drops by default matches.", TO_WEB)
            .stage([IPTABLES, Ip("node-a", "xfrm policy add dst 10.42.2.0/24 dir out priority 100 action block")])
            .expect([Outcome("dropped"), NoCause, EndsIn("node-a"), Says("dst 10.42.2.0/24 dir out blocks the SYN")])
            .repair([Ip("node-a", "xfrm policy add src 10.42.1.0/24 dst 10.42.2.0/24 dir out priority 1")]),
        // moby/moby#15127
        Scenario::new(
            "answer-from-the-bridge",
            "A UDP server on the node answers a pod from the bridge's address.",
            Command("client", "sh -c 'echo hello | socat -T 1 -t 1 - UDP:192.0.2.1:53,readbytes=6 | grep hello'"),
        )
        .bridged_only()
        .stage([ServeUdp("node-a", "0.0.0.0:53")])
        .expect([Outcome("delivered"), NoCause, EndsIn("node-a"), Says("no answer came*from 10.42.1.1 on cni0")])
        .repair([StopServers("node-a"), ServeUdp("node-a", "192.0.2.1:53")]),
    ]
}

fn by_netfilter() -> Vec<Scenario> {
    vec![
        // coredns/coredns#3097
        Scenario::new(
            "reply-not-translated",
            "DNS is translated to a node-local cache, whose replies are not tracked.",
            Command("client", "sh -c 'echo hello | socat -T 1 -t 1 - UDP:10.43.0.10:53,readbytes=6 | grep hello'"),
        )
        .stage(NODE_LOCAL_DNS)
        .stage([Run("node-a", "iptables-nft -t nat -A PREROUTING -d 10.43.0.10 -p udp -j DNAT --to 169.254.20.10:53")])
        .expect([NoCause, EndsIn("client"), Says("came from 169.254.20.10:53, but the client called 10.43.0.10:53")])
        .expect([Outcome("rejected"), Says("not tracked, by raw OUTPUT #1")])
        .repair([Run("node-a", "iptables-nft -t raw -F")]),
        // kubernetes/kubernetes#98758
        Scenario::new(
            "untracked-reply-dropped",
            "A network policy lets in only tracked replies, and a node-local cache's are not.",
            Target("client", "udp://169.254.20.10:53"),
        )
        .stage(NODE_LOCAL_DNS)
        .stage([
            IfBridged(&Run(
                "node-a",
                "iptables-nft -A OUTPUT -o cni0 -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT",
            )),
            IfRouted(&Run(
                "node-a",
                "iptables-nft -A OUTPUT -o v-+ -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT",
            )),
            IfBridged(&Run("node-a", "iptables-nft -A OUTPUT -o cni0 -j DROP")),
            IfRouted(&Run("node-a", "iptables-nft -A OUTPUT -o v-+ -j DROP")),
        ])
        .expect([Outcome("dropped"), Cause("rule-drop"), DecidingRule("node-a*filter OUTPUT 2")])
        .expect([Says("not tracked, by raw OUTPUT #1*never ESTABLISHED")])
        .repair([Run("node-a", "iptables-nft -t raw -F")]),
        // OISF/suricata#2883
        Scenario::new("queue-unread", "An intrusion detector has stopped, and its NFQUEUE rule has not.", TO_WEB)
            .stage([IPTABLES, Run("node-b", "iptables-nft -A FORWARD -j NFQUEUE --queue-num 3")])
            .expect([Outcome("dropped"), NoCause, DecidingRule("node-b*FORWARD 1*NFQUEUE"), Says("no program reads")])
            .repair([Run("node-b", "iptables-nft -R FORWARD 1 -j NFQUEUE --queue-num 3 --queue-bypass")]),
        // istio/istio#16067
        Scenario::new("sidecar-not-ready", "A pod's traffic is redirected to a proxy that has not started.", TO_WEB)
            .stage([Run("client", "iptables-nft -t nat -A OUTPUT -p tcp -j REDIRECT --to-ports 15001")])
            .expect([Outcome("rejected"), Cause("no-listener"), EndsIn("client")])
            .expect([Says("10.43.0.80:80 → 127.0.0.1:15001, by nat OUTPUT #1")])
            .repair([Serve("client", "0.0.0.0:15001")]),
    ]
}

fn by_links() -> Vec<Scenario> {
    vec![
        // flannel-io/flannel#721
        Scenario::new("duplicate-address", "Two pods on a node have been given one address.", TO_WEB)
            .stage([IPTABLES, Pod("twin", "node-b", "10.42.2.10"), StopServers("twin")])
            .stage([IfBridged(&Run("twin", "ping -c 1 10.42.2.1"))])
            .expect([Outcome("rejected"), NoCause, EndsIn("twin"), Says("server for 10.42.2.10:8080 is in web")])
            .expect([Says("the MAC of eth0 in twin")])
            .repair([Ip("node-b", "link del v-twin"), IfBridged(&Ip("node-b", "neighbour flush dev cni0"))])
            .repair([IfRouted(&Ip("node-b", "route add 10.42.2.10 dev v-web"))]),
        // nmstate/kubernetes-nmstate#701
        Scenario::new("veth-detached", "NetworkManager has taken a pod's veth off the bridge.", TO_WEB)
            .bridged_only()
            .stage([IPTABLES, Pod("other", "node-b", "10.42.2.11"), Ip("node-b", "link set v-web nomaster")])
            .expect([Outcome("dropped"), Cause("neighbour-unreachable"), EndsIn("node-b")])
            .expect([Says("the veth v-web in node-b is no port of cni0")])
            .repair([Ip("node-b", "link set v-web master cni0")]),
        // k3s-io/k3s#6691
        Scenario::new(
            "refusal-skipped",
            "A CNI accepts what kube-proxy would refuse.",
            Target("client", "10.43.0.83:80"),
        )
        .stage([IPTABLES, Run("node-a", "iptables-nft -I FORWARD -o eth0 -j ACCEPT")])
        .expect([Outcome("dropped"), NoCause, Says("shop/empty has no endpoint*filter FORWARD #1 accepted")])
        .instead(TO_WEB),
        // k8snetworkplumbingwg/multus-cni#1426
        Scenario::new("macvlan-parent", "A pod on macvlan calls its own node.", Target("client", "192.0.2.1:80"))
            .stage([
                Serve("node-a", "0.0.0.0:80"),
                Ip("node-a", "link add link eth0 name net1 netns client type macvlan mode bridge"),
                Ip("client", "address add 192.0.2.17/24 dev net1\nlink set net1 up"),
            ])
            .expect([Outcome("dropped"), Cause("neighbour-unreachable"), EndsIn("client")])
            .expect([Says("net1 in client is a macvlan device on eth0 in node-a")])
            .repair([
                IfBridged(&Ip("client", "route add 192.0.2.1 via 10.42.1.1")),
                IfRouted(&Ip("client", "route add 192.0.2.1 via 169.254.1.1")),
            ]),
    ]
}
