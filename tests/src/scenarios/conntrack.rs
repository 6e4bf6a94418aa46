//! Connection tracking and NAT that run out of room, remember too long, or lose track.

use std::fs;
use std::net::{TcpStream, UdpSocket};

use super::words::*;

const LIMIT: &str = "/proc/sys/net/netfilter/nf_conntrack_max";
const FROM_FIXED_PORT: Client =
    Command("client", "sh -c 'echo hello | socat -T 4 -t 4 - UDP:10.43.0.10:53,sp=4053,readbytes=6 | grep hello'");
/// Two addresses ask at once, from the same port. Both must be answered.
const TWO_AT_ONCE: Client = Command(
    "client",
    "sh -c 'ask() { echo hello | socat -t 4 - UDP:10.42.2.10:5353,bind=$1:4053,readbytes=6 | grep hello; }; \
     ask 10.42.1.10 & ask 10.42.1.20; second=$?; wait $! && exit $second'",
);
/// Holds packets between the choice of their source port and the insertion of their entry.
const RACE: &str = "table ip pause {
    chain after-nat {
        type filter hook postrouting priority srcnat + 10
        udp dport 5353 queue num 0
    }
}";

pub fn all() -> Vec<Scenario> {
    vec![
        Scenario::new(
            "conntrack-stale",
            "A UDP client's old entry still leads to a backend that is gone.",
            FROM_FIXED_PORT,
        )
        .stage([
            ServeUdp("local", "0.0.0.0:5353"),
            Run("node-a", "iptables-nft -t nat -A PREROUTING -d 10.43.0.10 -p udp -j DNAT --to 10.42.2.77:5353"),
            Sysctl("node-a", "netfilter/nf_conntrack_udp_timeout", "600"),
            Do(send_from_fixed_port),
            Run("node-a", "iptables-nft -t nat -R PREROUTING 1 -d 10.43.0.10 -p udp -j DNAT --to 10.42.1.11:5353"),
        ])
        .expect([Outcome("dropped"), Cause("conntrack-stale"), Says("10.42.2.77")])
        .repair([Run("node-a", "conntrack -D -p udp --dport 53")]),
        Scenario::new(
            "conntrack-invalid",
            "Requests are not tracked, so their replies are INVALID, which kube-proxy drops.",
            Target("client", "10.42.2.10:8080"),
        )
        .stage([IPTABLES, Run("node-a", "iptables-nft -t raw -A PREROUTING -p tcp --dport 8080 -j CT --notrack")])
        .expect([Outcome("dropped"), Cause("conntrack-invalid"), LastRule("KUBE-FORWARD 1 observed*INVALID")])
        .repair([Run("node-a", "iptables-nft -t raw -F")]),
        Scenario::new("conntrack-full", "The node's table has no room for another connection.", TO_WEB)
            .guest_only()
            .stage([IPTABLES, Do(fill_table)])
            .expect([Outcome("dropped"), Cause("conntrack-full"), Says("nf_conntrack_max"), EndsIn("node-a")])
            .repair([Run("node-a", "conntrack -F")]),
        Scenario::new(
            "conntrack-race",
            "Two flows are masqueraded to one port at once, and the loser is dropped.",
            TWO_AT_ONCE,
        )
        .guest_only()
        .stage([
            ServeUdp("web", "0.0.0.0:5353"),
            Do(|lab| lab.hold_queue("node-a", 2)),
            Ip("client", "address add 10.42.1.20/24 dev eth0"),
            Run("node-a", "iptables-nft -t nat -A POSTROUTING -o flannel.1 -j MASQUERADE"),
            Feed("node-a", "nft -f -", RACE),
        ])
        .expect([Outcome("dropped"), Cause("conntrack-race"), EndsIn("node-a")])
        .repair([Run("node-a", "iptables-nft -t nat -R POSTROUTING 1 -o flannel.1 -j MASQUERADE --random-fully")]),
        Scenario::new(
            "snat-exhausted",
            "SNAT has one port to give, and another connection holds it.",
            Target("client", "10.42.2.10:8080"),
        )
        .stage([
            Run("node-a", "iptables-nft -t nat -A POSTROUTING -o flannel.1 -p tcp -j SNAT --to 10.42.1.0:5000"),
            Do(|lab| {
                lab.keep(lab.within("local", || TcpStream::connect(lab.spell("10.42.2.10:8080")))?);
                Ok(())
            }),
        ])
        .expect([
            Outcome("dropped"),
            Cause("snat-exhausted"),
            DecidingRule("nat POSTROUTING 1*SNAT"),
            Says("it chose 10.42.1.0:5000"),
        ])
        .repair([Run("node-a", "iptables-nft -t nat -R POSTROUTING 1 -o flannel.1 -j MASQUERADE")]),
    ]
}

fn send_from_fixed_port(lab: &Lab) -> Result<()> {
    lab.within("client", || UdpSocket::bind("0.0.0.0:4053")?.send_to(b"hello", lab.spell("10.43.0.10:53")))?;
    if lab.topology() == Topology::Routed {
        return crate::wait::until("the entry", || Ok(lab.run("node-a", "conntrack -L")?.contains("sport=4053")));
    }
    // The entry exists once the datagram has been sent on, and the ICMP error of its loss must not reach a later one.
    crate::wait::until("the neighbour's failure", || Ok(lab.run("node-b", "ip neighbour")?.contains("FAILED")))
}

/// Fills node-a's table with established connections, which the kernel never evicts.
fn fill_table(lab: &Lab) -> Result<()> {
    for _ in 0..16 {
        lab.keep(lab.within("client", || TcpStream::connect(lab.spell("10.43.0.81:80")))?);
    }
    // The limit is the whole kernel's, and can be set only from its first namespace.
    let outside = lab.outside()?;
    lab.keep(Limit { usual: outside.enter(|| fs::read_to_string(LIMIT))?, outside: outside.clone() });
    Ok(outside.enter(|| fs::write(LIMIT, "12"))?)
}

struct Limit {
    usual: String,
    outside: lasthop::inventory::netns::Netns,
}

impl Drop for Limit {
    fn drop(&mut self) {
        if let Err(error) = self.outside.enter(|| fs::write(LIMIT, &self.usual)) {
            eprintln!("cannot restore {LIMIT}: {error}");
        }
    }
}
