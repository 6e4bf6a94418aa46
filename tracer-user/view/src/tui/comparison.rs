//! Two runs' paths, lined up by `diff`, and the place in them that is selected.

use super::flows::Number;
use lasthop_analysis::diff::{self, Options, Summary};
use lasthop_analysis::report::{Flow, Hop, Report};

pub struct ComparisonView {
    /// What the two sides are called.
    pub(super) names: [String; 2],
    /// Those that differ come first.
    pub(super) pairs: Vec<Pair>,
    pub(super) differing: usize,
    pub(super) total: usize,
    pub(super) gaps: Vec<String>,
    pub(super) notes: Vec<String>,
    pub(super) selected: usize,
    pub(super) row: usize,
}

pub struct Pair {
    /// Each side's flow, and the packet that is compared.
    pub sides: [Option<(Flow, usize)>; 2],
    pub rows: Vec<Row>,
    /// The first row that differs.
    pub divergence: Option<usize>,
    pub equal: bool,
    pub other_backend: bool,
    /// The second flow's place in its report.
    number: Option<Number>,
}

#[derive(Clone, Copy)]
pub struct Row {
    /// Each side's hop.
    hops: [Option<usize>; 2],
    pub differs: bool,
}

/// Puts the hops that only one side has beside those that only the other has.
fn side_by_side(aligned: &[diff::Row]) -> Vec<Row> {
    let mut rows = Vec::new();
    for run in aligned.chunk_by(|row, next| row.is_shared() == next.is_shared()) {
        let good = run.iter().filter_map(|row| row.good).collect();
        let bad = run.iter().filter_map(|row| row.bad).collect();
        rows.extend(zipped([good, bad], !run[0].is_shared()));
    }
    rows
}

fn zipped(sides: [Vec<usize>; 2], differs: bool) -> Vec<Row> {
    let row = |index: usize| Row { hops: [0, 1].map(|side| sides[side].get(index).copied()), differs };
    (0..sides[0].len().max(sides[1].len())).map(row).collect()
}

/// A copy of `flow` in which only one packet has its hops, which take nearly all of a flow's memory.
fn with_hops_of_only(flow: &Flow, packet: usize) -> Flow {
    let mut copy = flow.clone();
    copy.packets.iter_mut().enumerate().filter(|other| other.0 != packet).for_each(|other| other.1.hops = Vec::new());
    copy
}

impl Pair {
    fn new(pair: &diff::Pair<'_>, listed_at: Option<usize>) -> Self {
        let packets =
            pair.parting.as_ref().map_or([0, 0], |divergence| [divergence.good_packet, divergence.bad_packet]);
        let flows = [pair.good, pair.bad];
        let every_hop = |flow: Option<&Flow>| {
            (0..flow.and_then(|flow| flow.packets.first()).map_or(0, |packet| packet.hops.len())).collect()
        };
        let rows = pair
            .parting
            .as_ref()
            .map_or_else(|| zipped(flows.map(every_hop), false), |divergence| side_by_side(&divergence.rows));
        Self {
            sides: [0, 1].map(|side| flows[side].map(|flow| (with_hops_of_only(flow, packets[side]), packets[side]))),
            rows,
            divergence: pair.parting.as_ref().map(|divergence| divergence.first),
            equal: pair.is_equal(),
            other_backend: pair.other_backend,
            number: listed_at.map(|index| index as Number),
        }
    }

    pub fn hops(&self, row: usize) -> [Option<&Hop>; 2] {
        [0, 1].map(|side| {
            let (flow, packet) = self.sides[side].as_ref()?;
            flow.packets.get(*packet)?.hops.get(self.rows.get(row)?.hops[side]?)
        })
    }
}

impl ComparisonView {
    /// The most pairs that the screen offers.
    pub const MOST_PAIRS: usize = 200;

    /// Compares two reports. The [`super::App`] that shows the result must hold the flows of `second`.
    pub fn new(names: [String; 2], first: &Report, second: &Report, options: Options) -> Self {
        let mut compared = diff::compare(first, second, options);
        compared.pairs.sort_by_key(diff::Pair::is_equal);
        let summary = compared.summary();
        let mut view = Self::empty(names, &summary, compared.pairs.len(), summary.differing as usize);
        for pair in compared.pairs.iter().take(Self::MOST_PAIRS) {
            view.add(pair, pair.bad.and_then(|bad| second.flows.iter().position(|flow| std::ptr::eq(flow, bad))));
        }
        view
    }

    /// For a comparison of `total` pairs, of which `differing` differ. [`Self::add`] gives it those that it shows.
    pub fn empty(names: [String; 2], summary: &Summary, total: usize, differing: usize) -> Self {
        let (gaps, notes) = (summary.gaps.clone(), summary.notes.clone());
        Self { names, pairs: Vec::new(), differing, total, gaps, notes, selected: 0, row: 0 }
    }

    /// `listed_at` is the place of the pair's second flow among the flows of the [`super::App`].
    pub fn add(&mut self, pair: &diff::Pair<'_>, listed_at: Option<usize>) {
        self.pairs.push(Pair::new(pair, listed_at));
        self.step_pair(0);
    }

    pub(super) fn pair(&self) -> Option<&Pair> {
        self.pairs.get(self.selected)
    }

    /// Selects the pair that is `step` places away, at the row where its paths diverge.
    pub(super) fn step_pair(&mut self, step: isize) {
        self.selected = self.selected.saturating_add_signed(step).min(self.pairs.len().saturating_sub(1));
        self.go_to_row(self.pair().and_then(|pair| pair.divergence).unwrap_or(usize::MAX));
    }

    pub(super) fn go_to_row(&mut self, row: usize) {
        self.row = row.min(self.pair().map_or(0, |pair| pair.rows.len().saturating_sub(1)));
    }

    /// The selected row's flow, packet and hop in the second report.
    pub(super) fn second_hop(&self) -> Option<(Number, usize, usize)> {
        let pair = self.pair()?;
        Some((pair.number?, pair.sides[1].as_ref()?.1, pair.rows.get(self.row)?.hops[1]?))
    }
}
