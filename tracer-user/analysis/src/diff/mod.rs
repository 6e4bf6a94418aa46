//! Where two recorded paths diverge.
//!
//! A hop is reduced to what stays the same between healthy runs (`key`), and a packet to a list of those (`path`).
//! Each recording's flows are grouped by their destination, verdict and paths (`catalog`). Each bad group is matched
//! with the nearest good one (`matching`), and for a match that differs, a flow of each is lined up (`divergence`).
//!
//! [`compare`] does all of that for two reports. To compare recordings that do not fit in memory, fill two
//! [`Catalog`]s, keep the first flow of each group, and make a [`Matching`].

mod align;
mod catalog;
mod divergence;
mod key;
mod matching;
mod path;

pub use align::Row;
pub use catalog::Catalog;
pub use divergence::Divergence;
pub use matching::{Match, Matching};

use crate::report::{Flow, Report};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Another backend of the same Service, or another pod of the same workload, is a difference too.
    pub strict: bool,
}

/// The result of a comparison, without its flows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The bad flows, and the destinations that only the good recording has.
    pub flows: u64,
    /// How many of those have no equal in the other recording.
    pub differing: u64,
    /// Why the two cannot be called equal, whatever their flows say.
    pub gaps: Vec<String>,
    /// What was left out of the comparison.
    pub notes: Vec<String>,
}

impl Summary {
    pub fn is_equal(&self) -> bool {
        self.gaps.is_empty() && self.differing == 0
    }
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
        self.summary().is_equal()
    }

    pub fn summary(&self) -> Summary {
        let differing = self.pairs.iter().filter(|pair| !pair.is_equal()).count() as u64;
        Summary { flows: self.pairs.len() as u64, differing, gaps: self.gaps.clone(), notes: self.notes.clone() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pair<'a> {
    pub good: Option<&'a Flow>,
    pub bad: Option<&'a Flow>,
    /// Where their paths diverge. None if every compared packet took the same path.
    pub parting: Option<Divergence>,
    /// They met different backends of one Service, so their paths were compared only up to that choice.
    pub other_backend: bool,
}

impl Pair<'_> {
    pub fn is_equal(&self) -> bool {
        let end = |flow: &Flow| (flow.verdict.outcome, flow.verdict.cause.clone(), flow.verdict.failure());
        self.parting.is_none() && self.good.is_some() && self.good.map(end) == self.bad.map(end)
    }
}

pub fn compare<'a>(good: &'a Report, bad: &'a Report, options: Options) -> Comparison<'a> {
    let mut good_catalog = Catalog::new(&good.recordings, &bad.recordings, options);
    let mut examples: Vec<&Flow> = Vec::new();
    for flow in &good.flows {
        if good_catalog.add(flow) == examples.len() {
            examples.push(flow);
        }
    }
    let mut bad_catalog = Catalog::new(&bad.recordings, &good.recordings, options);
    let groups: Vec<usize> = bad.flows.iter().map(|flow| bad_catalog.add(flow)).collect();

    let matching = Matching::new(&good_catalog, &bad_catalog);
    let (mut by_group, missing): (Vec<&Match>, Vec<&Match>) =
        matching.matches.iter().partition(|found| found.bad.is_some());
    by_group.sort_by_key(|found| found.bad);
    let pair = |found: &Match, bad| matching.pair(found, found.good.map(|group| examples[group]), bad);
    let pairs = bad.flows.iter().zip(groups).map(|(flow, group)| pair(by_group[group], Some(flow)));
    let pairs = pairs.chain(missing.into_iter().map(|found| pair(found, None))).collect();
    let Summary { gaps, notes, .. } = matching.summary(&good.coverage, &bad.coverage);
    Comparison { pairs, gaps, notes }
}
