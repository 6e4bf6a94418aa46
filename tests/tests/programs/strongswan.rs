//! strongSwan on both nodes, with a tunnel between their pods in place of vxlan.
//!
//! The machine's kernel need not have ESP. So a tunnel that must carry packets runs on strongSwan's own ESP, behind a
//! tun device. Where the fault lies in a policy, strongSwan writes that into the kernel.

use std::fs;

use anyhow::Result;
use tests::lab::Lab;
use tests::scenario::Client::*;
use tests::scenario::Expect::*;
use tests::scenario::Scenario;
use tests::scenario::Step::*;
use tests::tracer::file;

use crate::install::start;

const PLUGINS: &str = "random nonce aes sha1 sha2 hmac kdf gmp socket-default vici";
/// A tunnel whose peer runs no IKE daemon.
const OFFICE: &str = "office {
    remote_addrs = 192.0.2.254
    children {
        office {
            local_ts = 10.42.1.0/24
            remote_ts = 10.0.0.0/8
            start_action = trap
        }
    }
}
";
/// An exception from it, for the traffic between pods.
const PASS_PODS: &str = "pods {
    children {
        pods {
            local_ts = 10.42.0.0/16
            remote_ts = 10.42.0.0/16
            mode = pass
            start_action = trap
        }
    }
}
";

pub fn all() -> Vec<Scenario> {
    let to_far_pod = Target("client", "10.42.2.10:8080");
    vec![
        Scenario::new("trap-too-wide", "A tunnel that is down claims every address, the overlay's too.", to_far_pod)
            .stage([Do(|lab| start_charon(lab, "node-a", "kernel-netlink")), Do(|lab| load(lab, "node-a", OFFICE))])
            .expect([Outcome("dropped"), NoCause, NoOwner, EndsIn("node-a")])
            .expect([Says("IPsec policy src 10.42.1.0/24 dst 10.0.0.0/8 dir out needs a security association")])
            .repair([Do(|lab| load(lab, "node-a", &[OFFICE, PASS_PODS].concat()))]),
        Scenario::new("esp-dropped", "The far node's firewall drops ESP in UDP once the tunnel is up.", to_far_pod)
            .stage([Do(start_tunnel), Run("node-b", "iptables-nft -A INPUT -p udp --dport 4500 -j DROP")])
            .expect([Outcome("dropped"), Cause("rule-drop"), DecidingRule("node-b*INPUT 1 observed"), NoOwner])
            .repair([Run("node-b", "iptables-nft -F INPUT")]),
        Scenario::new("drop-after-tunnel", "The far node decrypts the request, and then a rule drops it.", to_far_pod)
            .stage([Do(start_tunnel), Run("node-b", "iptables-nft -A FORWARD -p tcp -j DROP")])
            .expect([Outcome("dropped"), Cause("rule-drop"), DecidingRule("node-b*FORWARD 1 observed"), NoOwner])
            .expect([Via("ipsec0")])
            .repair([Run("node-b", "iptables-nft -F FORWARD")]),
    ]
}

fn start_tunnel(lab: &Lab) -> Result<()> {
    for (node, own, peer) in [("node-a", 1, 2), ("node-b", 2, 1)] {
        lab.ip(node, "link del flannel.1")?;
        start_charon(lab, node, "kernel-libipsec kernel-netlink")?;
        let connection = format!(
            "peer {{
                remote_addrs = 192.0.2.{peer}
                proposals = aes128-sha256-modp2048
                local {{
                    auth = psk
                }}
                remote {{
                    auth = psk
                }}
                children {{
                    pods {{
                        local_ts = 10.42.{own}.0/24
                        remote_ts = 10.42.{peer}.0/24
                        esp_proposals = aes128-sha256
                    }}
                }}
            }}"
        );
        load(lab, node, &connection)?;
    }
    swanctl(lab, "node-a", "--initiate --child pods")
}

/// `kernel` names the plugins that it keeps policies and associations with.
fn start_charon(lab: &Lab, node: &str, kernel: &str) -> Result<()> {
    let settings = format!(
        "charon-systemd {{
            load = {PLUGINS} {kernel}
            plugins {{
                vici {{
                    socket = unix:///run/{node}.vici
                }}
            }}
        }}"
    );
    fs::write(file(&format!("{node}.conf")), settings)?;
    let line = format!("env STRONGSWAN_CONF=/run/lab/{node}.conf charon-systemd");
    start(lab, node, &line, &format!("test -S /run/{node}.vici"))
}

fn load(lab: &Lab, node: &str, connections: &str) -> Result<()> {
    let secrets = "secrets {\n ike {\n secret = only-for-the-lab\n }\n }";
    fs::write(file("swanctl.conf"), format!("connections {{\n{connections}\n}}\n{secrets}\n"))?;
    swanctl(lab, node, "--load-all --file /run/lab/swanctl.conf")
}

fn swanctl(lab: &Lab, node: &str, arguments: &str) -> Result<()> {
    lab.run(node, &format!("swanctl {arguments} --uri unix:///run/{node}.vici")).map(drop)
}
