//! The text of iptables rules, with `iptables-save` as the oracle.

mod rules_support;

use std::collections::BTreeMap;

use lasthop::model::{Backend, Family};
use lasthop::rules::Table;
use rules_support::generate::Dice;
use rules_support::{Node, ruleset, run};

const ENGINES: [Backend; 2] = [Backend::IptablesNft, Backend::IptablesLegacy];

fn tool(engine: Backend, family: Family) -> String {
    let engine = if engine == Backend::IptablesLegacy { "legacy" } else { "nft" };
    format!("{family}tables-{engine}")
}

/// Loads rules, and compares every one with what the real tool prints.
fn agrees(engine: Backend, family: Family, ipsets: &str, rules: &str) {
    let mut node = Node::new();
    run("ipset restore", ipsets);
    run(&format!("{}-restore", tool(engine, family)), rules);
    let saved = run(&format!("{}-save", tool(engine, family)), "");
    let mut chains: BTreeMap<(&str, &str), Vec<&str>> = BTreeMap::new();
    let mut table = "";
    for line in saved.lines() {
        table = line.strip_prefix('*').unwrap_or(table);
        if let Some(rule) = line.strip_prefix("-A ") {
            let (chain, text) = rule.split_once(' ').unwrap_or((rule, ""));
            chains.entry((table, chain)).or_default().push(text.trim_end());
        }
    }
    assert_eq!(chains.values().map(Vec::len).sum::<usize>(), rules.matches("\n-A ").count());

    let mut wrong = Vec::new();
    for ((table, chain), texts) in chains {
        let table = Table { family, name: table.to_owned(), legacy: engine == Backend::IptablesLegacy };
        let ours = node.book.list(&node.netns, &table, chain).unwrap();
        assert_eq!(ours.len(), texts.len(), "{chain}");
        for (ours, theirs) in ours.iter().zip(texts) {
            if (ours.text.as_str(), ours.backend, ours.partial) != (theirs, engine, false) {
                wrong.push(format!("{}\n  ours   {}\n  theirs {theirs}", ours.place(), ours.text));
            }
        }
    }
    assert!(wrong.is_empty(), "{engine} {family}\n{}", wrong.join("\n"));
}

#[test]
fn kube_proxy_and_portmap_rules_read_as_iptables_saves_them() {
    for engine in ENGINES {
        for name in ["iptables.save", "ipvs.iptables.save", "portmap-healthy.save", "portmap-stale.save"] {
            agrees(engine, Family::Ip, &ruleset("ipvs.ipset.save"), &ruleset(name));
        }
    }
}

#[test]
fn the_rules_of_other_programs_read_as_iptables_saves_them() {
    for (family, own, other, sets) in [(Family::Ip, "-4 ", "-6 ", "inet"), (Family::Ip6, "-6 ", "-4 ", "inet6")] {
        let all = ruleset("neighbours.save");
        let lines = all.lines().filter(|line| !line.starts_with(other)).map(|line| line.trim_start_matches(own));
        let rules = lines.collect::<Vec<_>>().join("\n") + "\n";
        let ipsets = format!("create hosts hash:net family {sets}\ncreate ports hash:net,port family {sets}\n");
        for engine in ENGINES {
            agrees(engine, family, &ipsets, &rules);
        }
    }
}

#[test]
fn generated_rules_read_as_iptables_saves_them() {
    for seed in 0..24 {
        let family = if seed % 2 == 0 { Family::Ip } else { Family::Ip6 };
        for engine in ENGINES {
            agrees(engine, family, "", &Dice(seed).iptables_table(family == Family::Ip6));
        }
    }
}

#[test]
fn a_match_that_is_not_decoded_is_named_and_marked() {
    for engine in ENGINES {
        let mut node = Node::new();
        run(&format!("{} -A INPUT -p tcp -m ecn --ecn-tcp-ece -j DROP", tool(engine, Family::Ip)), "");
        let table = Table { family: Family::Ip, name: "filter".to_owned(), legacy: engine == Backend::IptablesLegacy };
        let rule = node.book.list(&node.netns, &table, "INPUT").unwrap().remove(0);
        assert_eq!((rule.text.as_str(), rule.partial), ("-p tcp -m ecn [not decoded] -j DROP", true));
    }
}

#[test]
fn asking_about_a_legacy_table_does_not_create_it() {
    let mut node = Node::new();
    let table = Table { family: Family::Ip, name: "nat".to_owned(), legacy: true };
    assert_eq!(node.book.list(&node.netns, &table, "OUTPUT"), None);
    assert_eq!(node.book.legacy_tables(&node.netns, Family::Ip), [""; 0]);
    run("iptables-legacy -t nat -S", "");
    assert_eq!(node.book.legacy_tables(&node.netns, Family::Ip), ["nat"]);
}
