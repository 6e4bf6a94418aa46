//! The text of native nftables rules, with `nft list` as the oracle.

mod rules_support;

use lasthop::inventory::rules::Engines;
use lasthop::model::{Backend, Family, Hook};
use lasthop::rules::Table;
use rules_support::generate::Dice;
use rules_support::{Node, ruleset, run};

/// Loads rules, and compares every one with what the real tool prints. Gives their number.
fn agrees(rules: &str) -> usize {
    let mut node = Node::new();
    run("nft -f -", rules);
    let listed = run("nft --stateless --handle list ruleset", "");
    let (mut table, mut chain, mut count, mut wrong) =
        (Table::nft(Family::Ip, ""), Vec::new().into_iter(), 0, Vec::new());
    for (line, _) in listed.lines().filter_map(|line| line.rsplit_once(" # handle ")) {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["table", family, name, "{"] => table = Table::nft(serde_json::from_value(family.into()).unwrap(), name),
            ["chain", name, "{"] => chain = node.book.list(&node.netns, &table, name).unwrap().into_iter(),
            [.., "{"] => {}
            _ => {
                let (ours, theirs) = (chain.next().unwrap(), line.trim());
                if (ours.text.as_str(), ours.backend, ours.partial) != (theirs, Backend::Nftables, false) {
                    wrong.push(format!("{} {}\n  ours   {}\n  theirs {theirs}", table.family, ours.place(), ours.text));
                }
                count += 1;
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    count
}

#[test]
fn kube_proxy_rules_read_as_nft_lists_them() {
    assert!(agrees(&ruleset("nftables.nft")) > 70);
}

#[test]
fn rules_of_every_family_read_as_nft_lists_them() {
    assert!(agrees(&ruleset("native.nft")) > 150);
}

#[test]
fn a_lookup_gives_the_element_that_matched() {
    let mut node = Node::new();
    run("nft -f -", &ruleset("nftables.nft"));
    let wall = "table inet wall {
        set near { type ipv4_addr; flags interval; elements = { 192.0.2.0/25 comment \"lab\", 198.51.100.3-198.51.100.9 }; }
        map ways { type ipv4_addr . inet_service : verdict; flags interval; elements = { 10.42.0.0/16 . 80-90 : drop }; }
        map ports { type inet_service : verdict; elements = { 22 : accept, * : drop }; }
        chain passing {
            type filter hook forward priority 10
            ip daddr @near drop; ip daddr . tcp dport vmap @ways; tcp dport vmap @ports
        }
    }";
    run("nft -f -", wall);
    for (to, element) in [
        ("10.43.0.83:80", "10.43.0.83 . tcp . 80 comment \"shop/empty:http\" : goto reject-chain"),
        ("192.0.2.127:80", "192.0.2.0/25 comment \"lab\""),
        ("198.51.100.9:80", "198.51.100.3-198.51.100.9"),
        ("10.42.2.10:85", "10.42.0.0/16 . 80-90 : drop"),
        ("10.42.2.10:91", "* : drop"),
        ("192.0.2.128:80", "* : drop"),
    ] {
        let packet = node.syn(Hook::Forward, "10.42.1.10:40000", to);
        let matches = node.book.infer(&node.netns, Engines::BOTH, &packet, None);
        let elements: Vec<&str> = matches.iter().filter_map(|matched| matched.element.as_deref()).collect();
        assert_eq!(elements, [element], "{to}");
    }
}

#[test]
fn generated_rules_read_as_nft_lists_them() {
    for seed in 0..24 {
        assert_eq!(agrees(&Dice(seed).nft_table(seed % 2 == 1)), 40);
    }
}
