//! The lab as the generator needs it: dual stack, with clients inside and outside the cluster.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::Result;

use crate::lab::{Lab, Proxy};

pub const TCP_PORT: u16 = 8080;
pub const UDP_PORT: u16 = 5353;
/// Conntrack keeps a connection with this DSCP for only a second after it has closed. Masquerade can then give its port
/// to another client while the server is still in TIME_WAIT, as it does on a busy node that is short of ports.
pub const SOON_FORGOTTEN: u8 = 62;
/// Matches every generated flow where it begins.
pub const FILTER: &str = "(tcp or udp) and (net 10.42.0.0/15 or net 2001:db8::/32 or port 30080)";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    V4,
    V6,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The pod `client`.
    Pod,
    /// A machine beside the nodes, which kube-proxy masquerades with a random port.
    Outside,
    /// One of two such machines, which are masqueraded with their own ports.
    Twin(bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// On node-a.
    Local,
    /// On node-b, behind vxlan.
    Web,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Service(Backend),
    UdpService,
    NodePort,
    Pod(Backend),
}

#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub family: Family,
    pub source: Source,
    pub target: Target,
}

impl Family {
    /// The IPv4 address, or its counterpart: 10.42.1.10 has 2001:db8:42:1::a.
    fn address(self, [a, b, c, d]: [u8; 4]) -> IpAddr {
        match self {
            Self::V4 => Ipv4Addr::new(a, b, c, d).into(),
            Self::V6 => {
                let network = match b {
                    42 => 0x42,
                    43 => 0x43,
                    _ => 0,
                };
                Ipv6Addr::new(0x2001, 0xdb8, network, c.into(), 0, 0, 0, d.into()).into()
            }
        }
    }
}

impl Source {
    pub fn namespace(self) -> &'static str {
        if self == Self::Pod { "client" } else { "fabric" }
    }

    pub fn address(self, family: Family) -> IpAddr {
        family.address(match self {
            Self::Pod => [10, 42, 1, 10],
            Self::Outside => [192, 0, 2, 254],
            Self::Twin(second) => [192, 0, 2, 252 + u8::from(second)],
        })
    }
}

impl Backend {
    pub fn namespace(self) -> &'static str {
        if self == Self::Local { "local" } else { "web" }
    }

    pub fn address(self, family: Family) -> IpAddr {
        family.address(if self == Self::Local { [10, 42, 1, 11] } else { [10, 42, 2, 10] })
    }
}

impl Target {
    pub fn backend(self) -> Backend {
        match self {
            Self::Service(backend) | Self::Pod(backend) => backend,
            Self::UdpService | Self::NodePort => Backend::Web,
        }
    }

    pub fn address(self, family: Family, tcp: bool) -> SocketAddr {
        let (address, port) = match self {
            Self::Service(Backend::Web) => ([10, 43, 0, 80], 80),
            Self::Service(Backend::Local) => ([10, 43, 0, 81], 80),
            Self::UdpService => ([10, 43, 0, 10], 53),
            Self::NodePort => ([192, 0, 2, 1], 30080),
            Self::Pod(backend) => return (backend.address(family), if tcp { TCP_PORT } else { UDP_PORT }).into(),
        };
        (family.address(address), port).into()
    }
}

/// The cluster with kube-proxy's rules, and no servers.
pub fn build(proxy: Proxy) -> Result<Lab> {
    let lab = Lab::new()?;
    lab.stop_servers("local");
    lab.stop_servers("web");
    lab.proxy(proxy)?;
    add_addresses(&lab)?;
    add_ipv6_services(&lab, proxy)?;
    masquerade_twins(&lab)?;
    for namespace in ["client", "fabric", "local", "web"] {
        // Fast Open for clients and for every listener.
        lab.sysctl(namespace, "ipv4/tcp_fastopen", "1027")?;
        // A connection that was given up falls silent in seconds, not minutes.
        lab.sysctl(namespace, "ipv4/tcp_orphan_retries", "3")?;
        lab.sysctl(namespace, "ipv4/tcp_synack_retries", "2")?;
        // One flow's losses do not slow the next.
        lab.sysctl(namespace, "ipv4/tcp_no_metrics_save", "1")?;
    }
    Ok(lab)
}

/// Masquerades the twins ahead of kube-proxy's own rule, which picks a random port.
fn masquerade_twins(lab: &Lab) -> Result<()> {
    let table = |family: &str, twins: &str| {
        format!(
            "table {family} twins {{
                 ct timeout brief {{
                     protocol tcp; l3proto {family}; policy = {{ time_wait: 1 }};
                 }}
                 chain prerouting {{
                     type filter hook prerouting priority mangle
                     {family} dscp {SOON_FORGOTTEN} ct state new ct timeout set \"brief\"
                 }}
                 chain postrouting {{
                     type nat hook postrouting priority 99
                     {family} saddr {twins} masquerade
                 }}
             }}\n"
        )
    };
    lab.feed("node-a", "nft -f -", &(table("ip", "192.0.2.252/31") + &table("ip6", "2001:db8:0:2::fc/127"))).map(drop)
}

fn add_addresses(lab: &Lab) -> Result<()> {
    for (node, own, peer) in [("node-a", 1, 2), ("node-b", 2, 1)] {
        lab.sysctl(node, "ipv6/conf/all/forwarding", "1")?;
        lab.sysctl(node, "bridge/bridge-nf-call-ip6tables", "1")?;
        // Neighbour discovery needs a link-local address, and the automatic ones are not usable for two seconds.
        let lines = format!(
            "address add 2001:db8:0:2::{own}/64 dev eth0 nodad
             address add fe80::{own}/64 dev eth0 nodad
             address add 2001:db8:42:{own}::1/64 dev cni0 nodad
             address add fe80::1/64 dev cni0 nodad
             address add 2001:db8:42:{own}::2/128 dev flannel.1 nodad
             neighbour add fe80::{peer} lladdr 02:42:00:00:{peer:02}:00 dev flannel.1 nud permanent
             route add 2001:db8:42:{peer}::/64 via fe80::{peer} dev flannel.1
             route add default via 2001:db8:0:2::fe"
        );
        lab.ip(node, &lines)?;
    }
    for (pod, node, host) in [("client", 1, "a"), ("local", 1, "b"), ("web", 2, "a")] {
        let network = format!("2001:db8:42:{node}:");
        lab.ip(pod, &format!("address add {network}:{host}/64 dev eth0 nodad\nroute add default via {network}:1"))?;
    }
    lab.sysctl("fabric", "bridge/bridge-nf-call-ip6tables", "0")?;
    lab.ip(
        "fabric",
        "address add 192.0.2.252/24 dev switch
         address add 192.0.2.253/24 dev switch
         address add 2001:db8:0:2::fc/64 dev switch nodad
         address add 2001:db8:0:2::fd/64 dev switch nodad
         address add 2001:db8:0:2::fe/64 dev switch nodad
         route add 10.43.0.0/16 via 192.0.2.1 mtu 1450
         route add 2001:db8:43::/48 via 2001:db8:0:2::1 mtu 1450",
    )
}

/// The saved rulesets have no IPv6 Services, so this adds them in the same engine.
fn add_ipv6_services(lab: &Lab, proxy: Proxy) -> Result<()> {
    let targets =
        [Target::Service(Backend::Web), Target::Service(Backend::Local), Target::UdpService, Target::NodePort];
    let lines = |line: &dyn Fn(&str, SocketAddr, SocketAddr) -> String| -> String {
        let of_target = |target: Target| {
            let (protocol, tcp) = if target == Target::UdpService { ("udp", false) } else { ("tcp", true) };
            let backend = Target::Pod(target.backend()).address(Family::V6, tcp);
            line(protocol, target.address(Family::V6, tcp), backend) + "\n"
        };
        targets.map(of_target).concat()
    };
    let ip6tables = |program: &str, dnat: &str| {
        let masquerade = "-A POSTROUTING -s 2001:db8:0:2::/64 -d 2001:db8:42::/48 -j MASQUERADE --random-fully";
        let invalid = "-A FORWARD -m conntrack --ctstate INVALID -j DROP";
        let invalid = if proxy == Proxy::Ipvs { "" } else { invalid };
        lab.feed("node-a", program, &format!("*nat\n{dnat}{masquerade}\nCOMMIT\n*filter\n{invalid}\nCOMMIT\n"))
    };
    let dnat = lines(&|protocol, service, backend| {
        format!("-A PREROUTING -d {} -p {protocol} --dport {} -j DNAT --to {backend}", service.ip(), service.port())
    });
    match proxy {
        Proxy::Iptables => ip6tables("ip6tables-nft-restore", &dnat),
        Proxy::Legacy => ip6tables("ip6tables-legacy-restore", &dnat),
        Proxy::Nftables => {
            let dnat = lines(&|protocol, service, backend| {
                format!("ip6 daddr {} {protocol} dport {} dnat to {backend}", service.ip(), service.port())
            });
            let table = format!(
                "table ip6 services {{
                     chain prerouting {{
                         type nat hook prerouting priority dstnat
                         {dnat}
                     }}
                     chain postrouting {{
                         type nat hook postrouting priority srcnat
                         ip6 saddr 2001:db8:0:2::/64 ip6 daddr 2001:db8:42::/48 masquerade fully-random
                     }}
                 }}\n"
            );
            lab.feed("node-a", "nft -f -", &table)
        }
        Proxy::Ipvs => {
            let addresses = lines(&|_, service, _| format!("address add {}/128 dev kube-ipvs0 nodad", service.ip()));
            lab.ip("node-a", &addresses)?;
            let servers = lines(&|protocol, service, backend| {
                format!("-A --{protocol}-service {service} -s rr\n-a --{protocol}-service {service} -r {backend} -m")
            });
            lab.feed("node-a", "ipvsadm --restore", &servers)?;
            ip6tables("ip6tables-nft-restore", "")
        }
    }
    .map(drop)
}
