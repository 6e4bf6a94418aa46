//! A match that the kernel reports gets its rule's text, or none, but never another rule's.

mod rules_support;

use lasthop::inventory::rules::{NftHit, NftVerdict};
use lasthop::model::{Action, Backend, Basis, Family, Hook, Lack, RuleMatch};
use rules_support::{Node, ruleset, run};
use rustix::time::{ClockId, clock_gettime};

fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// A match, at this moment, of the rule at a position.
fn hit(table: &str, chain: &str, position: usize, verdict: NftVerdict) -> NftHit {
    let listed = run(&format!("nft --handle list chain ip {table} {chain}"), "");
    let handles =
        listed.lines().filter(|line| line.starts_with("\t\t")).filter_map(|line| line.rsplit_once("# handle "));
    let handle = handles.map(|line| line.1.parse().unwrap()).nth(position - 1);
    assert!(handle.is_some(), "{listed}");
    let (table, chain) = (table.to_owned(), chain.to_owned());
    NftHit { family: Family::Ip, table, table_handle: None, chain, handle, verdict, depth: 1, time: now() }
}

fn checkpointed(command: &str, rules: &str) -> Node {
    let mut node = Node::new();
    run(command, rules);
    node.book.checkpoint(&node.netns);
    node
}

impl Node {
    fn resolve(&mut self, hit: &NftHit) -> RuleMatch {
        let packet = self.syn(Hook::Input, "198.51.100.7:40000", "192.0.2.1:30084");
        (*self.book.resolve(Some(&self.netns), hit, &packet)).clone()
    }
}

#[test]
fn a_match_has_its_place_text_and_neighbours() {
    let mut node = checkpointed("iptables-nft-restore", &ruleset("iptables.save"));
    let matched = node.resolve(&hit("nat", "KUBE-POSTROUTING", 1, NftVerdict::Return));
    assert_eq!((matched.basis, matched.rule.backend), (Basis::Observed, Backend::IptablesNft));
    assert_eq!(matched.rule.place(), "nat KUBE-POSTROUTING #1");
    assert_eq!(matched.rule.text, "-m mark ! --mark 0x4000/0x4000 -j RETURN");
    assert_eq!(matched.rule.neighbours.iter().map(|rule| rule.position).collect::<Vec<_>>(), [2, 3]);

    for (verdict, action) in [(NftVerdict::Accept, Action::Masquerade), (NftVerdict::Drop, Action::Drop)] {
        assert_eq!(node.resolve(&hit("nat", "KUBE-POSTROUTING", 3, verdict)).rule.action, action);
    }
    assert_eq!(node.resolve(&hit("filter", "KUBE-SERVICES", 1, NftVerdict::Drop)).rule.action, Action::Reject);
    let policy = node.resolve(&NftHit { handle: None, ..hit("filter", "FORWARD", 1, NftVerdict::Accept) });
    assert_eq!(policy.rule.place(), "filter FORWARD, policy ACCEPT");
}

#[test]
fn a_verdict_map_has_its_element_unless_the_map_has_changed() {
    let mut node = checkpointed("nft -f -", &ruleset("nftables.nft"));
    let hit = || hit("kube-proxy", "nodeport-endpoints-check", 1, NftVerdict::Drop);
    let matched = node.resolve(&hit());
    assert_eq!(matched.element.as_deref(), Some("tcp . 30084 comment \"shop/edge:http\" : drop"));
    assert_eq!((matched.rule.action, matched.rule.service.unwrap().lacks), (Action::Drop, Some(Lack::LocalEndpoints)));

    // This time the map changes before the element has been read.
    let (mut node, hit) = (checkpointed("nft -f -", &ruleset("nftables.nft")), hit());
    let other = "flush map ip kube-proxy no-endpoint-nodeports
        add element ip kube-proxy no-endpoint-nodeports { tcp . 30084 comment \"shop/other\" : drop }";
    run("nft -f -", other);
    let matched = node.resolve(&hit);
    assert_eq!((matched.rule.position, matched.element, matched.rule.service), (Some(1), None, None));
}

#[test]
fn each_match_gets_the_element_that_the_map_or_set_has_at_its_time() {
    let rules = "table ip t {
        map ports { type inet_service : verdict; elements = { 30084 comment \"old\" : drop }; }
        set seen { type ipv4_addr; flags timeout; }
        chain c { tcp dport vmap @ports; ip saddr @seen drop; }
    }";
    let mut node = checkpointed("nft -f -", rules);
    let element = |node: &mut Node, position| node.resolve(&hit("t", "c", position, NftVerdict::Drop)).element;
    assert!(element(&mut node, 1).unwrap().contains("old"));
    run("nft -f -", "flush map ip t ports; add element ip t ports { 30084 comment \"new\" : drop }");
    run("nft add element ip t seen '{ 198.51.100.7 timeout 2s }'", "");
    node.book.refresh();
    assert!(element(&mut node, 1).unwrap().contains("new"));

    // An element that expires does not raise the generation.
    assert!(element(&mut node, 2).is_some());
    tests::wait::until("the element to expire", || Ok(element(&mut node, 2).is_none())).unwrap();
}

#[test]
fn a_rule_whose_chain_has_changed_is_not_named() {
    let many: String =
        (0..20_000).map(|port| format!("-A other -p tcp --dport {port} -m comment --comment many\n")).collect();
    let overflow = format!("*filter\n{many}-I INPUT -j LOG\nCOMMIT\n");
    for (change, input) in [
        ("iptables-nft -R INPUT 1 -p udp -j DROP", ""),
        ("iptables-nft -I INPUT -j LOG", ""),
        ("iptables-nft -D INPUT 1", ""),
        ("nft flush ruleset; iptables-nft -N other; iptables-nft -A INPUT -p udp -j DROP", ""),
        ("iptables-nft-restore --noflush", &overflow),
    ] {
        let mut node = checkpointed("iptables-nft -N other; iptables-nft -A INPUT -p tcp -j DROP", "");
        let hit = hit("filter", "INPUT", 1, NftVerdict::Drop);
        run(change, input);
        let rule = node.resolve(&hit).rule;
        assert_eq!(rule.unread.as_deref(), Some("the ruleset changed during the trace"), "{change}");
        assert_eq!((rule.place().as_str(), rule.action), ("filter INPUT", Action::Drop));
    }
}

#[test]
fn a_change_to_another_chain_or_before_the_match_costs_nothing() {
    let mut node = checkpointed("iptables-nft -N other; iptables-nft -A INPUT -p tcp -j DROP", "");
    let early = hit("filter", "INPUT", 1, NftVerdict::Drop);
    run("iptables-nft -A other -j LOG; iptables-nft -N third; nft add table inet lasthop-1", "");
    assert_eq!(node.resolve(&early).rule.text, "-p tcp -j DROP");

    run("iptables-nft -R INPUT 1 -p udp -j DROP", "");
    node.book.refresh();
    assert_eq!(node.resolve(&hit("filter", "INPUT", 1, NftVerdict::Drop)).rule.text, "-p udp -j DROP");
    assert!(node.resolve(&early).rule.unread.is_some());
}

#[test]
fn without_a_namespace_only_the_kernels_word_is_given() {
    let mut node = checkpointed("iptables-nft -A INPUT -j DROP", "");
    let packet = node.syn(Hook::Input, "198.51.100.7:40000", "192.0.2.1:80");
    let rule = &node.book.resolve(None, &hit("filter", "INPUT", 1, NftVerdict::Drop), &packet).rule;
    assert_eq!((rule.position, rule.unread.is_some(), &rule.action), (None, true, &Action::Drop));
}

#[test]
fn lasthops_own_tables_are_no_rules() {
    let mut node = checkpointed("nft add table inet lasthop-1", "");
    assert!(!node.book.has_nft_tables(&node.netns));
    run("nft add table inet wall", "");
    assert!(node.book.has_nft_tables(&node.netns));
}
