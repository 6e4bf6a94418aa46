//! Nodes, pods and the links between them, with an overlay like flannel's.

use std::fs;
use std::os::fd::{AsFd, AsRawFd};

use anyhow::Result;
use lasthop::inventory::netns::Netns;

use super::{Disguise, Lab, Process, Topology, in_guest};

const SUBNET_ENV: &str =
    "FLANNEL_NETWORK=10.42.0.0/16\nFLANNEL_SUBNET=10.42.1.1/24\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=true\n";

impl Lab {
    /// The whole cluster, with web servers on port 8080 of `local` and `web`, and no rules.
    pub fn new() -> Result<Self> {
        Self::laid_out(Topology::Bridged, Disguise::default())
    }

    pub fn laid_out(topology: Topology, disguise: Disguise) -> Result<Self> {
        let mut lab = Self::empty("lab", disguise)?;
        lab.topology = topology;
        lab.add_namespaces(&["fabric", "node-a", "node-b", "client", "local", "web"])?;
        lab.ip(
            "fabric",
            "link set lo up
             link add switch type bridge
             link add to-node-a master switch up type veth peer eth0 netns node-a
             link add to-node-b master switch up type veth peer eth0 netns node-b
             address add 192.0.2.254/24 dev switch
             link set switch up",
        )?;
        lab.sysctl("fabric", "bridge/bridge-nf-call-iptables", "0")?;
        lab.node("node-a", 1, 2)?;
        lab.node("node-b", 2, 1)?;
        for (pod, node, address) in
            [("client", "node-a", "10.42.1.10"), ("local", "node-a", "10.42.1.11"), ("web", "node-b", "10.42.2.10")]
        {
            lab.plug(pod, node, address)?;
        }
        lab.serve("local", "0.0.0.0:8080")?;
        lab.serve("web", "0.0.0.0:8080")?;
        fs::create_dir("/run/flannel")?;
        fs::write("/run/flannel/subnet.env", lab.spell(SUBNET_ENV))?;
        Ok(lab)
    }

    pub fn add_namespaces(&self, names: &[&str]) -> Result<()> {
        let lines: String = names.iter().map(|name| self.spell(&format!("netns add {name}\n"))).collect();
        Process::spawn(self.command("ip -batch -")?, &lines)?.finish()?.success().map(drop)
    }

    /// Makes a namespace that has an `eth0` the node 192.0.2.`number`, with an overlay to node `peer`.
    pub fn node(&self, name: &str, number: u8, peer: u8) -> Result<()> {
        // A new namespace copies the machine's IPv4 settings, and distributions differ in this one.
        for device in ["all", "default", "eth0"] {
            self.sysctl(name, &format!("ipv4/conf/{device}/rp_filter"), "0")?;
        }
        self.ip(
            name,
            &format!(
                "link set lo up
                 address add 192.0.2.{number}/24 dev eth0
                 link set eth0 up
                 route add default via 192.0.2.254"
            ),
        )?;
        self.add_pod_network(name, number)?;
        self.overlay(name, number, peer)?;
        self.sysctl(name, "ipv4/ip_forward", "1")
    }

    /// Adds `flannel.1`, which takes the way that the routes give to 192.0.2.`peer`.
    pub fn overlay(&self, node: &str, number: u8, peer: u8) -> Result<()> {
        self.overlay_on(node, number, peer, "eth0", "192.0.2")
    }

    /// Adds `flannel.1` on `device`, whose /24 is `network`.
    pub fn overlay_on(&self, node: &str, number: u8, peer: u8, device: &str, network: &str) -> Result<()> {
        let vxlan = format!("vxlan id 1 local {network}.{number} dev {device} dstport 8472 nolearning");
        self.ip(
            node,
            &format!(
                "link add flannel.1 address 02:42:00:00:{number:02}:00 up type {vxlan}
                 address add 10.42.{number}.0/32 dev flannel.1
                 neighbour add 10.42.{peer}.0 lladdr 02:42:00:00:{peer:02}:00 dev flannel.1 nud permanent
                 route add 10.42.{peer}.0/24 via 10.42.{peer}.0 dev flannel.1 onlink"
            ),
        )?;
        self.run(node, &format!("bridge fdb add 02:42:00:00:{peer:02}:00 dev flannel.1 dst {network}.{peer}")).map(drop)
    }

    pub fn pod(&self, name: &str, node: &str, address: &str) -> Result<()> {
        self.add_namespaces(&[name])?;
        self.plug(name, node, address)
    }

    /// Moves node-a's default route to a device by which packets leave this kernel, never to be answered: the
    /// guest's card, or else a tap device whose program discards them.
    pub fn uplink(&self) -> Result<()> {
        if in_guest() {
            self.borrow_card("node-a", "uplink")?;
        } else {
            self.sink("node-a", "uplink", "tap")?;
        }
        self.ip(
            "node-a",
            "address add 198.51.100.2/24 dev uplink
             link set uplink up
             neighbour add 198.51.100.1 lladdr 02:42:00:00:ff:01 dev uplink nud permanent
             route replace default via 198.51.100.1",
        )
    }

    /// Adds a device of the kind `tun` or `tap`, whose program discards all that it gets.
    pub fn sink(&self, namespace: &str, name: &str, kind: &str) -> Result<()> {
        let line = format!("socat -u TUN,tun-name={name},tun-type={kind},iff-no-pi /dev/null");
        let mut program = self.start(namespace, &line)?;
        program.until("its device", |_| self.has_device(namespace, name))?;
        self.keep(program);
        Ok(())
    }

    pub fn has_device(&self, namespace: &str, device: &str) -> Result<bool> {
        let devices = self.within(namespace, || fs::read_to_string("/proc/thread-self/net/dev"))?;
        Ok(devices.contains(&format!("{}:", self.spell(device))))
    }

    /// Moves the guest's network card into a namespace, until the lab ends.
    pub fn borrow_card(&self, namespace: &str, name: &str) -> Result<()> {
        let card =
            Card { name: name.to_owned(), inside: self.within(namespace, Netns::current)?, outside: self.outside()? };
        move_device(&card.outside, "card", &card.inside, name)?;
        self.keep(card);
        Ok(())
    }
}

/// The kernel would return the card by itself, but only some time after the lab's end, and by another name.
struct Card {
    name: String,
    inside: Netns,
    outside: Netns,
}

impl Drop for Card {
    fn drop(&mut self) {
        if let Err(error) = move_device(&self.inside, &self.name, &self.outside, "card") {
            eprintln!("cannot return the card: {error:#}");
        }
    }
}

fn move_device(from: &Netns, name: &str, to: &Netns, new_name: &str) -> Result<()> {
    let target = format!("/proc/{}/fd/{}", std::process::id(), to.as_fd().as_raw_fd());
    let mut ip = Process::command("ip");
    ip.args(["link", "set", name, "netns", &target, "name", new_name]);
    from.enter(|| Process::spawn(ip, ""))?.finish()?.success().map(drop)
}
