//! Choosing flows by pod, Service, device, mark, name and bytes, in the probes themselves.

use anyhow::{Result, ensure};
use tests::lab::Lab;

use crate::harness::Test;
use crate::{cluster, group};

pub fn all() -> Vec<Test> {
    let anywhere = group!("choosing": by_bytes);
    let native = group!("choosing": by_what_people_name, arp, top_takes_a_service);
    let guest = group!("choosing": by_vlan).map(Test::guest_only);
    anywhere.into_iter().chain(guest).chain(native.map(Test::native_only)).map(Test::alone).collect()
}

/// A namespace, a command in it, and how the destination of its flow begins.
type Request = (&'static str, &'static str, &'static str);

const TO_WEB: Request = ("client", "curl -s 10.43.0.80", "10.43.0.80");
/// The same, for a filter that takes it only once it is translated.
const TO_BACKEND: Request = (TO_WEB.0, TO_WEB.1, "10.42.2.10");
const TO_LOCAL: Request = ("client", "curl -s 10.43.0.81", "10.43.0.81");
const FROM_NODE: Request = ("node-a", "curl -s 10.42.1.11:8080", "10.42.1.11");
const PING: Request = ("client", "ping -c 1 10.42.1.11", "10.42.1.11");
const LARGE_PING: Request = ("client", "ping -c 1 -s 900 10.42.2.10", "10.42.2.10");

/// The watch must pass over the first request, and report the second.
fn tells_apart(lab: &Lab, arguments: &str, other: Request, chosen: Request) -> Result<()> {
    let watch = lab.attached("node-a", "watch", &format!("--json -c 1 {arguments}"))?;
    lab.run(other.0, other.1)?;
    lab.run(chosen.0, chosen.1)?;
    let flow = watch.finish()?.only_flow()?;
    let destination = flow["original"]["destination"].as_str().unwrap_or_default();
    ensure!(destination.starts_with(chosen.2), "watch {arguments} took {}", flow["original"]);
    ensure!(flow["verdict"]["outcome"] == "delivered", "watch {arguments}: {}", flow["verdict"]);
    Ok(())
}

fn by_bytes() -> Result<()> {
    let lab = cluster()?;
    tells_apart(&lab, "-nn 'tcp[tcpflags] & (tcp-syn|tcp-ack) = tcp-syn and ip[19] = 80'", TO_LOCAL, TO_WEB)?;
    tells_apart(&lab, "'icmp[icmptype] = icmp-echo and greater 500'", PING, LARGE_PING)
}

fn by_what_people_name() -> Result<()> {
    let lab = cluster()?;
    lab.run("node-a", "iptables-nft -t mangle -A PREROUTING -d 10.43.0.80 -j MARK --set-mark 0x2a")?;
    let mac = lab.run("client", "sh -c 'ip -br link show eth0 | grep -oE \"([0-9a-f]{2}:){5}..\"'")?;
    tells_apart(&lab, "--service shop/web", TO_LOCAL, TO_WEB)?;
    tells_apart(&lab, "--service shop/web", TO_LOCAL, ("fabric", "curl -s 192.0.2.1:30080", "192.0.2.1:30080"))?;
    tells_apart(&lab, "--pod client", FROM_NODE, TO_WEB)?;
    tells_apart(&lab, "-i flannel.1 tcp", TO_LOCAL, TO_BACKEND)?;
    tells_apart(&lab, "--mark 0x2a tcp port 8080", TO_LOCAL, TO_BACKEND)?;
    tells_apart(&lab, &format!("tcp and ether src {}", mac.trim()), FROM_NODE, TO_WEB)?;
    tells_apart(&lab, "icmp and host localhost", PING, ("client", "ping -c 1 127.0.0.1", "127.0.0.1"))
}

fn by_vlan() -> Result<()> {
    let lab = cluster()?;
    for (node, last) in [("node-a", 1), ("node-b", 2)] {
        for (id, network) in [(7, "198.51.100"), (8, "203.0.113")] {
            let add =
                format!("link add v{id} link eth0 up type vlan id {id}\naddress add {network}.{last}/24 dev v{id}");
            lab.ip(node, &add)?;
        }
    }
    let tagged = ("node-a", "ping -c 1 198.51.100.2", "198.51.100.2");
    tells_apart(&lab, "vlan 7 and icmp", ("node-a", "ping -c 1 203.0.113.2", ""), tagged)
}

fn arp() -> Result<()> {
    let lab = cluster()?;
    tells_apart(&lab, "arp and host 10.42.1.11", TO_WEB, PING)
}

fn top_takes_a_service() -> Result<()> {
    let lab = cluster()?;
    lab.run("node-b", "iptables-nft -A FORWARD -p tcp -j REJECT")?;
    let top = lab.attached("node-a", "top", "--json --service shop/web")?;
    for address in ["10.43.0.83", "10.43.0.80"] {
        lab.start("client", &format!("curl -s {address}"))?.finish()?;
    }
    top.interrupt()?;
    let table: serde_json::Value = serde_json::from_str(&top.finish()?.expect_status(1)?)?;
    let rows =
        table["losses"].as_array().into_iter().flatten().filter(|row| !row["place"].to_string().contains("net:["));
    let causes: Vec<_> = rows.map(|row| row["cause"].clone()).collect();
    assert_eq!(causes, ["rule-drop"]);
    Ok(())
}
