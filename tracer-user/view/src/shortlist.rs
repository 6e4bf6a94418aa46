//! The flows of a recording that its HTML page shows.

use std::cmp::Reverse;

use lasthop_analysis::report::{Flow, Rank};

/// How many flows a page shows besides the leading one. A page is for reading; JSON has every flow.
pub(crate) const MAX_OTHERS: usize = 200;

/// Takes flows one at a time, in any order. It keeps the leading flow, and the first of the worst others.
#[derive(Default)]
pub struct Shortlist {
    kept: Vec<(Rank, Flow)>,
    added: usize,
}

impl Shortlist {
    pub fn add(&mut self, flow: Flow) {
        self.added += 1;
        self.kept.push((flow.rank(), flow));
        if self.kept.len() <= MAX_OTHERS + 1 {
            return;
        }
        let leading = (0..self.kept.len()).rev().max_by_key(|&index| self.kept[index].0);
        let others = self.kept.iter().enumerate().filter(|(index, _)| Some(*index) != leading);
        let last = others.max_by_key(|(_, (_, flow))| (Reverse(flow.verdict.outcome.severity()), flow.began));
        if let Some((last, _)) = last {
            self.kept.remove(last);
        }
    }

    /// How many flows were added, kept or not.
    pub fn added(&self) -> usize {
        self.added
    }

    /// The flows that were kept, in the order in which they began.
    pub fn into_flows(mut self) -> Vec<Flow> {
        self.kept.sort_by_key(|(_, flow)| flow.began);
        self.kept.into_iter().map(|(_, flow)| flow).collect()
    }
}
