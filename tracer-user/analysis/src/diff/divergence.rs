//! Where the paths of two flows diverge, hop by hop.

use super::align::{self, Row};
use super::catalog::compared_packets;
use super::key::Normalizer;
use super::path::{Key, Path};
use crate::report::{Flow, Packet, PlacedRule, Step};

/// The first two packets that took different paths.
#[derive(Clone, Debug, PartialEq)]
pub struct Divergence {
    /// Indexes into each flow's `packets`.
    pub good_packet: usize,
    pub bad_packet: usize,
    /// The hops that count, side by side.
    pub rows: Vec<Row>,
    /// The first row that only one side has.
    pub first: usize,
    /// The rule that only that side met, and that best explains the difference.
    pub good_rule: Option<PlacedRule>,
    pub bad_rule: Option<PlacedRule>,
}

/// With `to_choice`, only the first packets are compared, and only until a Service chooses their backends.
pub fn find(good: &Flow, bad: &Flow, normalizers: [&Normalizer; 2], to_choice: bool) -> Option<Divergence> {
    packet_pairs(good, bad).take(if to_choice { 1 } else { usize::MAX }).find_map(|(good_packet, bad_packet)| {
        let good_path = Path::of(&good.packets[good_packet], normalizers[0]);
        let bad_path = Path::of(&bad.packets[bad_packet], normalizers[1]);
        let good_keys: Vec<Key> = good_path.keys(&bad_path, to_choice).collect();
        let bad_keys: Vec<Key> = bad_path.keys(&good_path, to_choice).collect();
        let rows = align::rows(&good_keys, &bad_keys);
        let first = rows.iter().position(|row| !row.is_shared())?;
        let unshared = || rows.iter().filter(|row| !row.is_shared());
        let good_rule = rule_to_show(good, good_packet, unshared().filter_map(|row| row.good));
        let bad_rule = rule_to_show(bad, bad_packet, unshared().filter_map(|row| row.bad));
        Some(Divergence { good_packet, bad_packet, rows, first, good_rule, bad_rule })
    })
}

/// The indexes of the packets to compare, in order. If the outcomes differ, they include the packet that the bad
/// flow's verdict is about.
fn packet_pairs(good: &Flow, bad: &Flow) -> impl Iterator<Item = (usize, usize)> {
    let (in_good, in_bad) = (compared_packets(good), compared_packets(bad));
    let [request, reply, request_data, reply_data] = std::array::from_fn(|index| in_good[index].zip(in_bad[index]));
    let subject = bad.shown_packet().filter(|_| good.verdict.outcome != bad.verdict.outcome).and_then(|index| {
        let subject = &bad.packets[index];
        let same_way = |packet: &Packet| packet.direction == subject.direction;
        let same_type = |packet: &Packet| same_way(packet) && packet.packet_type() == subject.packet_type();
        Some((good.packets.iter().position(same_type).or_else(|| good.packets.iter().position(same_way))?, index))
    });
    let subject =
        subject.filter(|&(ours, theirs)| !good.packets[ours].is_outlined() && !bad.packets[theirs].is_outlined());
    [request, reply, subject, request_data, reply_data].into_iter().flatten()
}

/// Among `hops`, the rule that the verdict blames, or else the first.
fn rule_to_show(flow: &Flow, packet: usize, hops: impl Iterator<Item = usize>) -> Option<PlacedRule> {
    let rules = hops.map(|index| &flow.packets[packet].hops[index]).filter_map(|hop| match &hop.step {
        Step::Rule { rule } => Some(PlacedRule::new(rule.clone(), hop.namespace.to_string(), &hop.headers)),
        _ => None,
    });
    rules.min_by_key(|rule| Some(rule) != flow.verdict.deciding_rule.as_ref())
}
