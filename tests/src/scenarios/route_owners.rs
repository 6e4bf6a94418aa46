//! Routes and BPF programs that have an owner. Each program is a stand-in: only what it writes into a node is there.

use super::words::*;

const TO_THE_POD: Client = Target("client", "10.42.2.10:8080");
/// A bridge with a carrier and nothing behind it.
const IDLE_BRIDGE: &str = "link add br-50d0eddcb4b2 up type bridge
     link add idle master br-50d0eddcb4b2 up type veth peer idle-peer
     link set idle-peer up";
/// A pod on node-a, attached as the AWS VPC CNI does it.
const EKS_POD: [Step; 4] = [
    Pod("app", "node-a", "10.42.1.40"),
    Ip("node-a", "link del v-app\nlink add eni3408eb5d67f address 02:42:00:00:04:01 up type veth peer eth0 netns app"),
    Ip("node-a", "route add 192.0.2.40 dev eni3408eb5d67f"),
    Ip(
        "app",
        "address add 192.0.2.40/32 dev eth0
         link set eth0 up
         route add 169.254.1.1 dev eth0
         route add default via 169.254.1.1
         neighbour add 169.254.1.1 lladdr 02:42:00:00:04:01 dev eth0 nud permanent",
    ),
];
const FROM_THE_EKS_POD: Client = Target("app", "192.0.2.2:8080");

pub fn all() -> Vec<Scenario> {
    [routes(), programs()].concat()
}

fn routes() -> Vec<Scenario> {
    vec![
        Scenario::new("tailscale-route", "Tailscale's table has a route for the other node's pods.", TO_THE_POD)
            .stage([Do(|lab| lab.sink("node-a", "tailscale0", "tun"))])
            .stage([Ip("node-a", "link set tailscale0 up\nroute add 10.42.2.0/24 dev tailscale0 table 52")])
            .stage([Ip("node-a", "rule add pref 5270 lookup 52")])
            .expect([Outcome("left-node"), Owner("tailscale inferred"), Says("table 52*not taken*--accept-routes")])
            .repair([Ip("node-a", "route flush table 52")]),
        Scenario::new("other-vpn-route", "Another VPN uses the same table as Tailscale does.", TO_THE_POD)
            .stage([Do(|lab| lab.sink("node-a", "tun0", "tun"))])
            .stage([Ip("node-a", "link set tun0 up\nroute add 10.42.2.0/24 dev tun0 table 52\nrule add lookup 52")])
            .expect([Outcome("left-node"), NoOwner])
            .repair([Ip("node-a", "route flush table 52")]),
        Scenario::new("docker-route", "A Docker network overlaps the other node's pods.", TO_THE_POD)
            .stage([Ip("node-a", IDLE_BRIDGE), Ip("node-a", "address add 10.42.2.1/25 dev br-50d0eddcb4b2")])
            .expect([Outcome("dropped"), Cause("neighbour-unreachable"), Owner("docker inferred network 50d0eddcb4b2")])
            .expect([Next("docker network inspect 50d0eddcb4b2")])
            .repair([Ip("node-a", "link del br-50d0eddcb4b2")]),
        Scenario::new("misrouted-to-firewall", "A leftover bridge has the pods' range, and is firewalled.", TO_THE_POD)
            // A routed pod's own route is narrower than any bridge's.
            .bridged_only()
            .stage([Ip("node-b", IDLE_BRIDGE), Ip("node-b", "route add 10.42.2.0/25 dev br-50d0eddcb4b2")])
            .stage([Run("node-b", "iptables-nft -A FORWARD -o br-50d0eddcb4b2 -j DROP")])
            .expect([Outcome("dropped"), Cause("rule-drop")])
            .first_line("node-b routed it out by br-50d0eddcb4b2, though 10.42.2.10 is on eth0 in web")
            .repair([Ip("node-b", "link del br-50d0eddcb4b2")]),
        Scenario::new(
            "loose-veth-firewalled",
            "A veth has left its bridge, whose traffic alone is forwarded.",
            TO_THE_POD,
        )
        .bridged_only()
        .stage([Run("node-a", "iptables-nft -A FORWARD -d 10.42.2.0/24 ! -i cni0 -j DROP")])
        .stage([Ip("node-a", "link set v-client nomaster")])
        .expect([Outcome("dropped"), Cause("rule-drop")])
        .first_line("it came by the veth v-client, which is no port of cni0")
        .repair([Ip("node-a", "link set v-client master cni0"), Ip("client", "neighbour flush all")]),
        Scenario::new(
            "docker-takes-reply",
            "A Docker network overlaps the client's.",
            Target("fabric", "192.0.2.1:8080"),
        )
        .stage([Serve("node-a", "0.0.0.0:8080"), Ip("node-a", IDLE_BRIDGE)])
        .stage([Ip("fabric", "address add 172.28.5.20/32 dev lo\nroute add 192.0.2.1 dev switch src 172.28.5.20")])
        .stage([Ip("fabric", "neighbour add 192.0.2.1 lladdr 02:42:00:00:05:01 dev switch")])
        .stage([Ip("node-a", "link set eth0 address 02:42:00:00:05:01\naddress add 172.28.0.1/16 dev br-50d0eddcb4b2")])
        .expect([Outcome("dropped"), Owner("docker inferred network 50d0eddcb4b2")])
        .repair([Ip("node-a", "link del br-50d0eddcb4b2")]),
        Scenario::new("calico-borrowed", "A pod has an address from the block of another node.", TO_THE_POD)
            .stage([Ip("node-a", "route add blackhole 10.42.2.0/26 proto 80")])
            .expect([Outcome("dropped"), Cause("no-route"), Owner("calico inferred block 10.42.2.0/26")])
            .repair([Ip("node-a", "route del 10.42.2.0/26")]),
        Scenario::new("bird-blackhole", "BIRD has a blackhole route that is around no pod.", TO_THE_POD)
            .stage([Ip("node-a", "route add blackhole 10.42.2.0/26 proto 12")])
            .expect([Outcome("dropped"), Cause("no-route"), NoOwner])
            .repair([Ip("node-a", "route del 10.42.2.0/26")]),
        Scenario::new("flannel-peer-missing", "flannel has not written the other node's FDB entry.", TO_THE_POD)
            .stage([Ip(
                "node-a",
                "link del flannel.1
                 link add flannel.7 address 02:42:00:00:01:00 up type vxlan id 1 dev eth0 dstport 8472 nolearning
                 neighbour add 10.42.2.0 lladdr 02:42:00:00:02:00 dev flannel.7 nud permanent
                 route add 10.42.2.0/24 via 10.42.2.0 dev flannel.7 onlink",
            )])
            .expect([Cause("tunnel-no-peer"), Owner("flannel inferred"), Next("kubectl get nodes*backend-data")])
            .repair([Run("node-a", "bridge fdb add 02:42:00:00:02:00 dev flannel.7 dst 192.0.2.2")]),
        Scenario::new(
            "veth-mac-changed",
            "udev has changed the MAC that a pod has as its gateway's.",
            FROM_THE_EKS_POD,
        )
        .stage(EKS_POD)
        .stage([Serve("node-b", "0.0.0.0:8080"), Ip("node-b", "route add 192.0.2.40 via 192.0.2.1")])
        .stage([Ip("node-a", "link set eni3408eb5d67f address 02:42:00:00:04:99")])
        .expect([Outcome("dropped"), NoCause])
        .first_line("PERMANENT neighbour entry for 169.254.1.1*eni3408eb5d67f in node-a, has 02:42:00:00:04:99")
        .repair([Ip("node-a", "link set eni3408eb5d67f address 02:42:00:00:04:01")]),
        Scenario::new("aws-rules-deleted", "A pod has lost its policy rules, and the VPC drops it.", FROM_THE_EKS_POD)
            .stage(EKS_POD)
            .stage([Serve("node-b", "0.0.0.0:8080"), Do(second_interface)])
            .expect([Outcome("dropped"), Owner("aws-vpc-cni inferred")])
            .expect([Says("dev eth1 table 2; no policy rule leads to that table*192.0.2.40 left it by eth0")])
            .repair([Ip(
                "node-a",
                "rule add pref 512 to 192.0.2.40 lookup main\nrule add pref 1536 from 192.0.2.40 lookup 2",
            )]),
    ]
}

/// Gives node-a an `eth1`, the only one by which the network takes packets from 192.0.2.40.
fn second_interface(lab: &Lab) -> Result<()> {
    lab.ip("node-a", "link add eth1 address 02:42:00:00:03:01 up type veth peer to-eth1 netns fabric")?;
    lab.ip("fabric", "link set to-eth1 master switch up")?;
    lab.ip("node-a", "route add default dev eth1 table 2\nneighbour add 192.0.2.2 lladdr 02:42:00:00:03:02 dev eth1")?;
    lab.ip(
        "node-b",
        "link set eth0 address 02:42:00:00:03:02\nneighbour add 192.0.2.40 lladdr 02:42:00:00:03:01 dev eth0",
    )?;
    let check = "table netdev vpc { chain source { type filter hook ingress device to-node-a priority 0; ip saddr 192.0.2.40 drop; }; }";
    lab.feed("fabric", "nft -f -", check).map(drop)
}

fn programs() -> Vec<Scenario> {
    vec![
        Scenario::new(
            "aws-policy-agent",
            "The policy agent of the AWS VPC CNI drops what a pod sends.",
            FROM_THE_EKS_POD,
        )
        .stage(EKS_POD)
        .stage([Serve("node-b", "0.0.0.0:8080"), Ip("node-b", "route add 192.0.2.40 via 192.0.2.1")])
        .stage([Do(|lab| lab.pin_noting_dropper("handle_egress", [0; 5]))])
        .stage([Run("node-a", "tc qdisc add dev eni3408eb5d67f clsact")])
        .stage([Run(
            "node-a",
            "tc filter add dev eni3408eb5d67f ingress protocol ip bpf da pinned /run/bpf/handle_egress",
        )])
        .expect([Cause("tc-drop"), Owner("aws-vpc-cni observed"), Next("kubectl get policyendpoints")])
        .repair([Run("node-a", "tc qdisc del dev eni3408eb5d67f clsact")]),
        Scenario::new(
            "systemd-denies",
            "The server's unit has IPAddressDeny=any.",
            Target("client", "10.42.2.10:9000"),
        )
        .guest_only()
        .stage([Do(|lab| lab.filtered_unit("shop.service", "sd_fw_ingress")), Daemon("web", IN_THE_UNIT, 9000)])
        .expect([Outcome("dropped"), WithDropReasons(&Owner("systemd inferred unit shop.service"))])
        .expect([WithDropReasons(&Next("systemctl show -p IPAddressAllow,IPAddressDeny shop.service"))])
        .instead(TO_THE_POD),
    ]
}

const IN_THE_UNIT: &str =
    "sh -c 'echo $$ >/sys/fs/cgroup/shop.service/cgroup.procs; exec socat TCP-LISTEN:9000,fork,reuseaddr PIPE'";
