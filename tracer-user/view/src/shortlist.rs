//! Chooses the flows of a recording that its HTML page shows.

use std::cmp::Reverse;

use lasthop_analysis::report::{Flow, Rank};

/// How many flows a page shows besides the leading one. A page is for reading; JSON has every flow.
pub(crate) const MAX_OTHERS: usize = 200;

/// Takes flows one at a time, in any order, and keeps the leading flow and the first of the worst others. It holds a
/// `T` for each, by which the caller can find the flow again.
pub struct Shortlist<T> {
    leading: Option<Entry<T>>,
    /// Sorted by [`Entry::place`].
    others: Vec<Entry<T>>,
    added: usize,
}

struct Entry<T> {
    rank: Rank,
    /// Worse outcomes come first, and among those, earlier flows.
    place: (Reverse<u8>, u64),
    flow: T,
}

impl<T> Default for Shortlist<T> {
    fn default() -> Self {
        Self { leading: None, others: Vec::new(), added: 0 }
    }
}

impl<T> Shortlist<T> {
    /// Calls `keep` only if the flow is among those to show so far.
    pub fn add<E>(&mut self, flow: &Flow, keep: impl FnOnce() -> Result<T, E>) -> Result<(), E> {
        self.added += 1;
        let (rank, place) = (flow.rank(), (Reverse(flow.verdict.outcome.severity()), flow.began));
        let leads = self.leading.as_ref().is_none_or(|leading| rank > leading.rank);
        if !leads && self.others.get(MAX_OTHERS - 1).is_some_and(|last| last.place <= place) {
            return Ok(());
        }
        let entry = Entry { rank, place, flow: keep()? };
        if let Some(other) = if leads { self.leading.replace(entry) } else { Some(entry) } {
            self.others.insert(self.others.partition_point(|kept| kept.place <= other.place), other);
            self.others.truncate(MAX_OTHERS);
        }
        Ok(())
    }

    /// How many flows were added, kept or not.
    pub(crate) fn added(&self) -> usize {
        self.added
    }

    /// The leading flow, and then the others in the order in which they are shown.
    pub(crate) fn into_flows(self) -> impl Iterator<Item = T> {
        self.leading.into_iter().chain(self.others).map(|entry| entry.flow)
    }
}
