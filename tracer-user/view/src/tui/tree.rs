//! A packet's hops as the rows of a tree, in which a jump holds the rules that matched under it.

use std::collections::BTreeSet;

use lasthop_analysis::report::{Hop, Step};
use lasthop_model::{Action, RuleMatch};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub hop: usize,
    pub depth: usize,
    /// The index of the first hop after the rules that matched under this one.
    pub end: usize,
    pub open: bool,
}

impl Row {
    pub fn is_branch(&self) -> bool {
        self.end > self.hop + 1
    }

    pub fn is_folded(&self) -> bool {
        self.is_branch() && !self.open
    }

    /// Whether it is the row that stands for `hop`.
    pub fn shows(&self, hop: usize) -> bool {
        hop == self.hop || self.is_folded() && (self.hop..self.end).contains(&hop)
    }
}

pub fn rule(hop: &Hop) -> Option<&RuleMatch> {
    if let Step::Rule { rule } = &hop.step { Some(rule) } else { None }
}

/// A row for every hop, all folded.
pub fn nodes(hops: &[Hop]) -> Vec<Row> {
    let mut nodes = vec![Row { hop: 0, depth: 0, end: 0, open: false }; hops.len()];
    let mut depth = 0;
    for (index, hop) in hops.iter().enumerate().rev() {
        depth = match &hop.step {
            Step::Rule { rule } => rule.depth.into(),
            // A change of mark or conntrack state between two rules belongs to the chain that they are in.
            Step::Mark { .. } | Step::Conntrack { .. } => depth,
            _ => 0,
        };
        let mut end = index + 1;
        while let Some(held) = nodes.get(end).filter(|next| next.depth > depth && rule(hop).is_some()) {
            end = held.end;
        }
        nodes[index] = Row { hop: index, depth, end, open: false };
    }
    nodes
}

/// The rows that are in sight when the branches in `open` are unfolded.
pub fn rows(hops: &[Hop], open: &BTreeSet<usize>) -> Vec<Row> {
    let nodes = nodes(hops);
    let (mut rows, mut next) = (Vec::new(), 0);
    while let Some(&node) = nodes.get(next) {
        let open = open.contains(&next);
        rows.push(Row { open, ..node });
        next = if open { next + 1 } else { node.end };
    }
    rows
}

/// The branches that hold a hop, outermost first.
pub fn ancestors(hops: &[Hop], hop: usize) -> impl Iterator<Item = usize> + use<> {
    nodes(hops).into_iter().take(hop).filter(move |node| node.end > hop).map(|node| node.hop)
}

/// The rules from a branch's own to the one that decided there, or else to its last.
pub fn walk<'a>(hops: &'a [Hop], row: &Row) -> Vec<&'a RuleMatch> {
    let held = &hops[row.hop..row.end];
    let last_of = |fits: fn(&RuleMatch) -> bool| {
        held.iter().rposition(|hop| rule(hop).is_some_and(fits)).filter(|&last| last > 0)
    };
    let last = last_of(|matched| matched.rule.action != Action::Return).or_else(|| last_of(|_| true)).unwrap_or(0);
    ancestors(held, last).chain([last]).filter_map(|index| rule(&held[index])).collect()
}
