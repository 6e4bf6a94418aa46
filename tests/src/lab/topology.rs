//! The two ways in which a node holds its pods.

use anyhow::Result;

use super::Lab;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Topology {
    /// The pods are ports of the bridge `cni0`, as with flannel and the bridge plugin.
    #[default]
    Bridged,
    /// There is no bridge, and the node has a route to each pod, as with Calico and the clouds.
    Routed,
}

impl Lab {
    /// Readies a node for the pods of 10.42.`number`.0/24.
    pub(super) fn add_pod_network(&self, node: &str, number: u8) -> Result<()> {
        match self.topology {
            Topology::Bridged => {
                self.ip(
                    node,
                    &format!(
                        "link add cni0 address 02:42:00:00:{number:02}:01 type bridge
                         address add 10.42.{number}.1/24 dev cni0
                         link set cni0 up"
                    ),
                )?;
                self.sysctl(node, "bridge/bridge-nf-call-iptables", "1")
            }
            // As Calico does, so that a packet for an address that no pod has stays off the default route.
            Topology::Routed => self.ip(node, &format!("route add blackhole 10.42.{number}.0/24")),
        }
    }

    /// Joins a namespace to its node by a veth pair, whose end on the node is `v-POD`.
    pub(super) fn plug(&self, pod: &str, node: &str, address: &str) -> Result<()> {
        let veth = format!("mtu 1450 up type veth peer eth0 mtu 1450 netns {pod}");
        if self.topology == Topology::Routed {
            // Calico gives this one MAC to the node's end of every pair.
            self.ip(node, &format!("link add v-{pod} address ee:ee:ee:ee:ee:ee {veth}"))?;
            self.ip(pod, "link set lo up\nlink set eth0 up")?;
            return self.route_to_pod(pod, node, address);
        }
        let subnet = address.rsplit_once('.').map_or(address, |(subnet, _)| subnet);
        self.ip(node, &format!("link add v-{pod} master cni0 {veth}\nlink set v-{pod} type bridge_slave hairpin on"))?;
        self.ip(
            pod,
            &format!(
                "link set lo up
                 address add {address}/24 dev eth0
                 link set eth0 up
                 route add default via {subnet}.1"
            ),
        )
    }

    /// Routes to one pod, which leaves its node's bridge if it is on one. Its gateway is on no device: the node answers
    /// for that by proxy ARP.
    pub fn route_to_pod(&self, pod: &str, node: &str, address: &str) -> Result<()> {
        self.ip(node, &format!("link set v-{pod} nomaster\nroute replace {address} dev v-{pod}"))?;
        self.sysctl(node, &format!("ipv4/conf/v-{pod}/proxy_arp"), "1")?;
        self.sysctl(node, &format!("ipv4/neigh/v-{pod}/proxy_delay"), "0")?;
        self.ip(
            pod,
            &format!(
                "address flush dev eth0
                 address add {address}/32 dev eth0
                 route add 169.254.1.1 dev eth0
                 route add default via 169.254.1.1"
            ),
        )
    }
}
