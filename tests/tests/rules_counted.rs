//! The counters of a legacy table name rules only if they are exactly one packet's walk.

mod rules_support;

use lasthop::inventory::rules::LegacyWalk;
use lasthop::model::{Action, Family, Hook, RuleMatch};
use rules_support::{Node, run};

const RULES: &str = "*filter
:guard - [0:0]
-A INPUT -j guard
-A INPUT -j MARK --set-mark 1
-A INPUT -j guard
-A guard -m mark --mark 1
-A guard -m mark --mark 1 -j DROP
COMMIT
";

/// The table's entries, in the kernel's order.
const FIRST_JUMP: usize = 0;
const MARK: usize = 1;
const SECOND_JUMP: usize = 2;
const POLICY: usize = 3;
const COUNT: usize = 7;
const DROP: usize = 8;
const END_OF_GUARD: usize = 9;
const ENTRIES: usize = 11;
/// Eleven entries with their targets, of which two are chains' heads, and two mark matches.
const SIZE: usize = 11 * 112 + 9 * 40 + 2 * 64 + 2 * 48;

fn node() -> Node {
    let node = Node::new();
    run("iptables-legacy-restore", RULES);
    node
}

/// The walk that these matches are, counted in one generation and read in another.
fn resolve(node: &mut Node, matched: &[usize], generation: u64, now: u64) -> Option<Vec<RuleMatch>> {
    let mut counts = [0; ENTRIES];
    matched.iter().for_each(|&entry| counts[entry] += 1);
    let (table, dropped) = ("filter".to_owned(), matched.contains(&DROP));
    let walk =
        LegacyWalk { family: Family::Ip, table, hook: Hook::Input, size: SIZE, counts: &counts, dropped, generation };
    let packet = node.syn(Hook::Input, "198.51.100.7:40000", "192.0.2.1:80");
    let matches = node.book.resolve_legacy(Some(&node.netns), &walk, || now, &packet)?;
    Some(matches.into_iter().map(|matched| (*matched.0).clone()).collect())
}

fn places(node: &mut Node, matched: &[usize]) -> Option<Vec<String>> {
    Some(resolve(node, matched, 0, 0)?.iter().map(|matched| matched.rule.place().replace("filter ", "")).collect())
}

#[test]
fn one_walk_is_found_also_through_a_chain_that_is_entered_twice() {
    let mut node = node();
    let twice = [FIRST_JUMP, MARK, SECOND_JUMP, END_OF_GUARD];
    let dropped = places(&mut node, &[&twice[..], &[DROP]].concat());
    assert_eq!(dropped.unwrap(), ["INPUT #1", "INPUT #2", "INPUT #3", "guard #2"]);
    let passed = places(&mut node, &[&twice[..], &[COUNT, COUNT, END_OF_GUARD, POLICY]].concat());
    assert_eq!(passed.unwrap(), ["INPUT #1", "guard #1", "INPUT #2", "INPUT #3", "guard #1", "INPUT, policy ACCEPT"]);
}

#[test]
fn counts_that_are_no_walk_or_more_than_one_name_nothing() {
    let mut node = node();
    for (why, matched) in [
        ("nothing matched", &[][..]),
        ("it has no end", &[FIRST_JUMP, COUNT]),
        ("nothing leads to the rule", &[DROP]),
        ("two packets", &[FIRST_JUMP, DROP, FIRST_JUMP, DROP]),
        ("another packet met the policy", &[FIRST_JUMP, DROP, POLICY]),
        ("either visit may have counted", &[FIRST_JUMP, END_OF_GUARD, SECOND_JUMP, COUNT, DROP]),
    ] {
        assert_eq!(places(&mut node, matched), None, "{why}");
    }
}

#[test]
fn a_table_that_was_replaced_is_named_only_from_an_earlier_copy() {
    let mut node = node();
    let unread = resolve(&mut node, &[FIRST_JUMP, DROP], 0, 2).unwrap().remove(0).rule;
    assert_eq!((unread.position, unread.unread.is_some(), unread.action), (None, true, Action::Drop));

    resolve(&mut node, &[FIRST_JUMP, DROP], 2, 2).unwrap();
    run("iptables-legacy -R guard 2 -m mark --mark 2 -j DROP", "");
    let mut text = |generation| resolve(&mut node, &[FIRST_JUMP, DROP], generation, 4).unwrap().remove(1).rule.text;
    assert_eq!([text(2), text(4)], ["-m mark --mark 0x1 -j DROP", "-m mark --mark 0x2 -j DROP"]);
}
