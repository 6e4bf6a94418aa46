//! The rules of several versions of kube-proxy: recorded ones, and stand-ins that follow its source.
//!
//! The rulesets `kube-proxy-VERSION` have these Services in namespace shop, each with port 80:
//!
//! | Service | ClusterIP | NodePort | Load balancer | Endpoints | Settings |
//! |---|---|---|---|---|---|
//! | web | 10.43.0.80 | 30080 | | web | |
//! | pair | 10.43.0.82 | 30082 | | local, web | externalTrafficPolicy Local |
//! | empty | 10.43.0.83 | 30083 | 192.0.2.102 | None ready | Sources 192.0.2.0/24 |
//! | edge | 10.43.0.84 | 30084 | 192.0.2.100 | web | As both above; health check port 31084 |
//! | sticky | 10.43.0.85 | | | local, web | Session affinity |
//! | near | 10.43.0.86 | | | web | internalTrafficPolicy Local |
//! | gate | 10.43.0.87 | 30087 | 192.0.2.101 | web | Sources 203.0.113.0/24 |

use super::words::*;

const fn iptables(rules: &'static str) -> Step {
    Feed("node-a", "iptables-nft-restore --noflush", rules)
}

pub const fn nft(commands: &'static str) -> Step {
    Feed("node-a", "nft -f -", commands)
}

pub const IPTABLES_1_24: Step = iptables(include_str!("../../rulesets/kube-proxy-1.24.save"));
/// It has 1,001 endpoints that are not ready. Those count towards a large cluster, and get no rules.
pub const LARGE_1_29: Step = iptables(include_str!("../../rulesets/kube-proxy-1.29-large.save"));
pub const LARGE_LEGACY_1_29: Step =
    Feed("node-a", "iptables-legacy-restore", include_str!("../../rulesets/kube-proxy-1.29-large.save"));
pub const NFTABLES_1_34: Step = nft(include_str!("../../rulesets/kube-proxy-1.34.nft"));

/// A stand-in for the rules of kubelet 1.24 that drop what kube-proxy refuses.
pub const KUBELET_1_24: Step = iptables(
    r#"*nat
:KUBE-MARK-DROP - [0:0]
-A KUBE-MARK-DROP -j MARK --or-mark 0x8000
COMMIT
*filter
:KUBE-FIREWALL - [0:0]
-I INPUT -j KUBE-FIREWALL
-I OUTPUT -j KUBE-FIREWALL
-A KUBE-FIREWALL -m comment --comment "kubernetes firewall for dropping marked packets" -m mark --mark 0x8000/0x8000 -j DROP
COMMIT
"#,
);

/// A stand-in. 1.29 has no set of ClusterIPs, and one chain for all source ranges. Its allowed sources are left out.
pub const AS_NFTABLES_1_29: Step = nft("flush chain ip kube-proxy cluster-ips-check
    delete set ip kube-proxy cluster-ips
    flush chain ip kube-proxy firewall-check
    add set ip kube-proxy firewall { type ipv4_addr . inet_proto . inet_service; }
    add element ip kube-proxy firewall { 192.0.2.101 . tcp . 80 }
    add chain ip kube-proxy firewall-allow-check
    add rule ip kube-proxy firewall-allow-check drop
    add rule ip kube-proxy firewall-check ip daddr . meta l4proto . th dport @firewall jump firewall-allow-check
");

/// A stand-in. After 1.35, one rule marks all that is not from a pod, and a Service's chain translates by itself.
pub const AS_NFTABLES_1_36: Step = Do(|lab| {
    let mut commands = "insert rule ip kube-proxy services ip daddr @cluster-ips ip saddr != 10.42.0.0/16 \
                        mark set mark or 0x4000\n"
        .to_owned();
    let (web, both) = ("to 10.42.2.10:8080", "{ 0 : 10.42.1.11 . 8080, 1 : 10.42.2.10 . 8080 }");
    let either = &*format!("ip addr . port to numgen random mod 2 map {both}");
    for (chain, translation) in [
        ("KHN6ECMT-shop/web", web),
        ("KD2G2ZC4-shop/edge", web),
        ("4UILLWHR-shop/gate", web),
        ("NUIZUKMX-shop/pair", either),
        ("G5HJIGAW-shop/sticky", either),
    ] {
        let chain = format!("ip kube-proxy service-{chain}/tcp/http");
        commands += &format!("flush chain {chain}\nadd rule {chain} meta l4proto tcp dnat {translation}\n");
    }
    lab.feed("node-a", "nft -f -", &commands).map(drop)
});

/// A stand-in for 1.37 with the feature gate `KubeProxyNFTablesLocalhostNodePorts`.
pub const LOOPBACK_REJECT: Step = nft("add chain ip kube-proxy localhost-nodeport-reject-tcp
    add rule ip kube-proxy localhost-nodeport-reject-tcp counter reject
    add map ip kube-proxy localhost-nodeport-reject-ports { type inet_proto . inet_service : verdict; }
    add element ip kube-proxy localhost-nodeport-reject-ports { tcp . 30080 : goto localhost-nodeport-reject-tcp }
    add rule ip kube-proxy nodeport-endpoints-check ip daddr 127.0.0.0/8 \
        meta l4proto . th dport vmap @localhost-nodeport-reject-ports
");

/// A stand-in for the IPVS mode's two checks of source ranges. It matches on the header, and so needs no IPVS.
pub const IPVS_SOURCE_RANGES: Step = iptables(
    "*filter
:KUBE-IPVS-OUT-FILTER - [0:0]
:KUBE-PROXY-FIREWALL - [0:0]
:KUBE-SOURCE-RANGES-FIREWALL - [0:0]
-A INPUT -j KUBE-PROXY-FIREWALL
-A OUTPUT -j KUBE-IPVS-OUT-FILTER
-A KUBE-IPVS-OUT-FILTER -s 192.0.2.101 -p tcp --dport 80 -j DROP
-A KUBE-PROXY-FIREWALL -d 192.0.2.101 -p tcp --dport 80 -j KUBE-SOURCE-RANGES-FIREWALL
-A KUBE-SOURCE-RANGES-FIREWALL -j DROP
COMMIT
",
);

/// A stand-in for the IPVS mode of 1.24, which marks in table nat. That table runs only if a rule needs conntrack.
pub const IPVS_MARKS: Step = iptables(
    "*nat
:KUBE-FIREWALL - [0:0]
-A PREROUTING -d 192.0.2.101 -p tcp --dport 80 -m conntrack --ctstate NEW -j KUBE-FIREWALL
-A KUBE-FIREWALL -j KUBE-MARK-DROP
COMMIT
",
);
