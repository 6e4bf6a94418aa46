//! The rules that drop or delay a flow's packets.
//!
//! Each rule matches one DSCP value, which NAT and vxlan leave alone. A socket has its next packets dropped by a rule
//! by setting that value, so the ruleset never changes while lasthop runs.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use nfq::{Queue, Verdict};

use super::network::{Backend, Family, Route};
use crate::lab::{Lab, Proxy};

/// Packets with this DSCP wait in node-a's NFQUEUE.
pub const DELAYED: u8 = 63;
const DELAY: Duration = Duration::from_millis(20);
/// Every write makes a packet of at least this length, and no segment without data is as long.
const LARGE: u16 = 150;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    /// On node-a, before conntrack and DNAT.
    RawPrerouting,
    /// On node-a, ahead of kube-proxy's rules.
    Forward,
    /// On node-a, in nftables, before masquerade.
    Postrouting,
    /// On node-b, in nftables.
    FarForward,
    /// On node-b, in legacy iptables.
    FarLegacy,
    /// In the namespace that the packet is for.
    Input,
}

/// Which of the packets with its DSCP a rule drops.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Selector {
    Any,
    /// Acknowledgements pass, and so may the last fragment of a datagram.
    Large,
    /// The server copies the DSCP of the SYN.
    SynAck,
    /// A connection's first packet in the reply direction.
    FirstReply,
}

#[derive(Clone, Copy, Debug)]
pub struct Rule {
    pub site: Site,
    pub selector: Selector,
}

impl Site {
    pub const ALL: [Self; 6] =
        [Self::RawPrerouting, Self::Forward, Self::Postrouting, Self::FarForward, Self::FarLegacy, Self::Input];

    pub fn is_passed(self, route: Route, to_the_server: bool, proxy: Proxy) -> bool {
        match self {
            // IPVS takes a request in at INPUT, and sends it on from OUTPUT.
            Self::Forward => !(to_the_server && proxy == Proxy::Ipvs),
            Self::FarForward | Self::FarLegacy => route.target.backend() == Backend::Web,
            Self::RawPrerouting | Self::Postrouting | Self::Input => true,
        }
    }

    pub fn namespace(self, route: Route, to_the_server: bool) -> &'static str {
        match self {
            Self::RawPrerouting | Self::Forward | Self::Postrouting => "node-a",
            Self::FarForward | Self::FarLegacy => "node-b",
            Self::Input if to_the_server => route.target.backend().namespace(),
            Self::Input => route.source.namespace(),
        }
    }

    fn rules(self) -> impl Iterator<Item = Rule> {
        let stateless =
            [Selector::Any, Selector::Large, Selector::SynAck].map(|selector| Rule { site: self, selector });
        stateless.into_iter().chain(Some(Rule::FIRST_REPLY).filter(|rule| rule.site == self))
    }
}

impl Rule {
    /// A repeated SYN-ACK has the DSCP of the first, so dropping only one takes conntrack, which only node-a has.
    pub const FIRST_REPLY: Self = Self { site: Site::Postrouting, selector: Selector::FirstReply };

    pub fn dscp(self) -> u8 {
        1 + 4 * self.site as u8 + self.selector as u8
    }

    /// By this a verdict shows which rule it blames.
    pub fn comment(self) -> String {
        format!("drop-{:02}", self.dscp())
    }

    fn in_iptables(self, chain: &str) -> String {
        let test = match self.selector {
            Selector::Any => String::new(),
            Selector::Large => format!("-m length --length {LARGE}:65535"),
            Selector::SynAck => "-p tcp --tcp-flags SYN,ACK SYN,ACK".into(),
            Selector::FirstReply => unreachable!("its one site is in nftables"),
        };
        format!("-I {chain} -m dscp --dscp {} {test} -m comment --comment {} -j DROP\n", self.dscp(), self.comment())
    }

    fn in_nftables(self, family: Family) -> String {
        let test = match self.selector {
            Selector::Any => String::new(),
            Selector::Large => format!("meta length >= {LARGE}"),
            Selector::SynAck => "tcp flags & (syn | ack) == syn | ack".into(),
            Selector::FirstReply => "ct direction reply ct mark 0 ct mark set 1".into(),
        };
        let header = if family == Family::V4 { "ip" } else { "ip6" };
        format!("{header} dscp {} {test} drop comment \"{}\"\n", self.dscp(), self.comment())
    }
}

pub fn install(lab: &Lab) -> Result<()> {
    let table = |name: &str, chain: &str, site: Site, more: &str| {
        format!("*{name}\n{}{more}COMMIT\n", site.rules().map(|rule| rule.in_iptables(chain)).collect::<String>())
    };
    let iptables = |namespace: &str, engine: &str, tables: &str| -> Result<()> {
        lab.feed(namespace, &format!("iptables-{engine}-restore --noflush"), tables)?;
        lab.feed(namespace, &format!("ip6tables-{engine}-restore --noflush"), tables).map(drop)
    };
    let nftables = |namespace: &str, hook: &str, site: Site| {
        let rules: String =
            site.rules().flat_map(|rule| [Family::V4, Family::V6].map(|f| rule.in_nftables(f))).collect();
        let table = format!("table inet wall {{\nchain {hook} {{\ntype filter hook {hook} priority 0\n{rules}}}\n}}\n");
        lab.feed(namespace, "nft -f -", &table)
    };

    let delay = format!("-A PREROUTING -m dscp --dscp {DELAYED} -j NFQUEUE --queue-num 0\n");
    let raw = table("raw", "PREROUTING", Site::RawPrerouting, &delay);
    iptables("node-a", "nft", &(raw + &table("filter", "FORWARD", Site::Forward, "")))?;
    nftables("node-a", "postrouting", Site::Postrouting)?;
    nftables("node-b", "forward", Site::FarForward)?;
    iptables("node-b", "legacy", &table("filter", "FORWARD", Site::FarLegacy, ""))?;
    for namespace in ["client", "fabric", "local", "web"] {
        iptables(namespace, "nft", &table("filter", "INPUT", Site::Input, ""))?;
        lab.sysctl(namespace, "ipv4/tcp_reflect_tos", "1")?;
    }
    Ok(())
}

pub fn open_queue(lab: &Lab) -> Result<Queue> {
    let mut queue = lab.within("node-a", Queue::open)?;
    queue.bind(0)?;
    queue.set_copy_range(0, 0)?;
    queue.set_nonblocking(true);
    Ok(queue)
}

/// Holds each queued packet for at least [`DELAY`], until `stop` is set.
pub fn delay(mut queue: Queue, stop: &AtomicBool) -> Result<()> {
    while !stop.load(Ordering::Relaxed) {
        let mut held = Vec::new();
        loop {
            match queue.recv() {
                Ok(packet) => held.push(packet),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error.into()),
            }
        }
        thread::sleep(DELAY);
        for mut packet in held {
            packet.set_verdict(Verdict::Accept);
            queue.verdict(packet)?;
        }
    }
    Ok(())
}
