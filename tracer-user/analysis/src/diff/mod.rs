//! Where two recorded paths diverge.
//!
//! Flows are paired by protocol and destination, and packets by direction and type. Two packets' hops are reduced to
//! what stays the same between healthy runs (see `key`), and then aligned.

mod align;
mod key;

pub use align::Row;

use self::key::Normalizer;
use crate::journey::Kind;
use crate::report::{Flow, Packet, PlacedRule, Report, Step};
use lasthop_model::{Direction, Header};

/// How many good flows are tried against each bad one.
const MAX_CANDIDATES: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Another backend of the same Service, or another pod of the same workload, is a difference too.
    pub strict: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Comparison<'a> {
    /// One for each bad flow, then one for each destination that only the good recording has.
    pub pairs: Vec<Pair<'a>>,
    /// Why the two cannot be called equal, whatever their flows say.
    pub gaps: Vec<String>,
    /// What was left out of the comparison.
    pub notes: Vec<String>,
}

impl Comparison<'_> {
    pub fn is_equal(&self) -> bool {
        self.gaps.is_empty() && self.pairs.iter().all(Pair::is_equal)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pair<'a> {
    pub good: Option<&'a Flow>,
    pub bad: Option<&'a Flow>,
    /// Where their paths diverge. None if every compared packet took the same path.
    pub parting: Option<Divergence>,
    /// They met different backends of one Service, so their ways were compared only up to that choice.
    pub other_backend: bool,
}

impl Pair<'_> {
    pub fn is_equal(&self) -> bool {
        let end = |flow: &Flow| (flow.verdict.outcome, flow.verdict.cause.clone());
        self.parting.is_none() && self.good.is_some() && self.good.map(end) == self.bad.map(end)
    }
}

/// The first two packets that went different ways.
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

pub fn compare<'a>(good: &'a Report, bad: &'a Report, options: Options) -> Comparison<'a> {
    let probes = |report: &Report| report.recordings.iter().map(|header: &Header| header.probes).collect::<Vec<_>>();
    let coarse = probes(good) != probes(bad);
    let normalizer = |report: &'a Report| Normalizer { recordings: &report.recordings, strict: options.strict, coarse };
    let normalizers = (normalizer(good), normalizer(bad));

    let mut pairs = Vec::new();
    for flow in &bad.flows {
        let tried =
            counterparts(flow, bad, good).into_iter().take(MAX_CANDIDATES).map(|to| pair(to, flow, &normalizers));
        let nearest = tried.min_by_key(|pair| {
            (
                pair.other_backend,
                !pair.is_equal(),
                std::cmp::Reverse(pair.parting.as_ref().map(|parting| parting.first)),
            )
        });
        pairs.push(nearest.unwrap_or(Pair { good: None, bad: Some(flow), parting: None, other_backend: false }));
    }
    let mut missed = rustc_hash::FxHashSet::default();
    for flow in &good.flows {
        if missed.insert(&flow.original.destination) && counterparts(flow, good, bad).is_empty() {
            pairs.push(Pair { good: Some(flow), bad: None, parting: None, other_backend: false });
        }
    }

    let (mut gaps, mut notes) = (Vec::new(), Vec::new());
    for (side, report) in [("good", good), ("bad", bad)] {
        if report.coverage.incomplete {
            gaps.push(format!("the {side} recording is incomplete"));
        } else if report.flows.is_empty() {
            gaps.push(format!("the {side} recording holds no flow"));
        }
        if report.coverage.lost_events > 0 {
            notes.push(format!("the {side} recording lost events, so a missing hop may only be unseen"));
        }
    }
    if coarse {
        notes.push("the two were recorded with different probes, so only what both can see was compared".into());
    }
    Comparison { pairs, gaps, notes }
}

/// The flows of `other` to the same destination; failing that, to the same address; or its only flow.
fn counterparts<'a>(flow: &Flow, own: &Report, other: &'a Report) -> Vec<&'a Flow> {
    let address = |flow: &Flow| flow.original.to().filter(|to| to.port.is_some()).map(|to| to.address);
    let tests: [&dyn Fn(&Flow) -> bool; 2] = [&|to| to.original.destination == flow.original.destination, &|to| {
        address(flow).is_some() && address(to) == address(flow)
    }];
    for test in tests {
        let same = other.flows.iter().filter(|to| to.original.protocol == flow.original.protocol && test(to));
        let same: Vec<&Flow> = same.take(MAX_CANDIDATES).collect();
        if !same.is_empty() {
            return same;
        }
    }
    if own.flows.len() == 1 && other.flows.len() == 1 { other.flows.iter().collect() } else { Vec::new() }
}

fn pair<'a>(good: &'a Flow, bad: &'a Flow, normalizers: &(Normalizer, Normalizer)) -> Pair<'a> {
    let balanced = good.service.is_some() && good.service == bad.service && good.backend.is_some();
    let other_backend = !normalizers.0.strict && balanced && bad.backend.is_some() && good.backend != bad.backend;
    let parting = packet_pairs(good, bad).into_iter().take(if other_backend { 1 } else { usize::MAX }).find_map(
        |(good_packet, bad_packet)| {
            let good_keys = normalizers.0.keys(&good.packets[good_packet], other_backend);
            let bad_keys = normalizers.1.keys(&bad.packets[bad_packet], other_backend);
            let rows = align::rows(&good_keys, &bad_keys);
            let first = rows.iter().position(|row| !row.is_shared())?;
            let only = |side: fn(&Row) -> Option<usize>| -> Vec<usize> {
                rows.iter().filter(|row| !row.is_shared()).filter_map(side).collect()
            };
            let good_rule = rule_to_show(good, good_packet, &only(|row| row.good));
            let bad_rule = rule_to_show(bad, bad_packet, &only(|row| row.bad));
            Some(Divergence { good_packet, bad_packet, rows, first, good_rule, bad_rule })
        },
    );
    Pair { good: Some(good), bad: Some(bad), parting, other_backend }
}

/// The packets to compare, in order. Acknowledgements and closings vary with timing, so they count only if lost.
fn packet_pairs(good: &Flow, bad: &Flow) -> Vec<(usize, usize)> {
    let find = |flow: &Flow, direction, fits: &dyn Fn(&Packet) -> bool| {
        flow.packets.iter().position(|packet| packet.direction == direction && fits(packet))
    };
    let both = |direction, fits: &dyn Fn(&Packet) -> bool| find(good, direction, fits).zip(find(bad, direction, fits));
    let (any, data) = (|_: &Packet| true, |packet: &Packet| packet.kind() == Some(Kind::Data));
    let mut pairs = vec![both(Direction::Request, &any), both(Direction::Reply, &any)];
    if let Some(index) = bad.shown_packet().filter(|_| good.verdict.outcome != bad.verdict.outcome) {
        let lost = &bad.packets[index];
        let alike = find(good, lost.direction, &|packet| packet.packet_type() == lost.packet_type());
        pairs.push(alike.or(find(good, lost.direction, &any)).map(|good| (good, index)));
    }
    pairs.extend([both(Direction::Request, &data), both(Direction::Reply, &data)]);
    pairs.into_iter().flatten().collect()
}

/// Among `hops`, the rule that the verdict blames, or else the first.
fn rule_to_show(flow: &Flow, packet: usize, hops: &[usize]) -> Option<PlacedRule> {
    let rules = hops.iter().map(|index| &flow.packets[packet].hops[*index]).filter_map(|hop| match &hop.step {
        Step::Rule { rule } => Some(PlacedRule { matched: rule.clone(), namespace: hop.namespace.to_string() }),
        _ => None,
    });
    rules.min_by_key(|rule| Some(rule) != flow.verdict.deciding_rule.as_ref())
}
