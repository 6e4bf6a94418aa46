//! Datagrams that are cut into fragments, reassembled by conntrack, translated, and cut again.

use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::net::{AddressFamily, SendFlags, SocketType, ipproto};
use tests::lab::Lab;
use tests::scenario::Expect::*;
use tests::scenario::{Expect, judge};

use crate::harness::Test;
use crate::{cluster, group};

pub fn all() -> Vec<Test> {
    let anywhere = group!("fragments": each_datagram_is_one_flow, a_clone_made_after_snat_is_followed, only_a_dropped_one_is_a_loss);
    let native =
        group!("fragments": a_traced_drop_is_named, their_order_does_not_matter, a_dropped_later_fragment_is_a_loss);
    anywhere.into_iter().chain(native.map(Test::native_only)).map(Test::alone).collect()
}

/// A datagram's way to an echo server.
struct Way {
    from: &'static str,
    to: &'static str,
    bytes: usize,
    backend: &'static str,
    /// The chain that translates its destination.
    chain: &'static str,
}

const WEB: &str = "10.42.2.10:5353";
const LOCAL: &str = "[2001:db8:1::11]:5353";
const WAYS: [Way; 5] = [
    Way { from: "client", to: "10.43.0.10:53", bytes: 4000, backend: WEB, chain: "KUBE-SERVICES" },
    // These fragments are too large for the overlay, so the kernel copies the datagram into new ones after SNAT.
    Way { from: "fabric", to: "192.0.2.1:53", bytes: 4000, backend: WEB, chain: "OUTSIDE" },
    Way { from: "node-a", to: "10.43.0.10:53", bytes: 4000, backend: WEB, chain: "KUBE-SERVICES" },
    Way { from: "client", to: "[2001:db8:43::10]:53", bytes: 4000, backend: LOCAL, chain: "SERVICES" },
    Way { from: "client", to: "[2001:db8:43::11]:53", bytes: 9000, backend: LOCAL, chain: "SERVICES" },
];
const FILTER: &str = "port 53 or port 5353";

fn lab() -> Result<Lab> {
    let lab = cluster()?;
    lab.ip("node-a", "address add 2001:db8:1::1/64 dev cni0 nodad\naddress add fe80::1/64 dev cni0 nodad")?;
    lab.ip("client", "address add 2001:db8:1::10/64 dev eth0 nodad\nroute add default via 2001:db8:1::1")?;
    lab.ip("local", "address add 2001:db8:1::11/64 dev eth0 nodad")?;
    lab.sysctl("node-a", "ipv6/conf/all/forwarding", "1")?;
    lab.sysctl("node-a", "bridge/bridge-nf-call-ip6tables", "1")?;
    let ipv4 = format!(
        "*nat\n:OUTSIDE -\n-I PREROUTING -d 192.0.2.1 -p udp --dport 53 -j OUTSIDE\n\
         -A OUTSIDE -p udp -j DNAT --to {WEB}\n-I POSTROUTING -s 192.0.2.254 -j MASQUERADE\nCOMMIT\n"
    );
    let ipv6 = format!(
        "*nat\n:SERVICES -\n-A PREROUTING -d 2001:db8:43::/64 -j SERVICES\n-A SERVICES -p udp -j DNAT --to {LOCAL}\n\
         -A POSTROUTING -m conntrack --ctorigdst 2001:db8:43::11 -j MASQUERADE\nCOMMIT\n"
    );
    lab.feed("node-a", "iptables-nft-restore --noflush", &ipv4)?;
    lab.feed("node-a", "ip6tables-nft-restore --noflush", &ipv6)?;
    lab.serve_udp("web", WEB)?;
    lab.serve_udp("local", LOCAL)?;
    Ok(lab)
}

impl Way {
    fn send(&self, lab: &Lab) -> Result<UdpSocket> {
        let to: SocketAddr = self.to.parse()?;
        let socket = lab.within(self.from, || UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }))?;
        socket.set_read_timeout(Some(Duration::from_secs(20)))?;
        socket.send_to(&vec![b'x'; self.bytes], to)?;
        Ok(socket)
    }

    fn echo(&self, lab: &Lab) -> Result<UdpSocket> {
        let socket = self.send(lab)?;
        let echoed = socket.recv(&mut [0; 65536]).with_context(|| format!("no echo from {}", self.to))?;
        ensure!(echoed == self.bytes, "{echoed} bytes came back");
        Ok(socket)
    }
}

fn each_datagram_is_one_flow() -> Result<()> {
    let lab = lab()?;
    let watch = lab.attached("node-a", "watch", &format!("--json --buffer 16384 {FILTER}"))?;
    let _sockets = WAYS.iter().map(|way| way.echo(&lab)).collect::<Result<Vec<_>>>()?;
    watch.interrupt()?;
    let end = watch.finish()?;
    let flows = end.flows()?;
    let originals: Vec<_> = flows.iter().map(|flow| flow["original"].to_string()).collect();
    ensure!(flows.len() == WAYS.len(), "{originals:#?}");
    for (flow, way) in flows.iter().zip(&WAYS) {
        assert_eq!(flow["original"]["destination"], way.to);
        let expected = [Backend(way.backend), Via(way.chain), LastRule("observed"), Says("the answer came back")];
        judge(&lab, flow, &[&Expect::HEALTHY[..], &expected].concat())
            .with_context(|| format!("from {} to {}", way.from, way.to))?;
    }
    end.success().map(drop)
}

/// The packet has too little headroom for vxlan, so the kernel moves it to a clone just after masquerading it.
fn a_clone_made_after_snat_is_followed() -> Result<()> {
    let lab = lab()?;
    for (node, own, peer) in [("node-a", 1, 2), ("node-b", 2, 1)] {
        let neighbour = format!("2001:db8:f::{peer} lladdr 02:42:00:00:0{peer}:00 dev flannel.1 nud permanent");
        lab.ip(node, &format!("address add 2001:db8:f::{own}/64 dev flannel.1 nodad\nneighbour add {neighbour}"))?;
    }
    lab.run("node-a", "ip6tables-nft -t nat -A POSTROUTING -o flannel.1 -j MASQUERADE --random-fully")?;
    let way = Way { to: "[2001:db8:f::2]:5353", bytes: 40, ..WAYS[3] };
    lab.serve_udp("node-b", way.to)?;
    let watch = lab.attached("node-a", "watch", &format!("--json {FILTER}"))?;
    let _socket = way.echo(&lab)?;
    watch.interrupt()?;
    judge(&lab, &watch.finish()?.only_flow()?, &[Outcome("delivered"), Via("flannel.1"), Says("the answer came back")])
}

fn only_a_dropped_one_is_a_loss() -> Result<()> {
    let lab = lab()?;
    // A rule for each way, since `--losses` only counts the repeats of a loss.
    let mut doomed = Vec::new();
    for (index, way) in WAYS.iter().enumerate() {
        let way = Way { bytes: 5000 + index, ..*way };
        let (pod, program, headers) =
            if way.backend == WEB { ("web", "iptables-nft", 28) } else { ("local", "ip6tables-nft", 48) };
        // Conntrack makes the pod reassemble IPv6 before its rules run.
        let length = way.bytes + headers;
        lab.run(pod, &format!("{program} -A INPUT -m conntrack --ctstate NEW -m length --length {length} -j DROP"))?;
        doomed.push((way, length));
    }
    let watch = lab.attached("node-a", "watch", &format!("--json --losses -c {} {FILTER}", WAYS.len()))?;
    let _healthy = WAYS.iter().map(|way| way.echo(&lab)).collect::<Result<Vec<_>>>()?;
    let sockets = doomed.iter().map(|(way, _)| way.send(&lab)).collect::<Result<Vec<_>>>()?;
    let flows = watch.finish()?.flows()?;
    ensure!(flows.len() == doomed.len(), "{} flows", flows.len());
    for (socket, (Way { to, .. }, length)) in sockets.iter().zip(doomed) {
        let port = format!(":{}\"", socket.local_addr()?.port());
        let flow = flows.iter().find(|flow| flow["original"]["source"].to_string().ends_with(&port));
        let flow = flow.with_context(|| format!("the loss on the way to {to} is missing"))?;
        assert_eq!(flow["original"]["destination"], to);
        judge(&lab, flow, &[Outcome("dropped"), Cause("rule-drop")]).context(to)?;
        let rule = flow["verdict"]["deciding_rule"]["text"].to_string();
        assert!(rule.contains(&length.to_string()), "{to}: {rule}");
    }
    Ok(())
}

fn a_traced_drop_is_named() -> Result<()> {
    let lab = lab()?;
    for (way, namespace, program) in [(&WAYS[0], "node-b", "iptables-nft"), (&WAYS[3], "node-a", "ip6tables-nft")] {
        let command = format!("sh -c 'head -c 4000 /dev/zero | socat -t 0.5 - UDP:{} >/dev/null'", way.to);
        let trace = || lab.lasthop(&format!("trace --json --from client -- {command}"))?.only_flow();
        lab.run(namespace, &format!("{program} -I FORWARD -p udp --dport 5353 -j DROP"))?;
        let expected = [Cause("rule-drop"), DecidingRule("FORWARD 1 observed"), EndsIn(namespace), Via(way.chain)];
        judge(&lab, &trace()?, &expected).context(way.to)?;
        lab.run(namespace, &format!("{program} -D FORWARD 1"))?;
        judge(&lab, &trace()?, &[Outcome("delivered"), NoCause, Backend(way.backend)]).context(way.to)?;
    }
    Ok(())
}

/// Sends a datagram of three fragments from this port to the DNS Service, in this order.
fn send_in_order(lab: &Lab, port: u16, order: [u8; 3]) -> Result<()> {
    const BYTES: u16 = 3 * 800;
    let raw = || Ok(rustix::net::socket(AddressFamily::INET, SocketType::RAW, Some(ipproto::RAW))?);
    let socket = lab.within("client", raw)?;
    let mut datagram = [port, 53, BYTES, 0].map(u16::to_be_bytes).concat();
    datagram.resize(BYTES.into(), b'x');
    for index in order {
        let more = if index < 2 { 0x2000 } else { 0 };
        // The kernel fills in the length and the checksum. The port serves as the IP id.
        let header = [0x4500, 0, port, more | (u16::from(index) * 100), 0x4011, 0].map(u16::to_be_bytes).concat();
        let packet = [&header[..], &[10, 42, 1, 10, 10, 43, 0, 10], &datagram[usize::from(index) * 800..][..800]];
        rustix::net::sendto(&socket, &packet.concat(), SendFlags::empty(), &"10.43.0.10:0".parse::<SocketAddr>()?)?;
    }
    Ok(())
}

fn their_order_does_not_matter() -> Result<()> {
    let lab = lab()?;
    lab.run("node-b", "iptables-nft -A FORWARD -p udp --dport 5353 -j DROP")?;
    let orders = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
    let watch = lab.attached("node-a", "watch", &format!("--json {FILTER}"))?;
    (40_000..).zip(orders).try_for_each(|(port, order)| send_in_order(&lab, port, order))?;
    watch.interrupt()?;
    let flows = watch.finish()?.flows()?;
    assert_eq!(flows.len(), orders.len());
    let expected = [Cause("rule-drop"), DecidingRule("node-b*FORWARD 1 observed"), Via("KUBE-SERVICES"), Backend(WEB)];
    flows.iter().try_for_each(|flow| judge(&lab, flow, &expected).with_context(|| flow["original"].to_string()))
}

fn a_dropped_later_fragment_is_a_loss() -> Result<()> {
    let lab = lab()?;
    // This chain runs before conntrack reassembles.
    let rules =
        "table ip early { chain in { type filter hook prerouting priority -450; ip frag-off & 0x1fff != 0 drop; }; }";
    lab.feed("node-b", "nft -f -", rules)?;
    let watch = lab.attached("node-a", "watch", &format!("--json --losses --timeout 2s -c 1 {FILTER}"))?;
    let _socket = WAYS[0].send(&lab)?;
    judge(&lab, &watch.finish()?.only_flow()?, &[Outcome("dropped"), EndsIn("node-b"), Says("fragment")])
}
