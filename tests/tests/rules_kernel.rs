//! The evaluator against the kernel: one real SYN goes through generated rules, and their counters are the oracle.

mod rules_support;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use lasthop::inventory::rules::Engines;
use lasthop::model::{Device, Hook, IfIndex};
use rules_support::generate::Dice;
use rules_support::{Node, run};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

const SEEDS: u64 = 40;

/// How often each rule matched, by chain and position.
type Counts = BTreeMap<(String, u32), u32>;

/// Sends one SYN, which INPUT must drop so that nothing answers it, and gives the evaluator's counts for it.
fn send(node: &mut Node, ipv6: bool) -> Counts {
    let (family, from, to) = match ipv6 {
        true => (AddressFamily::INET6, "[::1]:40000", "[::1]:8000"),
        false => (AddressFamily::INET, "127.0.0.1:40000", "127.0.0.1:8000"),
    };
    let socket = rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::NONBLOCK, None).unwrap();
    rustix::net::bind(&socket, &from.parse::<SocketAddr>().unwrap()).unwrap();
    rustix::net::connect(&socket, &to.parse::<SocketAddr>().unwrap()).unwrap_err();
    drop(socket);

    let mut packet = node.syn(Hook::Output, from, to);
    let loopback = Device { index: IfIndex(1), name: "lo".to_owned(), kind: None, mtu: 65536 };
    Arc::make_mut(&mut packet.visit).output = Some(Arc::new(loopback));
    let passed = run("nft list counter inet sink arrived", "").contains("packets 1 ");
    let matches = node.book.infer(&node.netns, Engines::BOTH, &packet, passed.then_some(&packet.ip));
    let mut counts = Counts::new();
    for rule in matches.iter().map(|matched| &matched.rule).filter(|rule| rule.table != "sink" && !rule.policy) {
        *counts.entry((rule.chain.clone(), rule.position.unwrap())).or_default() += 1;
    }
    counts
}

/// Also keeps a REJECT rule's own answer from the generated rules.
fn node() -> Node {
    let node = Node::new();
    let sink = "table inet sink {
        counter arrived {}
        chain input { type filter hook input priority 0; counter name arrived drop; }
        chain output { type filter hook output priority -10; ct state != new drop; }
    }";
    run("nft -f -", sink);
    node
}

fn counted<'a>(rules: impl Iterator<Item = (&'a str, &'a str)>) -> Counts {
    let mut lengths = BTreeMap::<&str, u32>::new();
    let counts = rules.map(|(chain, packets)| {
        let position = lengths.entry(chain).and_modify(|length| *length += 1).or_insert(1);
        ((chain.to_owned(), *position), packets.parse().unwrap())
    });
    counts.filter(|count| count.1 != 0).collect()
}

#[test]
fn the_evaluator_matches_the_iptables_rules_that_the_kernel_does() {
    let mut total = 0;
    for seed in 0..SEEDS {
        let (mut node, ipv6) = (node(), seed % 2 == 1);
        let tool = format!("ip{}tables-{}", if ipv6 { "6" } else { "" }, if seed % 4 < 2 { "nft" } else { "legacy" });
        run(&format!("{tool}-restore"), &Dice(seed).iptables_table(ipv6));
        let ours = send(&mut node, ipv6);
        let saved = run(&format!("{tool}-save --counters"), "");
        let rules = saved
            .lines()
            .filter_map(|line| Some((line.split(' ').nth(2)?, line.strip_prefix('[')?.split(':').next()?)));
        assert_eq!(ours, counted(rules), "seed {seed}\n{saved}");
        total += ours.len();
    }
    assert!(total > 3 * SEEDS as usize, "only {total} rules matched");
}

#[test]
fn the_evaluator_matches_the_nftables_rules_that_the_kernel_does() {
    let mut total = 0;
    for seed in 0..SEEDS {
        let (mut node, ipv6) = (node(), seed % 2 == 1);
        run("nft -f -", &Dice(seed).nft_table(ipv6));
        let ours = send(&mut node, ipv6);
        let listed = run("nft list table inet made", "");
        let rules = listed.split("\tchain ").skip(1).flat_map(|chain| {
            let name = chain.split(' ').next().unwrap();
            chain.split("counter packets ").skip(1).map(move |rest| (name, rest.split(' ').next().unwrap()))
        });
        assert_eq!(ours, counted(rules), "seed {seed}\n{listed}");
        total += ours.len();
    }
    assert!(total > 3 * SEEDS as usize, "only {total} rules matched");
}
