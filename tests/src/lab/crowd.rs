//! A large node: thousands of Services before the lab's own, and hundreds of pods.

use std::fmt::Write;
use std::fs;

use anyhow::{Result, bail, ensure};

use super::proxy::{IPTABLES, NFTABLES};
use super::{FOLDER, Lab, Proxy};

/// With more endpoints than this, kube-proxy's iptables mode leaves the comments off their rules.
const COMMENTED_ENDPOINTS: usize = 1000;
/// The kernel's time for a transaction grows with the square of its anonymous maps.
const SERVICES_A_TRANSACTION: usize = 500;

/// Addresses on node-b's bridge that no pod holds.
const GONE: &str = "10.42.200.0/21";

/// A Service with two or three backends on other nodes, which takes ten iptables rules on average.
struct Service {
    number: usize,
    name: String,
    address: String,
    backends: Vec<String>,
}

impl Service {
    fn new(number: usize) -> Self {
        let backend = |index: usize| format!("10.42.{}.{}", 3 + index / 250 % 250, 2 + index % 250);
        Self {
            number,
            name: format!("team-{}/app-{number}", number / 50),
            address: format!("10.43.{}.{}", 1 + number / 250, 1 + number % 250),
            backends: (0..if number.is_multiple_of(3) { 2 } else { 3 }).map(|n| backend(3 * number + n)).collect(),
        }
    }

    /// With three backends. Of every tenth Service, one is in [`GONE`].
    fn with_three(number: usize) -> Self {
        let live = |index: usize| format!("10.42.{}.{}", 3 + index / 250, 2 + index % 250);
        let mut backends: Vec<String> = (0..3).map(|n| live(3 * number + n)).collect();
        if number.is_multiple_of(10) {
            backends[0] = format!("10.42.{}.{}", 200 + number / 2500, 2 + number / 10 % 250);
        }
        Self { backends, ..Self::new(number) }
    }

    /// Sixteen letters that are scattered as kube-proxy's hashes are, for the Service (0) or a backend.
    fn hash(&self, part: usize) -> String {
        let bits = (4 * self.number as u128 + part as u128 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
        (0..16)
            .map(|place| char::from(b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567"[(bits >> (5 * place)) as usize % 32]))
            .collect()
    }
}

impl Lab {
    /// As [`Lab::proxy`], with `count` more Services. A packet for one of the lab's own passes them all.
    pub fn proxy_among(&self, mode: Proxy, count: usize) -> Result<()> {
        let services: Vec<Service> = (0..count).map(Service::new).collect();
        let feed = |program, rules: &str| self.feed("node-a", program, rules).map(drop);
        match mode {
            Proxy::Iptables => feed("iptables-nft-restore", &iptables(&services)?),
            Proxy::Legacy => feed("iptables-legacy-restore", &iptables(&services)?),
            Proxy::Nftables => {
                feed("nft -f -", NFTABLES)?;
                services.chunks(SERVICES_A_TRANSACTION).try_for_each(|some| feed("nft -f -", &nftables(some)?))
            }
            Proxy::Ipvs => bail!("the lab has no large ruleset for IPVS"),
        }
    }

    /// As [`Lab::proxy`] in iptables mode, with `count` more Services of three backends each. The pod `web` answers for all
    /// of those but one in thirty, whose pod is gone.
    pub fn proxy_with_backends(&self, count: usize) -> Result<()> {
        ensure!(count <= 10_000, "the lab has no addresses for the backends of {count} Services");
        self.ip("node-a", "route add 10.42.0.0/16 via 10.42.2.0 dev flannel.1 onlink")?;
        self.ip("node-b", &format!("route add 10.42.0.0/17 via 10.42.2.10\nroute add {GONE} dev cni0"))?;
        let own: String = (3..124).map(|third| format!("route add local 10.42.{third}.0/24 dev lo\n")).collect();
        self.ip("web", &own)?;
        let services: Vec<Service> = (0..count).map(Service::with_three).collect();
        self.feed("node-a", "iptables-nft-restore", &iptables(&services)?).map(drop)
    }

    /// Adds `count` idle pods, half on each node.
    pub fn idle_pods(&self, count: usize) -> Result<()> {
        ensure!(count <= 300, "the nodes have no addresses for {count} pods");
        let names: Vec<String> = (0..count).map(|number| format!("idle{number}")).collect();
        self.add_namespaces(&names.iter().map(String::as_str).collect::<Vec<_>>())?;
        // A program for each pod would be waited for one by one.
        let mut script = String::new();
        for (number, pod) in names.iter().enumerate() {
            let (node, subnet) = [("node-a", "10.42.1"), ("node-b", "10.42.2")][number % 2];
            let host = 100 + number / 2;
            let veth = format!("v-{pod} mtu 1450 master cni0 up type veth peer eth0 mtu 1450 netns {pod}");
            let inside = format!(
                "link set lo up\naddress add {subnet}.{host}/24 dev eth0\nlink set eth0 addrgenmode none\n\
                 link set eth0 up\nroute add default via {subnet}.1"
            );
            writeln!(script, "ip -n {node} link add {veth}\necho '{inside}' | ip -n {pod} -batch -")?;
        }
        fs::write(format!("{FOLDER}/pods.sh"), self.spell(&script))?;
        self.run("fabric", "sh -e pods.sh").map(drop)
    }
}

fn iptables(services: &[Service]) -> Result<String> {
    let commented = services.iter().map(|service| service.backends.len()).sum::<usize>() <= COMMENTED_ENDPOINTS;
    let comment = |text: String| if commented { format!(r#" -m comment --comment "{text}""#) } else { String::new() };
    let (mut chains, mut rules) = (String::new(), String::new());
    for service @ Service { name, address, backends, .. } in services {
        let own = format!("KUBE-SVC-{}", service.hash(0));
        let tests =
            format!(r#"-d {address}/32 -p tcp -m comment --comment "{name}:http cluster IP" -m tcp --dport 80"#);
        writeln!(chains, ":{own} - [0:0]")?;
        writeln!(rules, "-A KUBE-SERVICES {tests} -j {own}\n-A {own} ! -s 10.42.0.0/16 {tests} -j KUBE-MARK-MASQ")?;
        for (index, backend) in backends.iter().enumerate() {
            let chain = format!("KUBE-SEP-{}", service.hash(1 + index));
            let chance = match backends.len() - index {
                1 => String::new(),
                left => format!(" -m statistic --mode random --probability {:.10}", 1.0 / left as f64),
            };
            let (choice, port) = (comment(format!("{name}:http -> {backend}:8080")), comment(format!("{name}:http")));
            writeln!(chains, ":{chain} - [0:0]")?;
            writeln!(rules, "-A {own}{choice}{chance} -j {chain}")?;
            writeln!(rules, "-A {chain} -s {backend}/32{port} -j KUBE-MARK-MASQ")?;
            writeln!(rules, "-A {chain} -p tcp{port} -m tcp -j DNAT --to-destination {backend}:8080")?;
        }
    }
    let first_nat_rule = "-A PREROUTING ";
    Ok(IPTABLES.replacen(first_nat_rule, &format!("{chains}{rules}{first_nat_rule}"), 1))
}

fn nftables(services: &[Service]) -> Result<String> {
    let (mut chains, mut elements) = (String::new(), String::new());
    for service @ Service { name, address, backends, .. } in services {
        let mut choices = Vec::new();
        for (index, backend) in backends.iter().enumerate() {
            let chain = format!("endpoint-{}-{name}/tcp/http__{backend}/8080", &service.hash(1 + index)[..8]);
            let hairpin = format!("ip saddr {backend} jump mark-for-masquerade");
            writeln!(chains, "chain {chain} {{ {hairpin}; meta l4proto tcp dnat to {backend}:8080; }}")?;
            choices.push(format!("{index} : goto {chain}"));
        }
        let own = format!("service-{}-{name}/tcp/http", &service.hash(0)[..8]);
        let outsiders = format!("ip daddr {address} ip saddr != 10.42.0.0/16 jump mark-for-masquerade");
        let choice = format!("numgen random mod {} vmap {{ {} }}", choices.len(), choices.join(", "));
        writeln!(chains, "chain {own} {{ {outsiders}; {choice}; }}")?;
        writeln!(elements, "add element ip kube-proxy cluster-ips {{ {address} }}")?;
        writeln!(elements, "add element ip kube-proxy service-ips {{ {address} . tcp . 80 : goto {own} }}")?;
    }
    Ok(format!("table ip kube-proxy {{\n{chains}}}\n{elements}"))
}
